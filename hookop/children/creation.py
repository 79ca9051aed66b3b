"""Whether change handlers have yet to give the results that a sync handler goes by."""

from hookop.children.sync import SyncRun
from hookop.core import storage
from hookop.core.input_verdict import waiting_note
from hookop.core.knowledge import Knowledge
from hookop.core.progress import Record
from hookop.core.snapshot import Snapshot
from hookop.core.verdict import status_from
from hookop.handlers.catalog import ResourceHandlers
from hookop.protocol import ReconcileReply


def awaits_results(snapshot: Snapshot, reply: ReconcileReply, *, draining: bool) -> bool:
    """`reply` is the reconciler's, for a kind that has create handlers."""
    try:
        before = _owing(snapshot.progress_text, snapshot.uid)
        after = _owing(reply.annotations.get(snapshot.keys.progress, snapshot.progress_text), snapshot.uid)
    except storage.UnreadableProgressError:
        return True
    if after is None:  # no handler matches, unless they have yet to be heard
        return bool(reply.resync_after_seconds) or draining
    # The results in this very reply may be what a skipped handler's filter waits for.
    just_ran = before is None or before.keys() != after.keys()
    return any(just_ran or not record.skipped for record in after.values())


def held_up(run: SyncRun, handlers: ResourceHandlers, reply: ReconcileReply, *, draining: bool) -> dict[str, str]:
    """Rule 15: the sync handlers that `after=` holds up once the reconciler's reply is stored, each with why."""
    snapshot, waits = run.snapshot, {each.id: ids for each, ids in handlers.sync_waits.items()}
    try:
        stored = storage.load_own(reply.annotations.get(snapshot.keys.progress, snapshot.progress_text), snapshot.uid)
    except storage.UnreadableProgressError:
        stored, draining = None, True
    if stored is None or stored.progress.ignored:  # none of them matches, unless they have yet to be heard
        unheard = reply.resync_after_seconds or draining
        return {key: f"it waits for {' and '.join(ids)}" for key, ids in waits.items() if unheard}
    found = status_from(snapshot, stored.progress, handlers.changing, Knowledge.among(snapshot, (), run.related))
    by_id = {each.id: each for each in reversed(found.handlers)}  # a sync handler, listed last, may share an id
    return {key: note for key, ids in waits.items() if (note := waiting_note(ids, by_id))}


def _owing(text: str | None, uid: str) -> dict[str, Record] | None:
    if (stored := storage.load_own(text, uid)) is None or stored.progress.ignored:
        return None
    return {key: record for key, record in stored.progress.handlers.items() if record.owes_create}
