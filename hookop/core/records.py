"""One record for each declared handler: the stored ones, and what a handler without one starts from."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from hookop.core.annotations import Rerun
from hookop.core.baseline import Baseline
from hookop.core.declarations import Declared, Reason
from hookop.core.essence import field_of
from hookop.core.inputs import NO_INPUTS, Inputs
from hookop.core.progress import UNKNOWN_VALUE, Attempts, Progress, Record, State
from hookop.core.redaction import secret_paths
from hookop.core.snapshot import Snapshot, View

IDLE = Attempts(state=State.IDLE)

# Each release may drop a few ids, and progress has to stay small.
_MAX_DROPPED = 32


def align(snapshot: Snapshot, stored: Progress | None, handlers: Sequence[Declared]) -> Progress:
    """Progress with a record for exactly the declared create and update handlers (rule 11)."""
    progress = stored or Progress(uid=snapshot.uid)
    declared = [h for h in handlers if h.has_record]
    paths = {handler.id: handler.path for handler in declared}
    leaving = {key: record for key, record in progress.handlers.items() if paths.get(key) != record.path}
    records = {}
    for handler in declared:
        record = progress.handlers.get(handler.id)
        if record is None or handler.id in leaving:
            records[handler.id] = _newcomer(snapshot, progress, handler, leaving)
        else:
            records[handler.id] = redeclared(handler, record)
    dropped = progress.dropped
    if leaving or not dropped.keys().isdisjoint(paths):
        dropped = {**dropped, **{key: _remains(record) for key, record in leaving.items()}}
        kept = [(key, each) for key, each in dropped.items() if key not in paths and (each.base or each.owes_create)]
        dropped = dict(kept[-_MAX_DROPPED:])
    resumes = progress.resumes and {h.id: progress.resumes[h.id] for h in handlers if h.id in progress.resumes}
    bases = _bases(snapshot, progress.bases, {**dropped, **records})
    return replace(progress, handlers=records, dropped=dropped, resumes=resumes, bases=bases, ignored=False)


def triggered(progress: Progress, rerun: Rerun) -> Progress:
    """Progress in which the handlers that a new rerun token asks for are unfinished."""

    def asked(key: str, record: Record) -> bool:
        return key in rerun.ids or (rerun.wants_default_set and (record.troubled or record.base is not None))

    handlers = {
        key: replace(in_doubt(record), owes_create=record.owes_create or not record.base)
        for key, record in progress.handlers.items()
        if asked(key, record)
    }
    deletion = {
        key: replace(record, attempts=Attempts(), subs=succeeded_subs(record))
        for key, record in progress.deletion.items()
        if asked(key, record) and record.attempts.state is not State.SUCCEEDED
    }
    resumes = {key: replace(each, attempts=Attempts()) for key, each in progress.resumes.items() if asked(key, each)}
    return replace(
        progress,
        rerun=rerun.token,
        handlers={**progress.handlers, **handlers},
        deletion={**progress.deletion, **deletion},
        resumes={**progress.resumes, **resumes},
    )


def in_doubt(record: Record) -> Record:
    """The record of a handler that is due whatever its scope holds, as nobody knows what was applied last."""
    owed = replace(record, attempts=Attempts(), subs={}, cause=None)
    return owed.having_tried(UNKNOWN_VALUE) if record.base else owed


def attempting(record: Record | None, view: View) -> Record:
    """The record of a handler that is about to run on `view`."""
    if record is None:
        return Record(path=view.path, seq=view.seq, digest=view.digest)
    attempts, subs, cause = record.attempts, record.subs, record.cause
    if record.has_news(view) or not attempts.unfinished:
        attempts, subs, cause = Attempts(), _steps_for_a_new_start(record), None
    elif record.base and record.moved(view):
        subs = {key: sub if sub.unfinished else Attempts() for key, sub in subs.items()}
    seq, digest = view.seq, view.digest
    return replace(record, seq=seq, digest=digest, attempts=attempts, subs=subs, echo=None, skipped=None, cause=cause)


def counted(record: Record, view: View, inputs: Inputs) -> Inputs | None:
    """Those of the inputs that can make it due. What has run once and for all heeds only a new revision."""
    if record.attempts.state is State.IDLE and record.base and field_of(view.path) and view.value is None:
        return inputs if record.owes_create or record.has_news(view) else None  # nothing is set for it to act on
    if record.base or record.owes_create:
        return inputs
    return None if inputs.revision is None else Inputs(revision=inputs.revision)


def input_news(record: Record, inputs: Inputs | None, *, created: bool) -> str | None:
    """Rule 14: which of the `counted` inputs makes it due. A handler that has not run starts from the first it sees."""
    idle = record.attempts.state is State.IDLE
    if inputs is None or (idle and (record.owes_create or not (created or record.inputs))):
        return None
    return (record.inputs or NO_INPUTS).change_to(inputs, has_run=not idle)


def refreshed(record: Record, inputs: Inputs, cause: str | None) -> Record:
    """The record of a handler that is due for its inputs. From here on the rules treat it like any unfinished one."""
    revised = inputs.revision not in (None, (record.inputs or NO_INPUTS).revision)
    subs = {} if revised and not record.base else _steps_for_a_new_start(record)
    return replace(record, attempts=Attempts(), subs=subs, inputs=inputs, cause=cause)


def _steps_for_a_new_start(record: Record) -> dict[str, Attempts]:
    """What follows updates starts over, but steps that may have acted stay listed. What runs once keeps its steps."""
    if not record.base:
        return succeeded_subs(record)
    return {} if record.attempts.state is State.SUCCEEDED else dict.fromkeys(record.subs, Attempts())


def succeeded_subs(record: Record) -> dict[str, Attempts]:
    return {key: sub for key, sub in record.subs.items() if sub.state is State.SUCCEEDED}


def _newcomer(snapshot: Snapshot, progress: Progress, handler: Declared, leaving: Mapping[str, Record]) -> Record:
    """The record of an id that has none. It may be a new name for one that is `leaving`, and owes what that did."""
    view, earlier = snapshot.view(handler.path, handler.id), progress.dropped.get(handler.id)
    if earlier and earlier.path == handler.path:
        record = redeclared(handler, earlier)
        if handler.depends and handler.depends.every:  # repeats follow a success, and none is on record
            record = replace(record, attempts=Attempts())
    else:
        record = _first_record(handler, view, progress.created)
    if Reason.CREATE in handler.reasons and any(other.owes_create for other in leaving.values()):
        record = replace(record, owes_create=record.owes_create or not record.base)
    if not record.base:
        return record

    def owes(key: str, other: Record) -> bool:
        now = snapshot.view(other.path, key)
        if key in leaving:
            return other.behind(now) or other.troubled or other.owes_create
        return other.path == handler.path and other.has_news(now) and not other.skipped  # an edit that none has handled

    owing = [other for key, other in progress.handlers.items() if other.base and owes(key, other)]
    alike = [other for other in owing if other.path == handler.path]
    if alike and not record.behind(view):
        record = replace(record, base=alike[0].base)
    for key in (key for other in alike for key in other.tried):
        record = record.having_tried(key)
    return replace(record, attempts=Attempts()) if owing else record


def _first_record(handler: Declared, view: View, created: bool) -> Record:
    follows = Reason.UPDATE in handler.reasons
    if handler.creates_only_when_set:
        # A counter without a value: the field was set, and a lost attempt may have acted on it.
        owes_create = (handler.catches_up or not created) and (view.value is not None or view.seq > 0)
    else:
        owes_create = Reason.CREATE in handler.reasons and (follows or handler.catches_up or not created)
    base = view.digest if follows else None
    return Record(path=view.path, seq=view.seq, digest=view.digest, attempts=IDLE, base=base, owes_create=owes_create)


def _remains(record: Record) -> Record:
    """As much of a dropped handler's record as says whether it has work left."""
    owed = record.attempts.unfinished or record.troubled
    attempts = Attempts() if owed or record.inputs else IDLE  # nobody follows its inputs meanwhile
    return replace(record, attempts=attempts, subs={}, echo=None, skipped=None, inputs=None, cause=None)


def _bases(snapshot: Snapshot, stored: Mapping[str, Baseline], records: Mapping[str, Record]) -> dict[str, Baseline]:
    bases = dict(stored)
    for handler_id, record in records.items():
        for key in record.values:
            if key not in bases:
                view = snapshot.view(record.path, handler_id)
                bases[key] = snapshot.base(view) if key == view.digest else Baseline.lost(key)
            elif snapshot.redact:  # the path may have been declared secret since
                secret = secret_paths(bases[key].value, record.path, snapshot.redact)
                bases[key] = bases[key].hiding(snapshot.uid, secret)
    return bases


def redeclared(handler: Declared, record: Record) -> Record:
    """The record of a handler that may have gained or lost a decorator since."""
    if record.owes_create and Reason.CREATE not in handler.reasons:
        record = replace(record, owes_create=False)
    if Reason.UPDATE in handler.reasons:
        return record if record.base else replace(record, base=record.digest)
    if record.base:
        return replace(record, base=None, tried=(), attempts=record.attempts if record.owes_create else IDLE)
    if handler.catches_up and record.attempts.state is State.IDLE:  # it was added after the object's creation
        return replace(record, owes_create=True)
    return record
