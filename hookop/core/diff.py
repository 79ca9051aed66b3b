"""The differences between two values of a scope, in the shape that kopf's handlers know."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from hookop.core.documents import Path


class DiffOperation(StrEnum):
    """What happened to one field. Each equals its name in lower case."""

    ADD = "add"
    CHANGE = "change"
    REMOVE = "remove"

    def __repr__(self) -> str:
        return repr(self.value)


class DiffItem(NamedTuple):
    """One difference: `(operation, field, old, new)`, where `field` is a tuple of keys and None is absence."""

    operation: DiffOperation
    field: Path
    old: Any
    new: Any

    @property
    def op(self) -> DiffOperation:
        """The same as `operation`."""
        return self.operation

    def __repr__(self) -> str:
        return repr(tuple(self))


Diff = tuple[DiffItem, ...]
"""The `diff` argument: the differences between `old` and `new`."""


def diff(old: Any, new: Any) -> Diff:
    """Lists are compared whole, and None counts as absent."""
    return tuple(_differences(old, new, ()))


def _differences(old: Any, new: Any, path: Path) -> Iterator[DiffItem]:
    if old == new:
        return
    if old is None:
        yield DiffItem(DiffOperation.ADD, path, None, new)
    elif new is None:
        yield DiffItem(DiffOperation.REMOVE, path, old, None)
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            yield from _differences(old.get(key), new.get(key), (*path, key))
    else:
        yield DiffItem(DiffOperation.CHANGE, path, old, new)
