"""Carrying progress over, when handlers have moved to another version of their kind."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from hookop.core.baseline import Baseline, digest, has_unknown
from hookop.core.basis import Basis
from hookop.core.converted import why_unconverted
from hookop.core.documents import Object, Path, replaced
from hookop.core.essence import field_of
from hookop.core.managers import version_written
from hookop.core.progress import UNKNOWN_VALUE, Progress, Record
from hookop.core.snapshot import Snapshot
from hookop.models.conversion import ConversionError, Converter


def carried_over(progress: Progress, snapshot: Snapshot, converter: Converter) -> Progress | None:
    """The progress in terms of the snapshot's version, or None where it is so already."""
    earlier = progress.api_version or version_written(snapshot.body, snapshot.identity, [snapshot.keys.progress]) or ""
    source, target = (each.rpartition("/")[2] for each in (earlier, snapshot.body["apiVersion"]))
    if source == target or source not in converter.definition.models:
        return None

    def convert(body: Object) -> Snapshot | None:
        try:
            spec = converter.spec(body.get("spec") or {}, source, target)
        except ConversionError:
            return None
        return snapshot.with_body(body | {"apiVersion": snapshot.body["apiVersion"], "spec": spec})

    before = converter.object(snapshot.body, source)
    if why_unconverted(before):  # so it cannot be what was handled at that version
        before = before | {"spec": {"unknown": snapshot.uid}}
    return _Move(progress, snapshot.with_body(before), convert).result()


class _Move:
    """What a handler has seen is converted, and never the object as it stands: that may hold more, which is news."""

    def __init__(self, progress: Progress, before: Snapshot, convert: Callable[[Object], Snapshot | None]) -> None:
        self._progress, self._before, self._convert = progress, before, convert
        self._after = convert(before.body)
        self._bases = dict(progress.bases)

    def result(self) -> Progress:
        progress = self._progress
        return replace(
            progress,
            handlers=self._records(progress.handlers),
            deletion=self._records(progress.deletion),
            resumes=self._records(progress.resumes),
            dropped=self._records(progress.dropped),
            unguarded=self._basis(progress.unguarded),
            bases=self._bases,
        )

    def _records(self, records: Mapping[str, Record]) -> dict[str, Record]:
        return {key: self._record(record) for key, record in records.items()}

    def _record(self, record: Record) -> Record:
        inputs, path = record.inputs, record.path
        inputs = inputs and replace(inputs, picked_for=self._basis(inputs.picked_for))
        record = replace(record, skipped=self._basis(record.skipped), inputs=inputs)
        if field_of(path)[:1] not in ((), ("spec",)):
            return record
        return replace(
            record,
            digest=self._current(record.digest, path),
            echo=record.echo and self._current(record.echo, path),
            base=record.base and self._base(record.base, path),
            tried=tuple(dict.fromkeys(key if key == UNKNOWN_VALUE else self._base(key, path) for key in record.tried)),
        )

    def _basis(self, basis: Basis | None) -> Basis | None:
        return basis and replace(basis, digest=self._current(basis.digest, ()))

    def _current(self, key: str, path: Path) -> str:
        """The digest of an older value must match none, though the new version may spell another value the same."""
        return self._after.view(path).digest if self._after and key == self._before.view(path).digest else _lost(key)

    def _base(self, key: str, path: Path) -> str:
        view, after = self._before.view(path), self._after
        if key != view.digest:
            value = self._progress.bases.get(key, Baseline.lost(key)).restore(self._before.uid, view.value)
            after = None if has_unknown(value) else self._convert(self._holding(value, path))
        if after is None:
            return _lost(key)  # which is stored as a base of which nothing is known
        self._bases[after.view(path).digest] = after.base(after.view(path))
        return after.view(path).digest

    def _holding(self, value: Any, path: Path) -> Object:
        """The object with this value in a scope."""
        body = self._before.body
        if field_of(path):
            with_field: Object = replaced(body, {path: value})
            return with_field
        whole = value if isinstance(value, dict) else {}
        marks = whole["metadata"] if isinstance(whole.get("metadata"), dict) else {}
        return whole | {"kind": body["kind"], "metadata": marks | {"uid": self._before.uid}}


def _lost(key: str) -> str:
    return digest("", ["at an earlier version", key])
