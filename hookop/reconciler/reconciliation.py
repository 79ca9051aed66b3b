"""One call for one object: see the last pass through, or plan the next."""

import asyncio

from hookop.core import storage
from hookop.core.annotations import MAX_ANNOTATION_BYTES, annotation_bytes
from hookop.core.plan import Plan, Situation, plan
from hookop.core.progress import Progress
from hookop.core.snapshot import Snapshot
from hookop.handlers.arguments import HandlerObject
from hookop.handlers.catalog import Handler, ResourceHandlers
from hookop.handlers.declarations import HandlerKind
from hookop.protocol import ReconcileRequest
from hookop.reconciler import messages
from hookop.reconciler.in_flight import InFlight
from hookop.reconciler.matcher import Matcher
from hookop.reconciler.passes import Pass, Services, name_of
from hookop.reconciler.replies import Verdict
from hookop.reconciler.self_writes import SelfWriteBackoff, correct_echoes

# Kept free in the annotations, so that the stamp's counters can grow.
_ROOM_FOR_COUNTERS = 256
_NAMESAKE_POLL = 0.1


class Reconciliation:
    """Raises TooDeepError, UnreadableProgressError or NoRoomError for an object that cannot be handled."""

    def __init__(
        self,
        services: Services,
        request: ReconcileRequest,
        snapshot: Snapshot,
        subject: HandlerObject,
        handlers: ResourceHandlers,
        memory: InFlight,
    ) -> None:
        self._services, self._request, self._handlers, self._memory = services, request, handlers, memory
        self._snapshot, self._subject = snapshot, subject
        subject.encoded  # noqa: B018 - raises for an object that is too deep, before anything walks it
        stored = storage.load_own(snapshot.progress_text, snapshot.uid)
        self._stored = stored.progress if stored else None
        self._writes = stored.writes if stored else 0
        services.observer.inspected(handlers.resource, snapshot, self._stored)

    async def decide(self, patience: float, *, may_begin: bool) -> Verdict:
        memory = self._memory
        if last := memory.pass_:
            if self._snapshot.terminating and not last.snapshot.terminating:
                last.abandon(self._services.environment.settings.execution.cancellation_grace)
            if last.task.done() and last.patched_paths and not memory.outbox:
                correct_echoes(last, self._snapshot)
            if self._is_over(last):
                memory.resumes = last.ledger.resumes
                memory.echo = SelfWriteBackoff.after(memory.echo, last, self._snapshot, self._services.clock())
                memory.pass_ = memory.offered = None
        next_step = memory.pass_ or (self._begin() if may_begin else Verdict())
        return await self._join(next_step, patience) if isinstance(next_step, Pass) else next_step

    def _begin(self) -> Pass | Verdict:
        snapshot, memory, now = self._snapshot, self._memory, self._services.clock()
        own_loop = self._request.hookop is not None
        if self._services.under_way.get(name_of(snapshot.body)):  # a deleted namesake's work must not land last
            return Verdict(delay=_NAMESAKE_POLL, preparing=True)
        if memory.echo and memory.echo.holds(snapshot, now):
            return Verdict(delay=memory.echo.until - now)
        if snapshot.terminating and not memory.terminating:
            memory.terminating = True
            messages.superseded(self._subject, snapshot, self._stored, memory.resumes)
        if self._request.finalizing and not snapshot.terminating:  # Metacontroller's selector no longer matches
            messages.released(self._subject, self._handlers)
            return Verdict(finalizer=False)

        has_finalizer = snapshot.has_finalizer or not own_loop  # Metacontroller has one of its own
        contested = memory.contested == hash(snapshot.progress_text)
        matcher = Matcher(self._services.environment, self._subject, snapshot, now)
        situation = Situation(snapshot, self._stored, memory.resumes, now, has_finalizer, contested)
        planned = plan(situation, self._handlers.changing, matcher)
        memory.resumes = planned.resumes
        if not contested:
            memory.offered = None
            if self._stored and planned.progress:
                messages.warn_of_name_clash(
                    self._subject, self._stored.handlers.keys() - planned.progress.handlers.keys()
                )
        if planned.settled and memory.offered is None:
            memory.contested = None  # whatever was on its way has nothing left to spoil
        if not planned.runs:
            return self._without_a_pass(planned, now)
        if planned.progress and not self._stored and (room := self._room()) < storage.MAX_BYTES:
            storage.dump(planned.progress, 1, room)  # where no outcome could be stored, say so before anything runs
        memory.pass_ = Pass(
            self._services, snapshot, self._subject, planned, matcher, memory.outbox, metadata_only=not own_loop
        )
        return memory.pass_

    def _without_a_pass(self, planned: Plan[Handler], now: float) -> Verdict:
        leaving = (
            self._snapshot.has_finalizer and not planned.needs_finalizer and not self._handlers.of(HandlerKind.DAEMON)
        )
        if leaving and not (self._stored and self._stored.deletion):
            messages.released(self._subject, self._handlers)
        verdict = Verdict(finalizer=planned.needs_finalizer, preparing=planned.store_first)
        verdict.delay = None if planned.wake_at is None else planned.wake_at - now
        if planned.progress and (planned.store_first or planned.progress != self._stored):
            verdict.annotations[self._snapshot.keys.progress] = self._offer(planned.progress)
        return verdict

    async def _join(self, pass_: Pass, patience: float) -> Verdict:
        memory = self._memory
        if not pass_.task.done():
            await asyncio.wait([pass_.task], timeout=patience)
        if memory.pass_ is not pass_:  # another call saw it through, or the object is gone
            return Verdict(delay=0)
        running = not pass_.task.done()
        verdict = Verdict(changes=memory.outbox.changes, running=running, delay=None if running else 0)
        if not running and not pass_.task.cancelled() and (bug := pass_.task.exception()):
            memory.pass_ = None
            raise bug
        if not running and pass_.snapshot.terminating:
            verdict.finalizer = pass_.ledger.needs_finalizer
        # Metacontroller reports nothing back, so only a new progress can show that it stored the changes.
        if not self._is_stored(progress := pass_.ledger.progress) or (memory.outbox and not self._request.hookop):
            text = verdict.annotations[self._snapshot.keys.progress] = self._offer(progress)
            memory.outbox.offered_with(text)
        return verdict

    def _is_over(self, pass_: Pass) -> bool:
        if not self._request.hookop:
            self._memory.outbox.settle_by(self._snapshot.progress_text)
        return pass_.task.done() and not self._memory.outbox and self._is_stored(pass_.ledger.progress)

    def _is_stored(self, progress: Progress) -> bool:
        # The text counts too, as what had to be cut down to fit does not read back equal.
        return self._memory.offered == (progress, self._snapshot.progress_text) or self._stored == progress

    def _offer(self, progress: Progress) -> str:
        text = storage.dump(progress, self._writes + 1, self._room())
        self._memory.offered, self._memory.contested = (progress, text), hash(self._snapshot.progress_text)
        return text

    def _room(self) -> int:
        others = self._snapshot.annotations | {self._snapshot.keys.progress: ""}
        return MAX_ANNOTATION_BYTES - annotation_bytes(others) - _ROOM_FOR_COUNTERS
