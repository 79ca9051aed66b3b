"""What the reconciler has decided, put in the words of whichever loop is asking."""

from dataclasses import dataclass, field

from hookop.core.documents import lookup
from hookop.protocol import Change, LoopOrders, ReconcileReply, ReconcileRequest
from hookop.reconciler.outbox import applied

# On the wire zero means never, and "now" must not become that.
_SOONEST = 0.001
# Metacontroller does not call back for its own writes reliably, nor at once.
_POLL = 0.5


@dataclass(slots=True)
class Verdict:
    annotations: dict[str, str | None] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    finalizer: bool | None = None
    delay: float | None = None
    running: bool = False
    preparing: bool = False

    def reply_to(self, request: ReconcileRequest) -> ReconcileReply:
        resync = 0.0 if self.delay is None else max(self.delay, _SOONEST)
        finalized = request.finalizing and self.finalizer is False
        reply = ReconcileReply(annotations=self.annotations, resync_after_seconds=resync, finalized=finalized)
        if request.hookop:
            reply.hookop = LoopOrders(
                changes=self.changes, finalizer=self.finalizer, running=self.running, preparing=self.preparing
            )
            return reply
        if self.running or self.annotations or self.changes:
            reply.resync_after_seconds = min(resync or _POLL, _POLL)
        for change in self.changes:
            reply.labels |= lookup(change.patch, ("metadata", "labels")) or {}
            reply.annotations |= lookup(change.patch, ("metadata", "annotations")) or {}
        if any(change.status for change in self.changes):
            reply.status = applied(request.object, self.changes)["status"]
        return reply
