"""The part of the verdict that is about sync handlers and children."""

from dataclasses import replace

from hookop.core.progress import Record
from hookop.core.snapshot import Snapshot
from hookop.core.status import HandlerState, HandlerStatus, ObjectState, ObjectStatus
from hookop.core.sync_status import SyncStatus


def with_sync(found: ObjectStatus, synced: SyncStatus, snapshot: Snapshot) -> ObjectStatus:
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
