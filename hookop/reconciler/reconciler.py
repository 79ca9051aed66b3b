"""Answers calls with what there is to store, and remembers each object between them."""

import copy
from collections.abc import Callable
from functools import partial

from hookop.core import storage
from hookop.core.annotations import Identity
from hookop.core.declarations import Reason
from hookop.core.documents import TooDeepError
from hookop.core.essence import parse_field
from hookop.core.snapshot import Snapshot
from hookop.handlers.arguments import HandlerObject
from hookop.handlers.catalog import Catalog, ResourceHandlers
from hookop.handlers.types import Memo
from hookop.logs import ObjectLogger
from hookop.protocol import ReconcileReply, ReconcileRequest
from hookop.reconciler import messages
from hookop.reconciler.in_flight import InFlight
from hookop.reconciler.passes import Services
from hookop.reconciler.reconciliation import Reconciliation
from hookop.reconciler.replies import Verdict

# Well inside Metacontroller's 10 s, and long enough that a quick pass is stored in one write.
PATIENCE = 2.0
_STALE_RETRY = 0.5


class UnknownKindError(LookupError):
    pass


class Reconciler:
    def __init__(self, catalog: Catalog, identity: Identity, services: Services, patience: float | None = None) -> None:
        self.catalog, self._identity, self._services = catalog, identity, services
        self._patience = PATIENCE if patience is None else patience
        self._settings = services.environment.settings
        self._redact = [parse_field(path) for path in self._settings.persistence.redact]
        self._memories: dict[str, InFlight] = {}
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
        subject = HandlerObject(body, handlers.resource, partial(self.memo, snapshot.uid), snapshot.redact)
        try:
            visit = Reconciliation(self._services, request, snapshot, subject, handlers, memory)
            verdict = await visit.decide(self._patience, may_begin=not self._draining)
            memory.complaint = None
        except (TooDeepError, storage.UnreadableProgressError, storage.NoRoomError) as error:
            if (complaint := messages.recovery_hint(error, snapshot, handlers.resource)) != memory.complaint:
                ObjectLogger(body).error("%s", complaint)
                self._services.observer.unreadable(handlers.resource, body, complaint)
            memory.complaint, verdict = complaint, Verdict()
        return verdict.reply_to(request)

    def memo(self, uid: str) -> Memo:
        """The object's own memo, which starts as a shallow copy of the operator's."""
        if (kept := self._services.environment.memos.get(uid)) is not None:
            return kept
        memory = self._memories.get(uid) or InFlight()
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

    def _memory(self, request: ReconcileRequest, snapshot: Snapshot, handlers: ResourceHandlers) -> InFlight:
        memory = self._memories.get(snapshot.uid)
        if memory is None:
            memory = self._memories[snapshot.uid] = InFlight()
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
