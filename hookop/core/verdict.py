"""The verdict: where an object stands. Everything that says "converged" asks here."""

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter

from hookop.core import pause, storage
from hookop.core.annotations import Identity, Rerun
from hookop.core.basis import Basis
from hookop.core.churn import UNRECORDED
from hookop.core.converted import why_unconverted
from hookop.core.copying import replace
from hookop.core.declarations import Declared
from hookop.core.documents import Object, TooDeepError, encode_within_limit
from hookop.core.input_verdict import InputCheck
from hookop.core.inputs import UNPICKED
from hookop.core.knowledge import Knowledge
from hookop.core.progress import Progress, Record, State
from hookop.core.records import align, triggered
from hookop.core.rest import owes_nothing
from hookop.core.snapshot import Snapshot, View
from hookop.core.status import UNSTAMPED, HandlerState, HandlerStatus, ObjectState, ObjectStatus
from hookop.core.sync_verdict import with_sync
from hookop.core.trust import Doubt

_UNASKED = "The delete handlers' filters have yet to say whether it needs a finalizer"


def status_of(
    body: Object, identity: Identity, declared: Sequence[Declared] | None = None, known: Knowledge | None = None
) -> ObjectStatus:
    """Whoever knows the `declared` handlers can also tell of those that an upgrade has added or dropped."""
    snapshot = Snapshot(body, identity)
    if why := why_unconverted(body):
        return ObjectStatus(snapshot.seq, ObjectState.UNREADABLE, problem=why)
    try:
        encode_within_limit(body)
        stored = storage.load_own(snapshot.progress_text, snapshot.uid)
    except TooDeepError as error:
        return ObjectStatus(snapshot.seq, ObjectState.UNREADABLE, problem=str(error))
    except storage.UnreadableProgressError as error:
        return ObjectStatus(snapshot.seq, ObjectState.UNREADABLE, problem=f"{snapshot.keys.progress}: {error}")
    progress = stored.progress if stored else None
    return status_from(snapshot, progress, declared, known)


def status_from(
    snapshot: Snapshot,
    progress: Progress | None,
    declared: Sequence[Declared] | None = None,
    known: Knowledge | None = None,
) -> ObjectStatus:
    """Converged means that no handler is running or owed, and that the plan for this snapshot has no run."""
    if doubt := Doubt.of(snapshot, progress, declared):
        progress = doubt.progress
    elif progress and declared is not None and not progress.ignored:
        progress = align(snapshot, progress, declared)
    found = with_sync(_of_progress(snapshot, progress, doubt, declared, known), snapshot, known)
    if snapshot.paused:
        return replace(found, state=ObjectState.PAUSED, problem=pause.shown(snapshot.annotations[snapshot.keys.paused]))
    return replace(found, state=ObjectState.BEHIND, problem=str(doubt)) if doubt and found.converged else found


def plain_state(snapshot: Snapshot, progress: Progress | None, declared: Sequence[Declared]) -> ObjectState | None:
    """The verdict's state, for an operator with no sync handler for the kind, where there is nothing else to tell.

    That is so for an object that is new, at rest, or behind only by stamped edits. For any other it is None.
    """
    if snapshot.paused or snapshot.terminating or snapshot.foreign or snapshot.keys.sync in snapshot.annotations:
        return None
    if progress is None:
        return ObjectState.UNHANDLED
    if not owes_nothing(snapshot, progress, declared):
        return None
    state = ObjectState.CONVERGED
    for key, record in progress.handlers.items():
        if record.base and record.has_news(view := snapshot.view(record.path, key)):
            if record.seq == view.seq:
                return None
            state = ObjectState.BEHIND
    return state


