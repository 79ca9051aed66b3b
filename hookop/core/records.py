"""One record for each declared handler: the stored ones, and what a handler without one starts from."""

from collections.abc import Sequence
from dataclasses import replace

from hookop.core.annotations import Rerun
from hookop.core.baseline import Baseline
from hookop.core.declarations import Declared, Reason
from hookop.core.progress import Attempts, Progress, Record, State
from hookop.core.redaction import secret_paths
from hookop.core.snapshot import Snapshot, View

IDLE = Attempts(state=State.IDLE)


def align(snapshot: Snapshot, stored: Progress | None, handlers: Sequence[Declared]) -> Progress:
    """Progress with a record for exactly the declared create and update handlers."""
    progress = stored or Progress(uid=snapshot.uid)
    declared = [h for h in handlers if Reason.CREATE in h.reasons or Reason.UPDATE in h.reasons]
    paths = {handler.id: handler.path for handler in declared}
    # A rename must not lose the change that the old name still owed.
    orphans = [
        record
        for key, record in progress.handlers.items()
        if paths.get(key) != record.path and record.base and record.behind(snapshot.view(record.path, key))
    ]
    records, bases = {}, dict(progress.bases)
    for handler in declared:
        view, record = snapshot.view(handler.path, handler.id), progress.handlers.get(handler.id)
        if record is None or record.path != handler.path:
            record = _first_record(handler, view, progress.created, orphans)
        else:
            record = _redeclared(handler, record)
        records[handler.id] = record
        if record.base and record.base not in bases:
            unknown = Baseline(None, (((), record.base),))
            bases[record.base] = snapshot.base(view) if record.base == view.digest else unknown
        elif record.base and snapshot.redact:  # the path may have been declared secret since
            base = bases[record.base]
            bases[record.base] = base.hiding(snapshot.uid, secret_paths(base.value, view.path, snapshot.redact))
    return replace(progress, handlers=records, bases=bases, ignored=False)


def triggered(progress: Progress, rerun: Rerun) -> Progress:
    """Progress in which the handlers that a new rerun token asks for are unfinished."""

    def asked(key: str, record: Record) -> bool:
        troubled = record.attempts.state in (State.FAILED, State.RETRYING)
        return key in rerun.ids or (rerun.wants_default_set and (troubled or record.base is not None))

    handlers = {
        key: replace(record, attempts=Attempts(), subs={}, owes_create=record.owes_create or not record.base)
        for key, record in progress.handlers.items()
        if asked(key, record)
    }
    deletion = {
        key: replace(record, attempts=Attempts(), subs=succeeded_subs(record))
        for key, record in progress.deletion.items()
        if asked(key, record) and record.attempts.state is not State.SUCCEEDED
    }
    return replace(
        progress,
        rerun=rerun.token,
        handlers={**progress.handlers, **handlers},
        deletion={**progress.deletion, **deletion},
    )


def attempting(record: Record | None, view: View) -> Record:
    """The record of a handler that is about to run on `view`."""
    if record is None:
        return Record(path=view.path, seq=view.seq, digest=view.digest)
    attempts, subs = record.attempts, record.subs
    if record.has_news(view) or not attempts.unfinished:
        # What follows updates starts over. What runs once keeps the steps that it has done.
        attempts, subs = Attempts(), {} if record.base else succeeded_subs(record)
    elif record.base and record.moved(view):
        subs = {key: sub for key, sub in subs.items() if sub.unfinished}
    return replace(record, seq=view.seq, digest=view.digest, attempts=attempts, subs=subs, echo=None, skipped=None)


def succeeded_subs(record: Record) -> dict[str, Attempts]:
    return {key: sub for key, sub in record.subs.items() if sub.state is State.SUCCEEDED}


def _first_record(handler: Declared, view: View, created: bool, orphans: Sequence[Record]) -> Record:
    follows = Reason.UPDATE in handler.reasons
    if handler.creates_only_when_set:
        # A counter without a value: the field was set, and a lost attempt may have acted on it.
        owes_create = not created and (view.value is not None or view.seq > 0)
    else:
        owes_create = Reason.CREATE in handler.reasons and (follows or not created)
    base, attempts = view.digest if follows else None, IDLE
    if follows and orphans:
        base = next((orphan.base for orphan in orphans if orphan.path == view.path), base)
        attempts = Attempts()
    return Record(
        path=view.path,
        seq=view.seq,
        digest=view.digest,
        attempts=attempts,
        base=base,
        owes_create=owes_create,
    )


def _redeclared(handler: Declared, record: Record) -> Record:
    """The record of a handler that may have gained or lost a decorator since."""
    if record.owes_create and Reason.CREATE not in handler.reasons:
        record = replace(record, owes_create=False)
    if Reason.UPDATE in handler.reasons:
        return record if record.base else replace(record, base=record.digest)
    if record.base:
        return replace(record, base=None, attempts=record.attempts if record.owes_create else IDLE)
    return record
