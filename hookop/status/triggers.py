"""What a trigger will bring about."""

from collections.abc import Sequence

from hookop.core.declarations import Reason
from hookop.core.documents import Object
from hookop.core.input_verdict import WAITS_FOR
from hookop.core.status import HandlerState, ObjectState
from hookop.handlers.catalog import Handler, ResourceHandlers
from hookop.handlers.filters import Filter
from hookop.status.reports import ObjectReport, TriggerReport


def outcome(
    body: Object, before: ObjectReport, after: ObjectReport, ids: Sequence[str], handlers: ResourceHandlers | None
) -> TriggerReport:
    """A trigger makes a handler due even where its filters will leave it out again, so `before` is needed too."""
    changing = handlers.changing if handlers else []
    rules = {each.id: [r for r in _filters(each, deleting=after.deleting) if r.may_select(body)] for each in changing}
    was = {each.id: each.state for each in before.handlers}
    left_out = {key for key in was if was[key] is HandlerState.SKIPPED} | {key for key in rules if not rules[key]}
    due = [each.id for each in after.handlers if each.state is HandlerState.PENDING and (not ids or each.id in ids)]
    due += [each.id for each in changing if Reason.RESUME in each.reasons and each.id in ids and each.id not in due]
    is_handled = before.state is not ObjectState.UNHANDLED
    triggered = [key for key in dict.fromkeys(due) if key not in left_out and is_handled]
    if triggered:
        unsure = [key for key in triggered if key in rules and all(_may_refuse(r, was.get(key)) for r in rules[key])]
        note = " ".join(_reservations(after, triggered, unsure)) or None
    elif not is_handled:
        note = "No handler will run for this: none matches the object, or the operator has not come to it yet."
    elif filtered := [key for key in due if key in left_out]:
        note = f"No handler will run: the filters of {', '.join(filtered)} leave the object out."
    elif ids:
        note = f"No handler will run: {', '.join(ids)} cannot run for the object as it is."
    else:
        note = "No handler will run: none follows updates and none has failed. Name the one to run."
    return TriggerReport(**dict(after), triggered=triggered, note=note)


def _filters(handler: Handler, *, deleting: bool) -> list[Filter]:
    """Of its decorators that apply at this stage of the object's life."""
    return [
        each.filter
        for reason, declarations in handler.by_reason.items()
        for each in declarations
        if deleting == (reason is Reason.DELETE) or (reason is Reason.RESUME and each.deleted)
    ]


def _may_refuse(rule: Filter, state: HandlerState | None) -> bool:
    """Only the reconciler calls a filter's functions, and knows the `old` that a filter on a value goes by."""
    has_run = state not in (None, HandlerState.IDLE)
    is_owed = state in (HandlerState.FAILED, HandlerState.RETRYING)
    return not (rule.accepts_all or is_owed) or (bool(rule.signatures) and not has_run)


def _reservations(after: ObjectReport, triggered: Sequence[str], unsure: Sequence[str]) -> list[str]:
    notes = ["It is paused, so they run when it is unpaused."] if after.state is ObjectState.PAUSED else []
    if unsure:
        notes.append(f"The filters of {', '.join(unsure)} have yet to be asked, and may leave the object out.")
    if any(each.state is HandlerState.FAILED for each in after.handlers):
        held = (h for h in after.handlers if h.id in triggered and (h.due_because or "").startswith(WAITS_FOR))
        notes += [f"{each.id}: {each.due_because}." for each in held]
    return notes
