"""Whether create handlers have yet to give their results, without which a sync handler may return too little."""

from hookop.core import storage
from hookop.core.progress import Record
from hookop.core.snapshot import Snapshot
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


def _owing(text: str | None, uid: str) -> dict[str, Record] | None:
    if (stored := storage.load_own(text, uid)) is None or stored.progress.ignored:
        return None
    return {key: record for key, record in stored.progress.handlers.items() if record.owes_create}
