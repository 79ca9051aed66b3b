"""The verdict: where an object stands. Everything that says "converged" asks here."""

from collections.abc import Sequence
from dataclasses import replace

from hookop.core import storage
from hookop.core.annotations import Identity, Rerun
from hookop.core.declarations import Declared
from hookop.core.documents import Object, TooDeepError, encode_within_limit
from hookop.core.progress import Progress, Record, State
from hookop.core.records import align, triggered
from hookop.core.snapshot import Snapshot, View
from hookop.core.status import UNSTAMPED, HandlerState, HandlerStatus, ObjectState, ObjectStatus
from hookop.core.sync_status import SyncStatus
from hookop.core.sync_verdict import with_sync


def status_of(body: Object, identity: Identity, declared: Sequence[Declared] | None = None) -> ObjectStatus:
    """Whoever knows the `declared` handlers can also tell of those that an upgrade has added or dropped."""
    snapshot = Snapshot(body, identity)
    try:
        encode_within_limit(body)
        stored = storage.load_own(snapshot.progress_text, snapshot.uid)
    except TooDeepError as error:
        return ObjectStatus(snapshot.seq, ObjectState.UNREADABLE, problem=str(error))
    except storage.UnreadableProgressError as error:
        return ObjectStatus(snapshot.seq, ObjectState.UNREADABLE, problem=f"{snapshot.keys.progress}: {error}")
    progress = stored.progress if stored else None
    if progress and declared is not None and not progress.ignored:
        progress = align(snapshot, progress, declared)
    return status_from(snapshot, progress)


def status_from(snapshot: Snapshot, progress: Progress | None) -> ObjectStatus:
    found = replace(_of_progress(snapshot, progress), api_version=progress.api_version if progress else None)
    synced = None if snapshot.terminating else SyncStatus.on(snapshot)
    return with_sync(found, synced, snapshot) if synced else found


def _of_progress(snapshot: Snapshot, progress: Progress | None) -> ObjectStatus:
    if progress is None or (progress.ignored and not snapshot.has_finalizer):
        return ObjectStatus(snapshot.seq, ObjectState.UNHANDLED)
    rerun = Rerun.parse(snapshot.annotations.get(snapshot.keys.rerun))
    unseen = rerun if rerun and rerun.token != progress.rerun else None
    before = progress.deletion if snapshot.terminating else progress.handlers
    if unseen:
        progress = triggered(progress, unseen)
    records = progress.deletion if snapshot.terminating else progress.handlers
    handlers = tuple(
        _handler(snapshot, progress, key, record, asked=record is not before[key]) for key, record in records.items()
    )
    states = {handler.state for handler in handlers}
    if HandlerState.FAILED in states:
        state = ObjectState.FAILED
    elif HandlerState.RETRYING in states:
        state = ObjectState.RETRYING
    elif snapshot.terminating:
        state = ObjectState.DELETING
    elif HandlerState.PENDING in states or unseen or not progress.created:
        state = ObjectState.BEHIND
    else:
        state = ObjectState.CONVERGED
    return ObjectStatus(snapshot.seq, state, handlers)


def _handler(snapshot: Snapshot, progress: Progress, key: str, record: Record, asked: bool) -> HandlerStatus:
    view = snapshot.view(record.path, key)
    state, because = HandlerState(record.attempts.state.value), None
    runs_again = record.base or record.owes_create or (snapshot.terminating and state is not HandlerState.SUCCEEDED)
    if asked:
        because = "it was triggered"
    elif record.skipped == snapshot.view().digest:
        state = HandlerState.SKIPPED
    elif record.owes_create and record.attempts.state is State.IDLE:
        state, because = HandlerState.PENDING, "it has not run yet"
    elif runs_again and record.has_news(view):
        state, because = HandlerState.PENDING, _news(record, view)
    elif state is HandlerState.PENDING:
        because = "it is running, or about to"
    elif state is HandlerState.RETRYING:
        because = "its last attempt failed"
    if because and not (progress.created or record.owes_create or snapshot.terminating):
        because += ", and it waits for creation to finish"
    return HandlerStatus(key, state, record, view.seq, because)


def _news(record: Record, view: View) -> str:
    if record.seq != view.seq:
        return f"seq went from {record.seq} to {view.seq}"
    return UNSTAMPED
