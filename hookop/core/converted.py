"""The annotation in which a conversion keeps what the new version cannot hold (docs/reference/stored-format.md)."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import orjson

from hookop.core.annotations import DOMAIN
from hookop.core.baseline import digest
from hookop.core.codec import optional, present, typed
from hookop.core.documents import Object, encode, encode_within_limit

# It belongs to the kind, so it has no operator's name in it.
KEY = f"{DOMAIN}/conversion"
_VERSION = 1


class UnconvertedError(ValueError):
    """The object's spec is only a placeholder."""


@dataclass(frozen=True, slots=True)
class Original:
    spec: Object | None
    """None where there was no room for it."""
    shown: str
    """The digest of the spec that it was converted to."""
    error: str | None = None
    """Why that is only a placeholder."""

    def stands_for(self, spec: object) -> bool:
        return self.shown == shown(spec)


@dataclass(frozen=True, slots=True)
class Originals:
    by_version: Mapping[str, Original] = field(default_factory=dict)

    @classmethod
    def on(cls, body: Mapping[str, object]) -> "Originals":
        """Anyone can write it, so nonsense reads as none."""
        try:
            found = orjson.loads(body["metadata"]["annotations"][KEY])  # type: ignore[index]
            encode_within_limit(found)
            entries = found["originals"].items() if found["v"] == _VERSION else ()
            return cls({version: _original(each) for version, each in entries})
        except (ValueError, TypeError, LookupError, AttributeError):
            return cls()

    def behind_placeholder(self, version: str) -> tuple[str, Original] | None:
        """With its own version. No edit ends a placeholder: a new default or a `kubectl scale` would pass for one."""
        failed = ((key, each) for key, each in self.by_version.items() if each.error)
        return next(((key, each) for key, each in failed if key != version or each.spec is None), None)

    def __str__(self) -> str:
        entries = {v: {"spec": e.spec, "shown": e.shown, **present(error=e.error)} for v, e in self.by_version.items()}
        return encode({"v": _VERSION, "originals": entries}).decode()


def shown(spec: object) -> str:
    return digest("", spec or {})


def why_unconverted(body: Object) -> str | None:
    """None unless its spec is a placeholder."""
    if KEY not in (body["metadata"].get("annotations") or ()):
        return None
    if not (found := Originals.on(body).behind_placeholder(str(body.get("apiVersion")).rpartition("/")[2])):
        return None
    remedy = f"Correct it at {found[0]}, or give it a whole spec and remove the annotation {KEY}"
    return f"its spec cannot be converted from {found[0]}: {str(found[1].error).removesuffix('.')}. {remedy}"


def _original(found: Object) -> Original:
    return Original(optional(found["spec"], dict), typed(found["shown"], str), optional(found.get("error"), str))
