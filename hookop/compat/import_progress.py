"""From what kopf stored on an object to hookop's progress."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from hookop.compat.paths import put
from hookop.compat.progress import ProgressRecord
from hookop.core.copying import replace
from hookop.core.declarations import Declared, Reason
from hookop.core.diff import diff
from hookop.core.documents import Object, Path, merged, replaced
from hookop.core.progress import Attempts, Progress, Record, State
from hookop.core.records import IDLE, align
from hookop.core.snapshot import Snapshot

_LAST_STORABLE = 1e10


@dataclass(frozen=True, slots=True)
class Legacy:
    """What kopf left on one object."""

    last_handled: Object | None
    essence: Object
    """What kopf would compare `last_handled` with."""
    record: Callable[[str], ProgressRecord | None]


def converted(snapshot: Snapshot, legacy: Legacy, handlers: Sequence[Declared]) -> Progress | None:
    """None where kopf has done nothing that hookop must know of."""
    if snapshot.terminating:
        return _deletion(snapshot, legacy, handlers)
    if legacy.last_handled is None:
        return _creation(snapshot, legacy, handlers)
    return _life(snapshot, legacy, handlers)


def _creation(snapshot: Snapshot, legacy: Legacy, handlers: Sequence[Declared]) -> Progress | None:
    progress = align(snapshot, None, handlers)
    begun = {key: found for key in progress.handlers if (found := _attempted(legacy, key, Reason.CREATE))}
    if not begun:
        return None
    # kopf does not note which spec a handler saw, so an edit since the creation may have reached none.
    edited = snapshot.body["metadata"].get("generation") != 1
    records = {}
    for key, record in progress.handlers.items():
        if key in begun:
            attempts, subs = begun[key]
            record = replace(record, attempts=attempts, subs=subs, owes_create=attempts.state is not State.SUCCEEDED)
        if edited and record.base and snapshot.view(record.path, key).value is not None:
            record = _owed(record, record.attempts, record.subs)
        records[key] = record
    return replace(progress, handlers=records)


def _life(snapshot: Snapshot, legacy: Legacy, handlers: Sequence[Declared]) -> Progress:
    # Only kopf's differences are undone, so what its essence leaves out (status, ignored fields) looks unchanged.
    undone = {item.field: item.new for item in diff(legacy.essence, legacy.last_handled)}
    earlier = _without_nulls(replaced(snapshot.body, undone), undone)
    before = snapshot.with_body(earlier | {"metadata": {**(earlier.get("metadata") or {}), "uid": snapshot.uid}})
    progress = align(snapshot, Progress(uid=snapshot.uid, created=True), handlers)
    records, bases = {}, dict(progress.bases)
    for key, record in progress.handlers.items():
        record = replace(record, owes_create=False)
        if record.base:
            old, begun = before.view(record.path, key), _attempted(legacy, key, Reason.UPDATE)
            if begun or old.digest != record.digest:
                attempts, subs = begun or (IDLE, {})
                record = replace(_owed(record, attempts, subs), base=old.digest)
                bases[old.digest] = snapshot.base(old)
        records[key] = record
    return replace(progress, handlers=records, bases=bases)


def _without_nulls(document: Object, values: Mapping[Path, Any]) -> Object:
    """`replaced` leaves a null where a value is to be absent."""
    patch: Object = {}
    for path in (path for path, value in values.items() if value is None):
        put(patch, path, None)
    return dict(merged(document, patch))


def _deletion(snapshot: Snapshot, legacy: Legacy, handlers: Sequence[Declared]) -> Progress | None:
    records = {}
    for handler in handlers:
        if Reason.DELETE in handler.reasons and (begun := _attempted(legacy, handler.id, Reason.DELETE)):
            view = snapshot.view(handler.path, handler.id)
            records[handler.id] = Record(
                path=view.path, seq=view.seq, digest=view.digest, attempts=begun[0], subs=begun[1]
            )
    return Progress(uid=snapshot.uid, created=True, deletion=records) if records else None


def _owed(record: Record, attempts: Attempts, subs: Mapping[str, Attempts]) -> Record:
    """What waits goes on waiting. What has finished runs again, as it may have finished on an older spec."""
    waiting = {key: sub for key, sub in subs.items() if sub.unfinished}
    return replace(record, attempts=attempts if attempts.unfinished else Attempts(), subs=waiting)


def _attempted(legacy: Legacy, key: str, reason: Reason) -> tuple[Attempts, dict[str, Attempts]] | None:
    """A handler's attempts in an unfinished cycle of this cause, and those of its sub-handlers."""
    record = legacy.record(key)
    if record is None or record.get("purpose") not in (reason, None):
        return None
    subs = {sub: legacy.record(sub) for sub in record.get("subrefs") or ()}
    return _attempts(record), {sub: _attempts(found) for sub, found in subs.items() if found}


def _attempts(record: ProgressRecord) -> Attempts:
    calls, ended = int(record.get("retries") or 0), _moment(record.get("stopped"))
    if record.get("success"):
        return Attempts(state=State.SUCCEEDED, failures=max(0, calls - 1), ended=ended)
    if not calls and not record.get("failure"):
        return Attempts()
    # Its message is left behind: nobody has taken a Secret's values out of it.
    failed = Attempts(failures=calls, started=_moment(record.get("started")), ended=ended, error="it failed under kopf")
    if record.get("failure"):
        return replace(failed, state=State.FAILED)
    return replace(failed, state=State.RETRYING, due=_moment(record.get("delayed")))


def _moment(text: str | None) -> float | None:
    if not text:
        return None
    moment = datetime.fromisoformat(text)
    return min(max(0.0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()), _LAST_STORABLE)
