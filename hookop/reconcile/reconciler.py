"""Starts or joins an object's pass, and answers with what there is to store."""

import asyncio
import copy
from collections.abc import Callable
from functools import partial

from hookop.core import storage
from hookop.core.declarations import Reason
from hookop.core.documents import TooDeepError
from hookop.core.essence import parse_field
from hookop.core.keys import MAX_ANNOTATION_BYTES, Identity, annotation_bytes
from hookop.core.plan import Situation, plan
from hookop.core.progress import Progress
from hookop.core.snapshot import Snapshot
from hookop.core.storage import Stored
from hookop.handlers.arguments import Subject
from hookop.handlers.bodies import Memo
from hookop.handlers.catalog import Catalog, Handlers
from hookop.handlers.declarations import Kind
from hookop.handlers.matching import Matcher
from hookop.logs import ObjectLogger
from hookop.reconcile import notices
from hookop.reconcile.echoes import Echo
from hookop.reconcile.memory import Memory
from hookop.reconcile.passes import Pass, Services
from hookop.reconcile.replies import Verdict
from hookop.wire import ReconcileReply, ReconcileRequest

# Well inside Metacontroller's 10 s, and long enough that a quick pass is stored in one write.
PATIENCE = 2.0
_STALE_RETRY = 0.5
# Kept free in the annotations, so that the stamp's counters can grow.
_ROOM_FOR_COUNTERS = 256


class UnknownKindError(LookupError):
    pass


