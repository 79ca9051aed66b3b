"""Rule 13: what the loop did not write says nothing about what handlers have done."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hookop.core.annotations import read_field_seqs, write_field_seqs
from hookop.core.copying import replace
from hookop.core.declarations import Declared
from hookop.core.progress import Progress, Record, State
from hookop.core.records import align, in_doubt
from hookop.core.snapshot import Snapshot
from hookop.core.sync_status import SyncStatus


@dataclass(frozen=True, slots=True)
class Doubt:
    """Bookkeeping that was rolled back or edited, and the one write that takes it back."""

    writers: Mapping[str, str]
    """By annotation."""
    progress: Progress | None
    """All that can still be said."""
    annotations: Mapping[str, str]
    """The others, each with a new value, as only a change makes the loop their writer."""

    @classmethod
    def of(cls, snapshot: Snapshot, stored: Progress | None, handlers: Sequence[Declared] | None) -> "Doubt | None":
        """None where all is as the loop left it."""
        if not snapshot.foreign:
            return None
        keys, synced = snapshot.keys, SyncStatus.on(snapshot)
        # What came with a copy is of another uid, and counts for nothing anyway.
        copied = {keys.progress: stored is None, keys.sync: synced is None}
        if not (writers := {key: who for key, who in snapshot.foreign.items() if not copied.get(key)}):
            return None
        annotations = {}
        if keys.seq in writers:
            annotations[keys.seq] = str(snapshot.seq + 1)
        if keys.field_seqs in writers:
            counters = {key: seq + 1 for key, seq in read_field_seqs(snapshot.annotations[keys.field_seqs]).items()}
            annotations[keys.field_seqs] = write_field_seqs(counters or {"": 1}) or ""
        if synced:
            annotations[keys.sync] = str(replace(synced, digest="", seq=synced.seq + 1))
        if stored and handlers is not None and not (snapshot.terminating or stored.ignored):
            stored = align(snapshot, stored, handlers)  # it may be from before a handler was added
        return cls(writers, stored and _distrusted(stored, keep_cleanup=keys.progress not in writers), annotations)

    def __str__(self) -> str:
        return f"{', '.join(self.writers)} was rolled back or edited by {', '.join(sorted(set(self.writers.values())))}"


def _distrusted(progress: Progress, *, keep_cleanup: bool) -> Progress:
    return replace(
        progress,
        handlers={key: _owed(record) for key, record in progress.handlers.items()},
        dropped={key: _owed(record) for key, record in progress.dropped.items()},
        deletion=progress.deletion if keep_cleanup else {},
    )


def _owed(record: Record) -> Record:
    if not record.base and record.attempts.state in (State.SUCCEEDED, State.IDLE):
        if record.owes_create or not record.inputs:
            return record
        record = replace(record, owes_create=True)  # another revision may have run since
    return replace(in_doubt(record), echo=None, skipped=None)
