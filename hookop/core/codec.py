"""Small parts of the stored formats. Readers raise TypeError or ValueError for what no writer can have left."""

from typing import Any, TypeVar

from hookop.core.documents import Object

# Leaves room to count on within the 64 bits that JSON codecs agree about.
_MAX_COUNT = 2**62

_T = TypeVar("_T")


def present(**fields: Any) -> Object:
    """The fields that are not empty."""
    return {key: value for key, value in fields.items() if value}


def typed(value: Any, kind: type[_T]) -> _T:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def optional(value: Any, kind: type[_T]) -> _T | None:
    """Like `typed`, but it may be None."""
    return None if value is None else typed(value, kind)


def strings(listed: Any) -> tuple[str, ...]:
    return tuple(typed(each, str) for each in typed(listed, list))


def count(value: Any) -> int:
    """A count that can go on."""
    number = typed(value, int)
    if not 0 <= number < _MAX_COUNT:
        raise ValueError("a count is out of range")
    return number