class Reconciler:
    def __init__(self, catalog: Catalog, identity: Identity, services: Services, patience: float | None = None) -> None:
        self.catalog, self._identity, self._services = catalog, identity, services
        self._patience = PATIENCE if patience is None else patience
        self._settings = services.environment.settings
        self._redact = [parse_field(path) for path in self._settings.persistence.redact]
        self._memories: dict[str, Memory] = {}
        self._draining = False
        self.inherits: Callable[[ReconcileRequest], bool] = lambda request: not request.hookop or request.hookop.listed
        """Whether an object existed when this process started reconciling."""

    async def __call__(self, request: ReconcileRequest, /) -> ReconcileReply:
        body = request.object
        handlers = self.catalog.for_object(body)
        if handlers is None:
            raise UnknownKindError(f"no handler is declared for {body.get('kind')} of {body.get('apiVersion')}")
        if request.hookop and request.hookop.gone:
            self._forget(body["metadata"]["uid"])
            return Verdict().reply_to(request)
        snapshot = Snapshot(body, self._identity, self._redact)
        memory = self._memory(request, snapshot, handlers)
        if request.hookop:
            memory.outbox.settle(request.hookop)
        if not handlers.written:  # it only watches this kind, whose annotations may be another operator's
            return Verdict().reply_to(request)
        if memory.is_stale(body, self._services.clock()):
            return Verdict(delay=_STALE_RETRY).reply_to(request)
        try:
            verdict = await self._decide(request, snapshot, handlers, memory)
            memory.complaint = None
        except (TooDeepError, storage.UnreadableProgressError, storage.NoRoomError) as error:
            if (complaint := notices.way_out(error, snapshot, handlers.resource)) != memory.complaint:
                ObjectLogger(body).error("%s", complaint)
                self._services.observer.unreadable(handlers.resource, body, complaint)
            memory.complaint, verdict = complaint, Verdict()
        return verdict.reply_to(request)

    def memo(self, uid: str) -> Memo:
        """The object's own memo, which starts as a shallow copy of the operator's."""
        if (kept := self._services.environment.memos.get(uid)) is not None:
            return kept
        memory = self._memories.get(uid) or Memory()
        if memory.memo is None:
            memory.memo = copy.copy(self._services.environment.memo)
        return memory.memo

    def resumes_left(self) -> int:
        """How many objects have a resume handler that has started and not finished."""
        return sum(any(memory.resumes.values()) for memory in list(self._memories.values()))

    def has_unstored(self) -> bool:
        """Whether a pass is running, or its outcome has not been seen stored."""
        return any(memory.pass_ for memory in self._memories.values())

    def drain(self, grace: float) -> None:
        """Start no more handlers; calls still collect the outcomes of those that are running."""
        self._draining = True
        for memory in self._memories.values():
            if memory.pass_:
                memory.pass_.abandon(grace)

    def abort(self) -> None:
        """Cancel every running handler now."""
        self._draining = True
        for memory in self._memories.values():
            if memory.pass_:
                memory.pass_.abandon(None)
                memory.pass_.task.cancel()

    async def _decide(
        self, request: ReconcileRequest, snapshot: Snapshot, handlers: Handlers, memory: Memory
    ) -> Verdict:
        subject = Subject(snapshot.body, handlers.resource, partial(self.memo, snapshot.uid), snapshot.redact)
        subject.encoded  # noqa: B018 - raises for an object that is too deep, before anything walks it
        stored = storage.load_own(snapshot.progress_text, snapshot.uid)
        self._services.observer.inspected(handlers.resource, snapshot, stored.progress if stored else None)
        if memory.pass_:
            if snapshot.terminating and not memory.pass_.snapshot.terminating:
                memory.pass_.abandon(self._settings.execution.cancellation_grace)
            if not self._is_over(memory.pass_, request, snapshot, stored, memory):
                return await self._join(memory.pass_, request, snapshot, stored, memory)
            memory.resumes = memory.pass_.ledger.resumes
            memory.echo = Echo.after(memory.echo, memory.pass_, snapshot, self._services.clock())
            memory.pass_ = memory.offered = None
        if self._draining:
            return Verdict()
        return await self._begin(request, snapshot, subject, stored, handlers, memory)

    async def _begin(
        self,
        request: ReconcileRequest,
        snapshot: Snapshot,
        subject: Subject,
        stored: Stored | None,
        handlers: Handlers,
        memory: Memory,
    ) -> Verdict:
        now, progress = self._services.clock(), stored.progress if stored else None
        if memory.echo and memory.echo.holds(snapshot, now):
            return Verdict(delay=memory.echo.until - now)
        if snapshot.terminating and not memory.terminating:
            memory.terminating = True
            notices.superseded(subject, snapshot, progress, memory.resumes)
        if request.finalizing and not snapshot.terminating:  # Metacontroller's selector no longer matches
            notices.released(subject, handlers)
            return Verdict(finalizer=False)

        has_finalizer = snapshot.has_finalizer or not request.hookop  # Metacontroller has one of its own
        contested = memory.contested == hash(snapshot.progress_text)
        matcher = Matcher(self._services.environment, subject, snapshot, now)
        situation = Situation(snapshot, progress, memory.resumes, now, has_finalizer, contested)
        planned = plan(situation, handlers.changing, matcher)
        memory.resumes = planned.resumes
        if progress and planned.progress and not contested:
            notices.rivalled(subject, progress.handlers.keys() - planned.progress.handlers.keys())
        if planned.settled and memory.offered is None:
            memory.contested = None  # whatever was on its way has nothing left to spoil
        if planned.runs:
            self._check_room(planned.progress, snapshot, stored)
            memory.pass_ = Pass(
                self._services,
                snapshot,
                subject,
                planned,
                matcher,
                memory.outbox,
                metadata_only=not request.hookop,
            )
            return await self._join(memory.pass_, request, snapshot, stored, memory)

        leaving = snapshot.has_finalizer and not planned.needs_finalizer and not handlers.of(Kind.DAEMON)
        if leaving and not (progress and progress.deletion):
            notices.released(subject, handlers)
        verdict = Verdict(finalizer=planned.needs_finalizer, preparing=planned.store_first)
        verdict.delay = None if planned.wake_at is None else planned.wake_at - now
        if planned.progress and (planned.store_first or planned.progress != progress):
            verdict.annotations = self._offer(planned.progress, snapshot, stored, memory)
        elif not contested:
            memory.offered = None
        return verdict

    async def _join(
        self,
        pass_: Pass,
        request: ReconcileRequest,
        snapshot: Snapshot,
        stored: Stored | None,
        memory: Memory,
    ) -> Verdict:
        if not pass_.task.done():
            await asyncio.wait([pass_.task], timeout=self._patience)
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
        if not self._is_stored(pass_, snapshot, stored, memory) or (memory.outbox and not request.hookop):
            verdict.annotations = self._offer(pass_.ledger.progress, snapshot, stored, memory)
            memory.outbox.offered_with(verdict.annotations[snapshot.keys.progress])
        return verdict

    def _is_over(
        self,
        pass_: Pass,
        request: ReconcileRequest,
        snapshot: Snapshot,
        stored: Stored | None,
        memory: Memory,
    ) -> bool:
        if not request.hookop:
            memory.outbox.settle_by(snapshot.progress_text)
        return pass_.task.done() and not memory.outbox and self._is_stored(pass_, snapshot, stored, memory)

    def _is_stored(self, pass_: Pass, snapshot: Snapshot, stored: Stored | None, memory: Memory) -> bool:
        progress = pass_.ledger.progress
        # The text counts too, as what had to be cut down to fit does not read back equal.
        return bool(stored and stored.progress == progress) or memory.offered == (
            progress,
            snapshot.progress_text,
        )

    def _offer(
        self, progress: Progress, snapshot: Snapshot, stored: Stored | None, memory: Memory
    ) -> dict[str, str | None]:
        text = storage.dump(progress, stored.writes + 1 if stored else 1, _room(snapshot))
        memory.offered, memory.contested = (progress, text), hash(snapshot.progress_text)
        return {snapshot.keys.progress: text}

    def _check_room(self, progress: Progress | None, snapshot: Snapshot, stored: Stored | None) -> None:
        """Where an outcome plainly could not be stored, say so before running the handler rather than after."""
        if progress and not stored and (room := _room(snapshot)) < storage.MAX_BYTES:
            storage.dump(progress, 1, room)

    def _memory(self, request: ReconcileRequest, snapshot: Snapshot, handlers: Handlers) -> Memory:
        memory = self._memories.get(snapshot.uid)
        if memory is None:
            memory = self._memories[snapshot.uid] = Memory()
            if self.inherits(request):
                memory.resumes = {h.id: None for h in handlers.changing if Reason.RESUME in h.reasons}
                memory.contested = hash(snapshot.progress_text)
        return memory

    def _forget(self, uid: str) -> None:
        memory = self._memories.pop(uid, None)
        if memory and memory.pass_:
            memory.pass_.abandon(self._settings.execution.cancellation_grace)
            memory.pass_ = None
        self._services.observer.forgotten(uid)


def _room(snapshot: Snapshot) -> int:
    others = snapshot.annotations | {snapshot.keys.progress: ""}
    return MAX_ANNOTATION_BYTES - annotation_bytes(others) - _ROOM_FOR_COUNTERS
