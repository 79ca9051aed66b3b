"""Keeping the running annotation, so that a standby and a kubeconfig can tell which handler is slow."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from hookop.assembly import Context
from hookop.core import running
from hookop.core.annotations import MAX_ANNOTATION_BYTES, annotation_bytes
from hookop.core.documents import Object, annotations_of
from hookop.core.lru import LRU
from hookop.core.pause import pause_of
from hookop.core.running import Noted
from hookop.handlers import frames
from hookop.handlers.execution import Call
from hookop.handlers.kinds import HandlerKind
from hookop.protocol import Reconcile, ReconcileReply, ReconcileRequest

# A call that has only just begun is not worth a mention, even in a write that is due anyway.
_BRIEF_SECONDS = 1.0
# Whatever keeps removing the note, such as another operator of the same name, must not cause writes without end.
_MAX_WRITES = 20
# Left free for progress, which matters more.
_SPARE_BYTES = 8 * 1024
_REMEMBERED = 10_000


class RunningNotes:
    """Wraps a reconciler. The note goes with progress where it can, and only a slow call gets a write of its own."""

    def __init__(self, context: Context, inner: Reconcile) -> None:
        self._context, self._inner, self._running = context, inner, context.executor.running
        self._began = context.executor.clock()
        self._written: WeakKeyDictionary[Call, tuple[int, float]] = WeakKeyDictionary()
        """For a slow call: how often, and how long it had run at the last time."""
        self._synced: LRU[str, dict[str, tuple[float, float]]] = LRU(_REMEMBERED)
        """By uid and id, when the last noted call of a sync handler began, and when it was last seen in a note."""

    async def __call__(self, request: ReconcileRequest, /) -> ReconcileReply:
        reply, metadata = await self._inner(request), request.object["metadata"]
        key = self._context.identity.keys(request.object).running
        is_busy = reply.orders.running or metadata["uid"] in self._running
        is_noted = key in (metadata.get("annotations") or ())
        if (is_busy or is_noted) and not request.report.gone:
            self._note(request.object, key, reply)
        if not (is_noted or metadata["uid"] in self._context.executor.syncing):
            self._synced.pop(metadata["uid"], None)
        return reply

    def _note(self, body: Object, key: str, reply: ReconcileReply) -> None:
        context, uid, present = self._context, body["metadata"]["uid"], annotations_of(body).get(key)
        handlers = context.catalog.for_object(body)
        is_due_anyway = context.identity.keys(body).progress in reply.annotations
        is_paused = pause_of(body, context.identity) is not None
        if not (handlers and handlers.stamped):
            return
        now, least = context.executor.clock(), context.executor.settings.execution.slow_seconds
        begun = {
            c: c.running_since for c in self._running.get(uid, ()) if c.declaration.traits.stamped and c.running_since
        }
        stored = {(each.handler, each.since): each for each in running.load(present, uid)}
        self._remember_syncs(uid, stored.values(), now)
        calls = {
            call: Noted(call.id, call.declaration.kind, round(since, 3), frames.where(call.stack()))
            for call, since in begun.items()
            if now - since >= min(_BRIEF_SECONDS, least) and not self._is_echo(uid, call, since, now)
        }
        has_ended = present is not None and not (
            stored and stored.keys() <= {(n.handler, n.since) for n in calls.values()}
        )
        slow = [
            c for c, noted in calls.items() if self._is_news(c, noted, stored.get((noted.handler, noted.since)), now)
        ]
        for since in begun.values():
            reply.resync_within(since + least - now if now - since < least else now - since)
        if reply.orders.running and not begun:  # one that waits for a thread may start at any time
            reply.resync_within(max(least, _BRIEF_SECONDS))
        if is_paused and present and begun:  # nothing else tells of a sync handler's end
            reply.resync_within(_BRIEF_SECONDS)
        if not (is_due_anyway or has_ended or (slow and not is_paused)):
            return
        text = running.dump(uid, [*calls.values()]) if calls else None
        if text and annotation_bytes(annotations_of(body) | {key: text}) > MAX_ANNOTATION_BYTES - _SPARE_BYTES:
            text = None
        for call in slow:
            self._written[call] = self._written.get(call, (0, 0))[0] + 1, now - calls[call].since
        if text != present:
            reply.annotations[key] = text

    def _is_echo(self, uid: str, call: Call, since: float, now: float) -> bool:
        """Removing a note is a write, after which sync handlers are asked again. To note that too would never end."""
        began, ended = self._synced.get(uid, {}).get(call.id, (since, since))
        return (
            call.declaration.kind is HandlerKind.SYNC and began != round(since, 3) and now - since < 2 * (ended - began)
        )

    def _remember_syncs(self, uid: str, stored: Iterable[Noted], now: float) -> None:
        """Not those of an earlier process, which may have ended long ago."""
        for each in stored:
            if each.on == HandlerKind.SYNC and each.since >= self._began:
                self._synced[uid] = self._synced.get(uid, {}) | {each.handler: (each.since, now)}

    def _is_news(self, call: Call, noted: Noted, stored: Noted | None, now: float) -> bool:
        """A call that moves about in its code is noted again only once it has run twice as long."""
        writes, last = self._written.get(call, (0, 0))
        seconds, least = now - noted.since, self._context.executor.settings.execution.slow_seconds
        return seconds >= least and writes < _MAX_WRITES and (not stored or (stored != noted and seconds >= 2 * last))
