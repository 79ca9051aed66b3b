"""The part of the verdict that is about sync handlers and children."""

from collections.abc import Iterator

from hookop.core.churn import UNRECORDED
from hookop.core.copying import replace
from hookop.core.knowledge import Knowledge
from hookop.core.progress import Attempts, Record
from hookop.core.snapshot import Snapshot
from hookop.core.status import HandlerState, HandlerStatus, ObjectState, ObjectStatus
from hookop.core.steady import status_digest
from hookop.core.sync_status import SyncStatus

_UNANSWERED = "it has not answered for the object as it now stands"
_TOO_OLD = "Children and related objects were not checked: an earlier release of hookop did not record them."


def with_sync(found: ObjectStatus, snapshot: Snapshot, known: Knowledge | None = None) -> ObjectStatus:
    """The verdict on the whole object, from that on its other handlers."""
    if snapshot.terminating:
        return found
    known, synced = known or Knowledge(), SyncStatus.on(snapshot)
    if synced and synced.api_version:  # it follows the operator at once, and progress only with its next write
        found = replace(found, api_version=synced.api_version)
    if synced and (synced.handlers or found.state is not ObjectState.UNHANDLED):
        found = _with_answers(found, synced, snapshot, known)
    if found.state is ObjectState.UNHANDLED:
        return found
    named = {*synced.handlers, *synced.skipped} if synced else set()
    unnamed = {key: matches for key, matches in (known.declared or {}).items() if key not in named}
    owed = tuple(
        HandlerStatus(key, HandlerState.PENDING, Record(seq=0, digest=""), snapshot.seq, _UNANSWERED)
        for key, matches in unnamed.items()
        if matches
    )
    unsure = (f"Whether {key} matches the object was not checked." for key in unnamed if unnamed[key] is None)
    state = ObjectState.BEHIND if owed and found.converged else found.state
    return replace(found, state=state, handlers=found.handlers + owed, unchecked=(*found.unchecked, *unsure))


def _with_answers(found: ObjectStatus, synced: SyncStatus, snapshot: Snapshot, known: Knowledge) -> ObjectStatus:
    due = _outdated(synced, snapshot, known)
    states = {key: (HandlerState(each.state.value), each) for key, each in synced.handlers.items()}
    states |= {key: (HandlerState.SKIPPED, Attempts()) for key in synced.skipped}
    handlers = tuple(
        HandlerStatus(
            key,
            HandlerState.PENDING if due else state,
            Record(seq=synced.seq, digest=synced.digest, attempts=attempts),
            snapshot.seq,
            due or (attempts.error if state is HandlerState.PENDING else None),
        )
        for key, (state, attempts) in states.items()
    )
    notes = () if due else (*synced.unapplied, *synced.awaited)
    if not (due or notes) and known.now(synced.children) != synced.children:
        notes = ("A child has been changed or deleted",)
    applies = {
        ObjectState.FAILED: any(handler.state is HandlerState.FAILED for handler in handlers),
        ObjectState.RETRYING: any(h.state is HandlerState.RETRYING for h in handlers) or (not due and synced.unapplied),
        ObjectState.BEHIND: due or notes or any(handler.state is HandlerState.PENDING for handler in handlers),
        ObjectState.CONVERGED: True,
    }
    state = next(state for state in ObjectState if state is found.state or applies.get(state))
    unchecked = (*found.unchecked, *(() if due else dict.fromkeys(_unchecked(synced, known))))
    whole = replace(found, state=state, handlers=found.handlers + handlers, unchecked=unchecked)
    return replace(whole, problem="; ".join(filter(None, (whole.error, *notes)))) if notes else whole


def _outdated(synced: SyncStatus, snapshot: Snapshot, known: Knowledge) -> str | None:
    """Why the handlers are to be asked again. It tells nothing of related objects to those who may not read them."""
    if not synced.is_about(snapshot):
        return _UNANSWERED
    if synced.status not in (None, UNRECORDED) and synced.status != status_digest(snapshot.body):
        return "the object's status has changed"
    return "a related object has changed" if known.now(synced.related) != synced.related else None


def _unchecked(synced: SyncStatus, known: Knowledge) -> Iterator[str]:
    if not synced.api_version:
        yield _TOO_OLD
    if synced.status == UNRECORDED:
        yield "The object's status was not checked: it changes too often."
    yield from known.unchecked({**synced.related, **synced.children})
