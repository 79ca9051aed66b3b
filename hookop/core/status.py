"""Where an object stands, read from the object alone: any replica or kubeconfig can tell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from hookop.core import storage
from hookop.core.annotations import Identity, Rerun
from hookop.core.declarations import Declared
from hookop.core.documents import Object, TooDeepError, encode_within_limit
from hookop.core.progress import Attempts, Progress, Record, State
from hookop.core.records import align, triggered
from hookop.core.snapshot import Snapshot, View
from hookop.core.sync_status import SyncStatus

_UNSTAMPED = "the object changed without a stamp"


class ObjectState(StrEnum):
    """In the order in which they deserve attention."""

    UNREADABLE = "unreadable"
    FAILED = "failed"
    RETRYING = "retrying"
    DELETING = "deleting"
    BEHIND = "behind"
    CONVERGED = "converged"
    UNHANDLED = "unhandled"


class HandlerState(StrEnum):
    FAILED = "failed"
    RETRYING = "retrying"
    PENDING = "pending"
    SUCCEEDED = "succeeded"
    IDLE = "idle"
    SKIPPED = "skipped"


@dataclass(frozen=True, slots=True)
class HandlerStatus:
    id: str
    state: HandlerState
    record: Record
    latest_seq: int
    due_because: str | None = None

    @property
    def attempts(self) -> Attempts:
        """Those at the latest spec: none yet, where the record is about an older one."""
        return Attempts() if self.state is HandlerState.PENDING else self.record.attempts

    @property
    def unstamped(self) -> bool:
        """Only the digest shows that it is behind."""
        return (self.due_because or "").startswith(_UNSTAMPED)


@dataclass(frozen=True, slots=True)
class ObjectStatus:
    seq: int
    state: ObjectState
    handlers: tuple[HandlerStatus, ...] = ()
    problem: str | None = None

    @property
    def converged(self) -> bool:
        return self.state is ObjectState.CONVERGED

    @property
    def error(self) -> str | None:
        troubled = (h for h in self.handlers if h.state in (HandlerState.FAILED, HandlerState.RETRYING))
        return self.problem or "; ".join(f"{h.id}: {h.attempts.error}" for h in troubled) or None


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
    found = _of_progress(snapshot, progress)
    synced = None if snapshot.terminating else SyncStatus.on(snapshot)
    return _with_sync(found, synced, snapshot) if synced else found


def _with_sync(found: ObjectStatus, synced: SyncStatus, snapshot: Snapshot) -> ObjectStatus:
    current = synced.is_about(snapshot)
    handlers = tuple(
        HandlerStatus(
            key,
            HandlerState(attempts.state.value) if current else HandlerState.PENDING,
            Record(seq=synced.seq, digest=synced.digest, attempts=attempts),
            snapshot.seq,
            None if current else "it has not answered for the object as it now stands",
        )
        for key, attempts in synced.handlers.items()
    )
    applies = {
        ObjectState.FAILED: any(handler.state is HandlerState.FAILED for handler in handlers),
        ObjectState.RETRYING: any(h.state is HandlerState.RETRYING for h in handlers) or (current and synced.unapplied),
        ObjectState.BEHIND: not current or synced.awaited,
        ObjectState.CONVERGED: True,
    }
    state = next(state for state in ObjectState if state is found.state or applies.get(state))
    whole = replace(found, state=state, handlers=found.handlers + handlers)
    notes = (*synced.unapplied, *synced.awaited) if current else ()
    return replace(whole, problem="; ".join(filter(None, (whole.error, *notes)))) if notes else whole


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
    return _UNSTAMPED
