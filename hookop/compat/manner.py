"""Handlers' calls as kopf tells of them: the words in the log, and the cause that a resume handler is given."""

import logging
from typing import Any

from hookop.core.declarations import Reason
from hookop.core.documents import Object
from hookop.core.ledger import Tally
from hookop.core.planner import Plan, Run
from hookop.core.progress import State
from hookop.handlers.execution import Call, Outcome
from hookop.handlers.kinds import ADMISSION_KINDS, HandlerKind
from hookop.handlers.objects import HandlerObject
from hookop.logs import ObjectLogger
from hookop.protocol import Reconcile, ReconcileReply, ReconcileRequest
from hookop.reconciler.runs import SubsUnfinished

_CYCLES = {Reason.CREATE: "Creation", Reason.UPDATE: "Updating", Reason.DELETE: "Deletion", Reason.RESUME: "Resuming"}
_TITLES = {
    HandlerKind.TIMER: "Timer",
    HandlerKind.DAEMON: "Daemon",
    HandlerKind.INDEX: "Indexer",
    **dict.fromkeys(ADMISSION_KINDS, "Webhook"),
}


class KopfsManner:
    def cause(self, run: Run[Any], plan: Plan[Any]) -> tuple[Reason, Any]:
        """kopf runs resume handlers as part of whatever cycle the object is in."""
        if run.reason is Reason.RESUME:
            for other in sorted(plan.runs, key=lambda each: each.view.path != run.view.path):
                if other.reason in (Reason.UPDATE, Reason.DELETE):
                    return other.reason, other.old if other.view.path == run.view.path else run.old
        return run.reason, run.old

    def cycle_began(self, target: HandlerObject, reason: Reason) -> None:
        if (logger := target.logger()).isEnabledFor(logging.DEBUG):
            logger.debug("%s is in progress: %s", _CYCLES[reason], "..." if target.has_secrets else _shown(target.body))

    def cycle_ended(self, target: HandlerObject, reason: Reason, tally: Tally) -> None:
        target.logger().info(
            "%s is processed: %d succeeded; %d failed.", _CYCLES[reason], tally.succeeded, tally.failed
        )

    def call_began(self, call: Call) -> None:
        if call.declaration.kind is not HandlerKind.INDEX:
            call.logger().debug("%s is invoked.", _title(call))

    def call_ended(self, call: Call, outcome: Outcome) -> None:
        logger, failure, attempts = call.logger(outcome=outcome.attempts.state), outcome.failure, outcome.attempts
        if failure is None:
            level = logging.DEBUG if call.declaration.kind is HandlerKind.INDEX else logging.INFO
            return logger.log(level, "%s succeeded.", _title(call))
        if attempts.unfinished and any(isinstance(each, SubsUnfinished) for each in failure.error.args):
            return logger.debug("%s has unfinished sub-handlers. Will retry soon.", _title(call))
        if not failure.unexpected:
            how = "temporarily" if attempts.unfinished else "permanently"
        elif attempts.state is State.SUCCEEDED or call.declaration.kind is HandlerKind.EVENT:
            how = "with an exception and will ignore it"
        elif attempts.unfinished:
            how = f"with an exception and will try again in {call.backoff:g} seconds"
        else:
            how = "with an exception and will stop now"
        traceback = failure.error if failure.unexpected else None
        return logger.error(
            "%s failed %s: %s", _title(call), how, attempts.error or failure.message, exc_info=traceback
        )


def narrated(inner: Reconcile, finalizer: str | None) -> Reconcile:
    """Says what becomes of the finalizer and of the object."""

    async def reconcile(request: ReconcileRequest, /) -> ReconcileReply:
        reply, body = await inner(request), request.object
        wanted, present = reply.orders.finalizer, finalizer in (body["metadata"].get("finalizers") or ())
        if request.report.gone:
            ObjectLogger(body).debug("Deleted, really deleted.")
        elif wanted is not None and wanted != present:
            ObjectLogger(body).debug("%s the finalizer.", "Adding" if wanted else "Removing")
        return reply

    return reconcile


def _title(call: Call) -> str:
    return f"{_TITLES.get(call.declaration.kind, 'Handler') if call.target else 'Activity'} {call.id!r}"


def _shown(body: Object) -> Object:
    """Annotations hold earlier states, whose secret values nothing here knows."""
    return body | {"metadata": {k: v for k, v in body["metadata"].items() if k not in ("annotations", "managedFields")}}
