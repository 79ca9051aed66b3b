"""Changing documents by path, as kopf's storages do."""

from collections.abc import Mapping, Sequence
from typing import Any

from hookop.core.documents import Object, Path
from hookop.core.essence import parse_field

FieldSpec = str | Sequence[str] | None


def named(field: FieldSpec, name: str) -> Path:
    """The path of a field such as `status.{name}.progress`."""
    return parse_field(field.format(name=name) if isinstance(field, str) else field)


def put(document: Object, path: Path, value: Any) -> None:
    for key in path[:-1]:
        document = document.setdefault(key, {})
    document[path[-1]] = value


def put_annotations(patch: Object, annotations: Mapping[str, str | None]) -> None:
    for key, value in annotations.items():
        put(patch, ("metadata", "annotations", key), value)


def without(document: Any, path: Path) -> Any:
    """A copy that lacks the value at `path`, and the mappings that held nothing else."""
    if not isinstance(document, dict) or not path or path[0] not in document:
        return document
    before = document[path[0]]
    after = without(before, path[1:])
    if len(path) == 1 or (after == {} != before):
        return {key: value for key, value in document.items() if key != path[0]}
    return document | {path[0]: after}


class FieldOfStorage:
    """A storage's attribute that holds a path, and may be set to a field in any spelling."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = f"_{name}"

    def __get__(self, storage: object, owner: type) -> Path:
        return self if storage is None else getattr(storage, self._name)  # type: ignore[return-value]

    def __set__(self, storage: object, field: FieldSpec) -> None:
        setattr(storage, self._name, parse_field(field))
