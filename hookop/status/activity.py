"""What is being done for an object right now, and what each of its due handlers waits for."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from hookop.assembly import Context
from hookop.controller.store import Key
from hookop.core import running
from hookop.core.annotations import Identity
from hookop.core.documents import Object, annotations_of
from hookop.core.input_verdict import WAITS_FOR
from hookop.core.snapshot import Snapshot
from hookop.core.status import HandlerState, ObjectState
from hookop.core.sync_status import SyncStatus
from hookop.handlers import frames
from hookop.handlers.kinds import TRAITS, HandlerKind
from hookop.reconciler.reconciler import Reconciler
from hookop.status.reports import CallReport, HandlerReport, ObjectReport, Wait, moment

_WORDS = {
    Wait.TURN: "it waits for its turn, behind other objects",
    Wait.THREAD: "it waits for a free thread",
    Wait.LIMIT: "it waits for a slot under its limit=",
}
_FINISHED = "it has finished, and that is about to be stored"
_IN_TURN = {kind.value for kind in HandlerKind if TRAITS[kind].stamped and kind is not HandlerKind.SUB}


@dataclass(frozen=True, slots=True)
class Activity:
    calls: tuple[CallReport, ...] = ()
    live: bool = False
    held_by: Wait | None = None
    """What keeps the object's next handler from starting, if no other handler does."""
    limited: frozenset[str] = frozenset()
    """The ids of those that have a `limit=`."""
    finished: tuple[str, ...] = ()
    syncs: frozenset[str] = frozenset()
    """The ids of the sync handlers, which take turns among themselves and run beside the others."""
    is_syncing: bool = False
    """They have been started, so one that is not running has no thread yet."""

    @classmethod
    def noted_on(cls, body: Object, identity: Identity, report: ObjectReport, *, with_lines: bool) -> "Activity":
        """As much as the leader has stored, less the calls whose outcome has been stored since."""
        noted = running.load(annotations_of(body).get(identity.keys(body).running), report.uid)
        ended = {each.id: each.last_finished.timestamp() for each in report.handlers if each.last_finished}
        first = noted[0] if noted else None  # the others may be its sub-handlers
        if first is None or ended.get(first.handler, 0) > first.since:
            return cls()
        calls = tuple(
            CallReport(handler=c.handler, on=c.on, since=moment(c.since), at=c.at if with_lines else None)
            for c in noted
        )
        synced = SyncStatus.on(Snapshot(body, identity))
        return cls(calls, syncs=frozenset(synced.handlers if synced else ()))

    def shown_in(self, report: ObjectReport) -> ObjectReport:
        """In place of whatever activity the report had."""
        if not (self.calls or self.held_by or self.finished or report.calls or not report.converged):
            return report if report.live == self.live else report.model_copy(update={"live": self.live})
        handlers = [each.model_copy(update=self._of(each, report)) for each in report.handlers]
        return report.model_copy(update={"handlers": handlers, "calls": list(self.calls), "live": self.live})

    def _of(self, handler: HandlerReport, report: ObjectReport) -> Object:
        is_paused = report.state is ObjectState.PAUSED
        call = next((each for each in self.calls if each.handler == handler.id and each.on in _IN_TURN), None)
        wait, words = (call.waits_for, None) if call else (None, None) if is_paused else self._wait(handler, report)
        return {"running_since": call and call.since, "waits_for": wait, "waiting": words or (wait and _WORDS[wait])}

    def _wait(self, handler: HandlerReport, report: ObjectReport) -> tuple[Wait | None, str | None]:
        is_overdue = handler.next_retry is not None and handler.next_retry <= datetime.now(UTC)
        if not (handler.state is HandlerState.PENDING or is_overdue):
            return None, None
        if (handler.due_because or "").startswith(WAITS_FOR):
            return Wait.HANDLER, handler.due_because
        if handler.id in self.finished:
            return None, _FINISHED
        is_sync = handler.id in self.syncs
        for call in self.calls:
            if call.on in _IN_TURN and (report.deleting or is_sync == (call.on == HandlerKind.SYNC)):
                return Wait.HANDLER, f"{WAITS_FOR}{call.handler}, as an object's handlers run one at a time"
        if is_sync and (self.is_syncing or self.held_by is Wait.THREAD):
            return (Wait.THREAD if self.is_syncing else None), None
        return (None if self.held_by is Wait.LIMIT and handler.id not in self.limited else self.held_by), None


class Live:
    """The view of the replica that reconciles. It only reads, from the server's thread."""

    def __init__(self, context: Context, reconciler: Reconciler) -> None:
        self._context, self._reconciler = context, reconciler
        self._limited = {
            each.resource: frozenset(d.id for d in each.declarations if d.limit and d.traits.reasons)
            for each in context.catalog
        }
        self._syncs = {each.resource: frozenset(d.id for d in each.of(HandlerKind.SYNC)) for each in context.catalog}

    def of(self, key: Key, uid: str, *, with_lines: bool = False, older_than: float = 0) -> Activity | None:
        """None for another replica's object. `older_than` leaves out whatever has only just begun."""
        if not self._context.informers.share.works_on(*key):
            return None
        calls, pass_ = tuple(self._calls(uid, with_lines, older_than)), self._reconciler.pass_of(uid)
        found = partial(
            Activity, calls, True, syncs=self._syncs[key.resource], is_syncing=uid in self._context.executor.syncing
        )
        if pass_:
            is_brief = self._context.executor.clock() - pass_.began < older_than
            held_by = Wait.THREAD if pass_.in_line and not is_brief else None
            return found(held_by, finished=() if is_brief else pass_.finished)
        if self._reconciler.limits.holds(uid):
            return found(Wait.LIMIT, self._limited[key.resource])
        return found(Wait.TURN if key in self._context.queue else None)

    def _calls(self, uid: str, with_lines: bool, older_than: float) -> Iterator[CallReport]:
        executor = self._context.executor
        for call in list(executor.running.get(uid, ())):
            if executor.clock() - call.now >= older_than:
                stack = call.stack() if with_lines else []
                yield CallReport(
                    handler=call.id,
                    on=call.declaration.kind.value,
                    since=moment(call.running_since),
                    waits_for=None if call.running_since else Wait.THREAD,
                    at=frames.where(stack),
                    stack=list(map(str, stack)),
                )
        for timer in sorted(executor.at_limit.get(uid, set()).copy()):
            yield CallReport(handler=timer, on=HandlerKind.TIMER.value, since=None, waits_for=Wait.LIMIT)