def _of_progress(
    snapshot: Snapshot,
    progress: Progress | None,
    doubt: Doubt | None,
    declared: Sequence[Declared] | None,
    known: Knowledge | None,
) -> ObjectStatus:
    if progress is None or (progress.ignored and not snapshot.has_finalizer):
        return ObjectStatus(snapshot.seq, ObjectState.UNHANDLED)
    rerun = Rerun.parse(snapshot.annotations.get(snapshot.keys.rerun))
    unseen = rerun if rerun and rerun.token != progress.rerun else None
    before = _shown(snapshot, progress)
    if unseen:
        progress = triggered(progress, unseen)
    shown, inputs = _shown(snapshot, progress), None
    depends = attrgetter("cleanup_depends" if snapshot.terminating else "depends")
    if any(map(attrgetter("inputs"), shown.values())) or any(map(depends, declared or ())):
        inputs = InputCheck(snapshot, progress, declared, known or Knowledge())
    handlers = tuple(
        _handler(
            snapshot, progress, key, record, "it was triggered" if record is not before[key] else None, doubt, inputs
        )
        for key, record in shown.items()
    )
    if inputs:
        handlers = tuple(inputs.with_waits(handlers))
    states = {handler.state for handler in handlers}
    unguarded = None if snapshot.terminating else progress.unguarded
    unasked = unguarded and not unguarded.holds(snapshot)
    if HandlerState.FAILED in states:
        state = ObjectState.FAILED
    elif HandlerState.RETRYING in states:
        state = ObjectState.RETRYING
    elif snapshot.terminating:
        state = ObjectState.DELETING
    elif HandlerState.PENDING in states or unseen or unasked or not progress.created:
        state = ObjectState.BEHIND
    else:
        state = ObjectState.CONVERGED
    skips = {each.id: each.record.skipped for each in handlers if each.state is HandlerState.SKIPPED}
    unchecked = tuple(_unchecked({**skips, "the delete handlers": unguarded}))
    if inputs:
        unchecked += tuple(dict.fromkeys(inputs.unchecked(handlers)))
    problem = _UNASKED if unasked and not states - {HandlerState.SUCCEEDED, HandlerState.IDLE} else None
    return ObjectStatus(snapshot.seq, state, handlers, problem, unchecked, progress.api_version)


def _unchecked(skips: Mapping[str, Basis | None]) -> Iterator[str]:
    for whose, skip in skips.items():
        if skip and skip.outside:
            yield f"Whether the filters of {whose} still leave it out: they read {', '.join(skip.outside)}."
        if skip and skip.status == UNRECORDED:
            yield f"Whether the filters of {whose} still leave it out: they read status, which changes too often."


def _shown(snapshot: Snapshot, progress: Progress) -> Mapping[str, Record]:
    if snapshot.terminating:
        return progress.deletion
    return {**progress.handlers, **progress.resumes} if progress.resumes else progress.handlers


def _handler(
    snapshot: Snapshot,
    progress: Progress,
    key: str,
    record: Record,
    because: str | None,
    doubt: Doubt | None,
    inputs: InputCheck | None,
) -> HandlerStatus:
    view, state = snapshot.view(record.path, key), HandlerState(record.attempts.state.value)
    runs_once = snapshot.terminating or key in progress.resumes
    runs_again = record.base or record.owes_create or (runs_once and state is not HandlerState.SUCCEEDED)
    if because:
        pass
    elif record.skipped and record.skipped.holds(snapshot):
        state = HandlerState.SKIPPED
    elif record.skipped and record.skipped.digest == snapshot.view().digest:
        state, because = HandlerState.PENDING, "its filters have yet to see the object as it now stands"
    elif record.owes_create and record.attempts.state is State.IDLE:
        state, because = HandlerState.PENDING, "it has not run yet"
    elif record.inputs and record.inputs.related is None and state is HandlerState.PENDING:
        because = UNPICKED
    elif doubt and state is HandlerState.PENDING:
        because = str(doubt)
    elif runs_again and record.has_news(view):
        state, because = HandlerState.PENDING, _news(record, view)
    elif state is HandlerState.PENDING:
        because = record.cause or _unfinished(record, terminating=snapshot.terminating)
    elif inputs and (because := inputs.news(key, record)):
        state = HandlerState.PENDING
    elif state is HandlerState.RETRYING:
        because = "its last attempt failed"
    if because and state is HandlerState.PENDING and not (progress.created or record.owes_create or runs_once):
        because += ", and it waits for creation to finish"
    return HandlerStatus(key, state, record, view.seq, because)


def _news(record: Record, view: View) -> str:
    if record.seq != view.seq:
        return f"seq went from {record.seq} to {view.seq}"
    return UNSTAMPED


def _unfinished(record: Record, *, terminating: bool) -> str:
    if terminating:
        return "the object is being deleted"
    if record.owes_create:
        return "it has not succeeded for this object yet"
    if record.base not in (None, record.digest):
        return "the object has changed since it last succeeded"
    return "its latest run has not finished"
