"""The stored format of progress (docs/reference/stored-format.md), and how it is made to fit."""

import base64
import contextlib
import zlib
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any

import orjson
from msgspec import Struct
from msgspec.structs import replace

from hookop.core.annotations import MAX_ANNOTATION_BYTES
from hookop.core.baseline import Baseline
from hookop.core.basis import Basis
from hookop.core.codec import count, optional, present, strings, typed
from hookop.core.documents import MAX_DEPTH, Object, deeper_than
from hookop.core.inputs import Inputs
from hookop.core.progress import Attempts, Progress, Record, State

VERSION = 1

# A quarter of the room for annotations, so the object's users keep most of it.
MAX_BYTES = 64 * 1024 - 1
# Up to here it stays readable in `kubectl get -o yaml`.
_PLAIN_BYTES = 8 * 1024
# More than this is never packed, so more than this is never unpacked.
_MAX_UNPACKED_BYTES = 4 * 1024 * 1024
# A base lies three levels down.
_MAX_DEPTH = MAX_DEPTH + 3

_state = cache(State)  # calling an enum is slow


class UnreadableProgressError(ValueError):
    pass


class NewerProgressError(UnreadableProgressError):
    pass


class NoRoomError(ValueError):
    pass


class Stored(Struct, frozen=True):
    progress: Progress
    writes: int


def dump(progress: Progress, writes: int, room: int = MAX_BYTES) -> str:
    """The fullest form that fits in `room` bytes."""
    room = min(room, MAX_BYTES)
    head: Object = {"v": VERSION, "uid": progress.uid, "writes": writes, **present(finalizers=progress.finalizers)}
    for version in _ever_smaller(progress):
        content = _content(version)
        plain = orjson.dumps(head | content)
        if len(plain) <= min(room, _PLAIN_BYTES):
            return plain.decode()
        if len(plain) <= _MAX_UNPACKED_BYTES:
            packed = base64.b64encode(zlib.compress(orjson.dumps(content))).decode()
            if len(text := orjson.dumps(head | {"packed": packed})) <= room:
                return text.decode()
    raise NoRoomError(f"its annotations leave {max(room, 0)} bytes, too few for the operator's progress")


def load(text: str) -> Stored:
    """Raises UnreadableProgressError for all that is not progress: anyone who may edit the object can write it."""
    return _load(text, _MAX_UNPACKED_BYTES)


def load_own(text: str | None, uid: str) -> Stored | None:
    """The progress of the object with this uid. Another's came with a copy or a restore, and is nothing."""
    stored = None if text is None else load(text)
    return stored if stored and stored.progress.uid == uid else None


def own_writes(text: str | None, uid: str) -> int | None:
    """The `writes` of what `load_own` gives, at a cost that the stamp can afford for any caller.

    A few packed kilobytes can take hundreds of megabytes once parsed, so for a large part its checksum has to do.
    """
    stored = None if text is None else _load(text, MAX_ANNOTATION_BYTES)
    return stored.writes if stored and stored.progress.uid == uid else None


def own_ids(text: str | None, uid: str) -> Collection[str]:
    """The ids that have records, as cheaply as `own_writes`; none where they cannot be read so."""
    with contextlib.suppress(UnreadableProgressError):
        if text and (progress := _load(text, MAX_ANNOTATION_BYTES).progress).uid == uid:
            return {*progress.handlers, *progress.deletion}
    return ()


