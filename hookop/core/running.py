"""The running annotation: the leader's note of an object's slow handlers, for readers that cannot ask it.

It decides nothing, and it outlasts a crash until the next leader comes to the object.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import orjson

from hookop.core.codec import optional, present, typed
from hookop.core.documents import encode
from hookop.core.progress import shortened

_VERSION = 1
# Sub-handlers may run side by side, in any number.
_MAX_CALLS = 5


@dataclass(frozen=True, slots=True)
class Noted:
    """One call."""

    handler: str
    on: str
    since: float
    at: str | None = None
    """The line that it was at when this was written."""


def dump(uid: str, calls: Sequence[Noted]) -> str:
    listed = [
        present(handler=shortened(c.handler), on=c.on, since=round(c.since, 3), at=c.at and shortened(c.at))
        for c in calls[:_MAX_CALLS]
    ]
    return encode({"v": _VERSION, "uid": uid, "calls": listed}).decode()


def load(text: str | None, uid: str) -> list[Noted]:
    """Anyone can write it, so nonsense reads as none."""
    try:
        found = orjson.loads(text) if text else None
        if not found or (found["v"], found["uid"]) != (_VERSION, uid):
            return []
        return [
            Noted(typed(c["handler"], str), typed(c["on"], str), _moment(c["since"]), optional(c.get("at"), str))
            for c in found["calls"][:_MAX_CALLS]
        ]
    except (ValueError, TypeError, LookupError, AttributeError):
        return []


def _moment(value: object) -> float:
    if not (isinstance(value, int | float) and 0 < value < 1e11):
        raise ValueError("a time is out of range")
    return value
