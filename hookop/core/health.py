"""The verdict as hookop repeats it in status: the `Reconciled` condition, and the health that kstatus reads."""

from hookop.core.documents import Object
from hookop.core.status import ObjectState, ObjectStatus
from hookop.core.steady import RECONCILED

_TRUE_WHILE = {
    RECONCILED: (ObjectState.CONVERGED,),
    "Ready": (ObjectState.CONVERGED,),
    "Reconciling": (ObjectState.BEHIND, ObjectState.RETRYING, ObjectState.DELETING),
    "Stalled": (ObjectState.FAILED, ObjectState.UNREADABLE),
}
_MESSAGES = {
    ObjectState.CONVERGED: "Every handler has finished on the latest spec.",
    ObjectState.BEHIND: "Handlers are running, or about to.",
    ObjectState.PAUSED: "The object is paused.",
    ObjectState.DELETING: "The object is being deleted.",
    ObjectState.UNHANDLED: "No handler's filters match.",
}


def condition(kind: str, found: ObjectStatus) -> Object:
    """What the condition of this type says of a verdict."""
    holds, sums_up = found.state in _TRUE_WHILE[kind], kind in (RECONCILED, "Ready")
    status = "Unknown" if sums_up and found.state is ObjectState.UNHANDLED else str(holds)
    message = (found.error or _MESSAGES.get(found.state, "")) if holds or sums_up else ""
    return {"type": kind, "status": status, "reason": found.state.capitalize(), "message": message}