def _load(text: str, most_parsed: int) -> Stored:
    try:
        if len(text) > MAX_ANNOTATION_BYTES:
            raise ValueError("it is longer than an annotation can be")
        document = content = _parsed(text.encode())
        version = typed(document["v"], int)
        if version > VERSION:
            raise NewerProgressError(f"it has format {version}, and this hookop reads up to {VERSION}")
        if version < 1:
            raise ValueError(f"there is no format {version}")
        if "packed" in document:
            unpacked = _unpack(document["packed"])
            content = _parsed(unpacked) if len(unpacked) <= most_parsed else {}
        return Stored(_progress(typed(document["uid"], str), content), count(document["writes"]))
    except NewerProgressError:
        raise
    except KeyError as error:
        raise UnreadableProgressError(f"it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, zlib.error) as error:
        raise UnreadableProgressError(f"it is damaged ({error})") from None


def _parsed(text: bytes) -> Any:
    document = orjson.loads(text)
    if text.count(b"{") + text.count(b"[") > _MAX_DEPTH and deeper_than([document], _MAX_DEPTH + 1):
        raise ValueError("it is nested too deeply")
    return document


def _ever_smaller(progress: Progress) -> Iterator[Progress]:
    """Each step gives up old values, which only `old` and `diff` miss; the last two give up records."""
    yield progress
    uid, bases = progress.uid, progress.bases
    for size in (16_384, 1024, 128):
        yield replace(progress, bases={key: b.without_values_over(uid, size) for key, b in bases.items()})
    for depth in (2, 1, 0):
        cut = {key: base.without_levels_below(uid, depth) for key, base in bases.items()}
        progress = replace(progress, bases={key: b.without_values_over(uid, 128) for key, b in cut.items()})
        yield progress
    yield (progress := replace(progress, dropped={}))
    bare = _bare(progress.handlers), _bare(progress.deletion), _bare(progress.resumes)
    yield replace(progress, handlers=bare[0], deletion=bare[1], resumes=bare[2])


def _bare(records: Mapping[str, Record]) -> dict[str, Record]:
    return {key: replace(record, subs={}) for key, record in records.items()}


def _content(progress: Progress) -> Object:
    used = [key for book in (progress.handlers, progress.dropped) for record in book.values() for key in record.values]
    return present(
        apiVersion=progress.api_version,
        created=progress.created,
        ignored=progress.ignored,
        rerun=progress.rerun,
        unguarded=progress.unguarded and _dump_skip(progress.unguarded),
        handlers={key: _dump_record(record) for key, record in progress.handlers.items()},
        deletion={key: _dump_record(record) for key, record in progress.deletion.items()},
        resumes={key: _dump_record(record) for key, record in progress.resumes.items()},
        dropped={key: _dump_record(record) for key, record in progress.dropped.items()},
        bases={key: _dump_base(progress.bases.get(key) or Baseline.lost(key)) for key in dict.fromkeys(used)},
    )


def _dump_record(record: Record) -> Object:
    found = {"seq": record.seq, "digest": record.digest, **dump_attempts(record.attempts)}
    if record.path:
        found["field"] = record.path
    if record.base:
        found["base"] = record.base
    if record.owes_create or record.echo or record.tried or record.subs or record.inputs or record.cause:
        found |= present(
            owesCreate=record.owes_create,
            echo=record.echo,
            tried=record.tried,
            subs={key: dump_attempts(attempts) for key, attempts in record.subs.items()},
            inputs=record.inputs and record.inputs.dump(),
            cause=record.cause,
        )
    return found | _dump_skip(record.skipped) if record.skipped else found


def _dump_skip(skip: Basis) -> Object:
    return present(skipped=skip.digest, skippedSeq=skip.seq, skippedStatus=skip.status, skippedOn=skip.outside)


def dump_attempts(attempts: Attempts) -> Object:
    return present(
        state=attempts.state,
        failures=attempts.failures,
        started=attempts.started,
        ended=attempts.ended,
        due=attempts.due,
        error=attempts.error,
    )


def _dump_base(base: Baseline) -> Object:
    return {"value": base.value, **present(hidden=base.hidden)}


def _unpack(packed: str) -> bytes:
    inflater = zlib.decompressobj()
    content = inflater.decompress(base64.b64decode(packed, validate=True), _MAX_UNPACKED_BYTES)
    if not inflater.eof:
        raise ValueError("the packed part is cut short or too large")
    return content


def _progress(uid: str, content: Object) -> Progress:
    bases = {key: _base(base) for key, base in content.get("bases", {}).items()}
    handlers = {key: _record(record) for key, record in content.get("handlers", {}).items()}
    if any(record.base and record.base not in bases for record in handlers.values()):
        raise ValueError("a record names a base that is not there")
    return Progress(
        uid=uid,
        api_version=optional(content.get("apiVersion"), str),
        created=typed(content.get("created", False), bool),
        ignored=typed(content.get("ignored", False), bool),
        rerun=optional(content.get("rerun"), str),
        unguarded=_skip(content["unguarded"]) if "unguarded" in content else None,
        handlers=handlers,
        deletion={key: _record(record) for key, record in content.get("deletion", {}).items()},
        resumes={key: _record(record) for key, record in content.get("resumes", {}).items()},
        dropped={key: _record(record) for key, record in content.get("dropped", {}).items()},
        bases=bases,
    )


def _record(record: Object) -> Record:
    return Record(
        path=strings(record["field"]) if "field" in record else (),
        seq=count(record["seq"]),
        digest=typed(record["digest"], str),
        attempts=load_attempts(record),
        base=optional(record.get("base"), str),
        owes_create="owesCreate" in record and typed(record["owesCreate"], bool),
        echo=optional(record["echo"], str) if "echo" in record else None,
        skipped=_skip(record) if record.get("skipped") is not None else None,
        tried=strings(record["tried"]) if "tried" in record else (),
        subs={key: load_attempts(attempts) for key, attempts in record["subs"].items()} if "subs" in record else {},
        inputs=Inputs.load(record["inputs"]) if "inputs" in record else None,
        cause=optional(record["cause"], str) if "cause" in record else None,
    )


def _skip(record: Object) -> Basis:
    status, outside = optional(record.get("skippedStatus"), str), strings(record.get("skippedOn", []))
    return Basis(typed(record["skipped"], str), count(record.get("skippedSeq", 0)), status, outside)


def load_attempts(attempts: Object) -> Attempts:
    return Attempts(
        state=_state(typed(attempts["state"], str)),
        failures=count(attempts["failures"]) if "failures" in attempts else 0,
        started=_moment(attempts["started"]) if "started" in attempts else None,
        ended=_moment(attempts.get("ended")),
        due=_moment(attempts["due"]) if "due" in attempts else None,
        error=optional(attempts["error"], str) if "error" in attempts else None,
    )


def _base(base: Object) -> Baseline:
    hidden = tuple((strings(path), typed(digest, str)) for path, digest in base.get("hidden", ()))
    if any(len(path) > MAX_DEPTH for path, _ in hidden):
        raise ValueError("a hidden value lies deeper than any object goes")
    return Baseline(base["value"], hidden)


def _moment(value: Any) -> float | None:
    if value is None:
        return None
    if type(value) not in (int, float) or not 0 <= value < 1e11:  # beyond that, no date can show it
        raise ValueError("a time is out of range")
    return float(value)
