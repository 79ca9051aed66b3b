"""`kopf.Reason`, which has three members that no handler is ever given."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from hookop.core import declarations


class _Unused(StrEnum):
    NOOP = "noop"
    FREE = "free"
    GONE = "gone"


_MEMBERS: dict[str, StrEnum] = {each.name: each for each in (*declarations.Reason, *_Unused)}


class _LikeAnEnum(type):
    """An enum cannot be extended, and `reason is kopf.Reason.CREATE` must hold for hookop's own member."""

    def __iter__(cls) -> Iterator[StrEnum]:
        return iter(_MEMBERS.values())

    def __getitem__(cls, name: str) -> StrEnum:
        return _MEMBERS[name]

    def __call__(cls, value: str) -> StrEnum:
        return _Unused(value) if value in list(_Unused) else declarations.Reason(value)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, declarations.Reason | _Unused)


Reason: Any = _LikeAnEnum("Reason", (), {**_MEMBERS, "__members__": _MEMBERS})
