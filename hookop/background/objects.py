"""What event handlers, timers and daemons know of one object, and how their results reach it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from hookop.assembly import Context
from hookop.controller.store import Key
from hookop.core.conditions import patched
from hookop.core.documents import Object, Path, merged, version_of
from hookop.core.pause import pause_of
from hookop.core.progress import Attempts
from hookop.errors import TemporaryError
from hookop.handlers.arguments import ByName
from hookop.handlers.catalog import ResourceHandlers
from hookop.handlers.declarations import Declaration
from hookop.handlers.execution import Call, Outcome
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.patches import result_patch
from hookop.handlers.related import Choice, Picker, related_argument
from hookop.protocol import Change, LoopReport, applied
from hookop.reconciler.outbox import Outbox

# Bounds what is remembered for an object whose event handlers never catch up.
_OWN_PATCHES = 64

Slots = dict[tuple[int, int], asyncio.Semaphore]
"""For `limit=`, by function and limit. All objects share them."""


class BackgroundObject:
    """One object, from its first event to its last."""

    def __init__(self, context: Context, handlers: ResourceHandlers, key: Key, uid: str, slots: Slots) -> None:
        self._slots = slots
        self._context, self.handlers, self.key, self.uid = context, handlers, key, uid
        context.executor.memos.track(uid)
        self._memo = context.executor.memos.of(uid)  # held here, as the handler of its last event comes after its end
        self._gone = False
        self._outbox = Outbox()
        self._emptied: asyncio.Event | None = None
        self._own: list[Object] = []
        """Recent patches outside status. A call on an older state may replace their values, unseen as they are."""
        self._own_until = 0
        """A version of the object that has all of those that are stored."""
        self.owed_event: str | None = "MODIFIED"
        """The type of its first event, while a pause has kept that from the event handlers."""

    def is_paused(self, body: Object) -> bool:
        """In this state, or in the latest."""
        return pause_of(body, self._context.identity) is not None or self._context.pauses.since(body) is not None

    @property
    def latest(self) -> Object | None:
        entry = None if self._gone else self._context.informers.handled[self.key.resource].store.get(self.key, self.uid)
        return entry.body if entry else None

    @property
    def changes(self) -> list[Change]:
        return self._outbox.changes

    @property
    def has_changes(self) -> bool:
        return bool(self._outbox)

    def changes_for(self, body: Object) -> list[Change]:
        """What to store on the object in this state. A patch made from a later one waits for the next reconcile."""
        if not self._outbox:
            return []
        latest = version_of(self.latest or body)  # after a restore of etcd, the state that was seen never comes
        changes = self._outbox.changes_for(body, lambda seen: version_of(body) < version_of(seen) <= latest)
        self.settle(LoopReport())
        return changes

    def wake(self) -> None:
        """Have it reconciled, which is when its changes are written."""
        if not self._gone:
            self._context.queue.add(self.key)

    def call(self, declaration: Declaration, body: Object, attempts: Attempts | None = None, **own: Any) -> Call:
        executor = self._context.executor
        return Call(executor, declaration, executor.target(self.key.resource, body, memo=self._memo), attempts, **own)

    async def execute(self, call: Call) -> Outcome:
        """Make the call, and queue its patch and result."""

        def keep(patch: Object, result: Any) -> None:
            for each in filter(None, (patch, result_patch(call.declaration.id, result))):
                self._send(each, call)

        if not call.declaration.related:
            return await call.execute(keep)
        return await call.execute(keep, partial(with_related, call, self._context.picker, partial(self._fetch, call)))

    def slot(self, declaration: Declaration) -> AbstractAsyncContextManager[object]:
        return self._within_limit(declaration, declaration.limit) if declaration.limit else nullcontext()

    @asynccontextmanager
    async def _within_limit(self, declaration: Declaration, limit: int) -> AsyncIterator[None]:
        slots = self._slots.setdefault((id(declaration.origin), limit), asyncio.Semaphore(limit))
        at_limit = self._context.executor.at_limit
        (waiting := at_limit.setdefault(self.uid, set())).add(declaration.id)
        try:
            await slots.acquire()
        finally:
            waiting.discard(declaration.id)
            if not waiting:
                at_limit.pop(self.uid, None)
        try:
            yield
        finally:
            slots.release()

    def _fetch(self, call: Call, choice: Choice) -> Iterable[Object]:
        context, kind, rule = self._context, choice.kind, choice.rule
        informer = context.informers.of(kind, context.scope.selectors(kind))
        if rule.namespace in informer.skipped:  # what is there would be taken for missing
            raise TemporaryError(f"{kind} in {rule.namespace} have not been listed", call.backoff)
        return informer.store.picked(rule)

    def settle(self, report: LoopReport) -> None:
        self._outbox.settle(report)
        if self._own and report.stored and (latest := self.latest):
            self._own_until = version_of(latest)
        if self._emptied and (self._gone or not self._outbox):
            self._emptied.set()
            self._emptied = None

    async def stored(self) -> None:
        """Return when nothing is left to write."""
        if self._outbox and not self._gone:
            self._emptied = self._emptied or asyncio.Event()
            await self._emptied.wait()

    def forget(self) -> None:
        self._gone = True
        self._context.executor.memos.forget(self.uid)
        self.settle(LoopReport())

    def _send(self, patch: Object, call: Call) -> None:
        if (latest := self.latest) is None:
            return
        # A timer mostly finds what it found last time, and that is not worth a request.
        if call.declaration.traits.recurring and patched(expected := applied(latest, self.changes), patch) == expected:
            return
        # A daemon's arguments follow the object.
        seen = latest if call.declaration.kind is HandlerKind.DAEMON else call.about.body
        if not self._outbox and version_of(seen) >= self._own_until:
            self._own.clear()
        self._outbox.add(patch, (seen, reduce(merged, self._own, seen)), _Sender(call))
        if rest := {key: value for key, value in patch.items() if key != "status"}:
            self._own = [*self._own[-_OWN_PATCHES:], rest]
        self.wake()


async def with_related(call: Call, picker: Picker, fetch: Callable[[Choice], Iterable[Object]]) -> Any:
    """Invoke the call with the objects that its `related=` picks."""
    about, declaration = call.about, call.declaration
    choices = picker.ask(declaration, call)
    bodies = [body for each in choices for body in fetch(each)]
    call.target = call.executor.target(about.resource, about.body, *bodies, memo=about.memo())
    call.own["related"] = ByName(lambda: related_argument(about.body, declaration.related, choices, bodies))
    return await call.invoke()


@dataclass(frozen=True, slots=True)
class _Sender:
    call: Call

    def rejected(self, why: str) -> None:
        self.call.logger().error("The API server rejected its result or patch: %s", why)

    def conflicted(self, patch: Object, paths: Sequence[Path]) -> Object:
        """This call is not made again, so the rest is stored: all ends as if the edit had come after the patch."""
        names = ", ".join(".".join(path) for path in paths)
        self.call.logger().warning("Left out of its patch: %s has changed since it was called", names)
        return reduce(_without, paths, patch)


def _without(patch: Object, path: Path) -> Object:
    rest = {key: value for key, value in patch.items() if key != path[0]}
    inner = _without(patch[path[0]], path[1:]) if path[1:] else None
    return rest | {path[0]: inner} if inner else rest
