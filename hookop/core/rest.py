"""The commonest progress, in which nothing is owed. It needs no `align`, and only an edit can make a handler due."""

from collections.abc import Sequence

from hookop.core.annotations import Rerun
from hookop.core.declarations import Declared
from hookop.core.progress import Progress, State
from hookop.core.records import redeclared
from hookop.core.snapshot import Snapshot

_DONE = (State.SUCCEEDED, State.IDLE)


def owes_nothing(snapshot: Snapshot, progress: Progress, handlers: Sequence[Declared]) -> bool:
    """Whether it has a finished record for just these handlers, none has inputs, and no trigger is new."""
    if not progress.created or progress.ignored or progress.resumes or progress.unguarded:
        return False
    if (rerun := Rerun.parse(snapshot.annotations.get(snapshot.keys.rerun))) and rerun.token != progress.rerun:
        return False
    recorded = iter(progress.handlers.items())
    for handler in handlers:
        if handler.depends:
            return False
        if not handler.has_record:
            continue
        key, record = next(recorded, (None, None))
        if record is None or key != handler.id or record.path != handler.path or key in progress.dropped:
            return False
        if record.attempts.state not in _DONE or record.owes_create or record.skipped or record.inputs or record.tried:
            return False
        if redeclared(handler, record) is not record:
            return False
    return next(recorded, None) is None


def is_edited(snapshot: Snapshot, progress: Progress) -> bool:
    """Whether progress that `owes_nothing` is behind all the same (rule 1)."""
    return any(each.base and each.has_news(snapshot.view(each.path, key)) for key, each in progress.handlers.items())
