"""A handler's baseline: its scope at its last success, with secret and bulky values kept only as digests."""

import hashlib
from collections.abc import Iterable
from enum import Enum
from typing import Any, Final

from msgspec import Struct

from hookop.core.documents import Path, encode, leaves, lookup, replaced


class Unknown(Enum):
    """Stands in `old` for a value that has changed and was stored only as a digest."""

    UNKNOWN = "UNKNOWN"

    def __repr__(self) -> str:
        return "hookop.UNKNOWN"

    __str__ = __repr__


UNKNOWN: Final = Unknown.UNKNOWN
"""In `old` and `diff`: a value that has changed, and was too secret or too large to be kept."""


def digest(uid: str, value: Any) -> str:
    """96 bits, salted with the uid so that equal secrets in two objects do not look equal."""
    return hashlib.sha256(uid.encode() + b"\0" + encode(value)).hexdigest()[:24]


class Baseline(Struct, frozen=True):
    value: Any
    hidden: tuple[tuple[Path, str], ...] = ()
    """The path and digest of each value that was taken out."""

    @classmethod
    def lost(cls, known_digest: str) -> "Baseline":
        """One of which no more is known than its digest."""
        return cls(None, (((), known_digest),))

    def restore(self, uid: str, current: Any) -> Any:
        """The old value. A hidden part is known again where the current one has the same digest."""
        if not self.hidden:
            return self.value
        found = {path: lookup(current, path) for path, _ in self.hidden}
        known = {
            path: found[path] if digest(uid, found[path]) == was else _unknown_like(found[path])
            for path, was in self.hidden
        }
        return replaced(self.value, known)

    def hiding(self, uid: str, paths: Iterable[Path]) -> "Baseline":
        wanted = dict.fromkeys(paths)
        if not wanted:
            return self
        # Digests inside a newly hidden value go with it. It then matches nothing, which reads as unknown.
        hidden = {path: digest(uid, lookup(self.value, path)) for path in wanted} | dict(self.hidden)
        outermost = {
            path: known for path, known in hidden.items() if not any(path[:n] in hidden for n in range(len(path)))
        }
        return Baseline(replaced(self.value, dict.fromkeys(outermost)), tuple(outermost.items()))

    def without_values_over(self, uid: str, size: int) -> "Baseline":
        return self.hiding(uid, [path for path, value in leaves(self.value) if len(encode(value)) > size])

    def without_levels_below(self, uid: str, depth: int) -> "Baseline":
        paths = {path[:depth]: None for path, _ in leaves(self.value) if len(path) > depth}
        return self.hiding(uid, paths)


def has_unknown(value: Any) -> bool:
    return any(leaf is UNKNOWN for _, leaf in leaves(value))


def _unknown_like(current: Any) -> Any:
    """With the keys of the current value, so that `old["spec"]["size"]` works wherever `new["spec"]["size"]` does."""
    if isinstance(current, dict) and current:
        return {key: _unknown_like(value) for key, value in current.items()}
    return UNKNOWN
