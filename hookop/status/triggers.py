"""What a trigger will bring about."""

from collections.abc import Sequence

from hookop.core.declarations import Reason
from hookop.core.status import HandlerState, ObjectState
from hookop.handlers.catalog import ResourceHandlers
from hookop.status.reports import ObjectReport, TriggerReport


def outcome(
    before: ObjectReport, after: ObjectReport, ids: Sequence[str], handlers: ResourceHandlers | None
) -> TriggerReport:
    """A trigger makes a handler due even where its filters will leave it out again, so `before` is needed too."""
    left_out = {each.id for each in before.handlers if each.state is HandlerState.SKIPPED}
    due = [each.id for each in after.handlers if each.state is HandlerState.PENDING and (not ids or each.id in ids)]
    resumes = [h.id for h in handlers.changing if Reason.RESUME in h.reasons and h.id in ids] if handlers else []
    is_handled = before.state is not ObjectState.UNHANDLED
    triggered = [key for key in dict.fromkeys([*due, *resumes]) if key not in left_out and is_handled]
    if triggered:
        note = "It is paused, so they run when it is unpaused." if after.state is ObjectState.PAUSED else None
    elif not is_handled:
        note = "No handler will run for this: none matches the object, or the operator has not come to it yet."
    elif filtered := [key for key in due if key in left_out]:
        note = f"No handler will run: the filters of {', '.join(filtered)} leave the object out."
    elif ids:
        note = f"No handler will run: {', '.join(ids)} cannot run for the object as it is."
    else:
        note = "No handler will run: none follows updates and none has failed. Name the one to run."
    return TriggerReport(**dict(after), triggered=triggered, note=note)
