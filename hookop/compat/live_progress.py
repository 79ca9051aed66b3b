"""hookop's progress as kopf's records, for a handler that asks its storage how another has fared."""

from datetime import UTC, datetime
from typing import Any

from hookop.core.documents import Object, lookup
from hookop.core.progress import State
from hookop.handlers.execution import current_call
from hookop.handlers.subhandlers import current_parent


def live_record(key: str, body: Object) -> dict[str, Any] | None:
    """None outside a change handler of that object, and for a handler that has not been called for this change."""
    step, call = current_parent.get(None), current_call.get(None)
    if not (step and call and lookup(body, ("metadata", "uid")) == call.about.body["metadata"]["uid"]):
        return None
    known = step.standing()
    if (attempts := known.get(key)) is None or attempts.ended is None:
        return None
    succeeded = attempts.state is State.SUCCEEDED
    return {
        "started": _text(attempts.started or attempts.ended),
        "stopped": None if attempts.unfinished else _text(attempts.ended),
        "delayed": _text(attempts.due),
        "purpose": str(call.own["reason"]),
        "retries": attempts.failures + succeeded,
        "success": succeeded,
        "failure": attempts.state is State.FAILED,
        "message": attempts.error,
        "subrefs": sorted(each for each in known if each.startswith(f"{key}/")) or None,
    }


def _text(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC).isoformat(timespec="microseconds")
