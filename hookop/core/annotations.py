"""The annotations of one operator: their keys, and the text of the counters and of the rerun trigger."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import orjson

DOMAIN = "hookop.dev"
DEFAULT_NAME = "default"
# On the dry-run object with which an operator checks that its webhook answers.
PROBE_LABEL = f"{DOMAIN}/probe"

# The API server's limit on the keys and values of one object's annotations together.
MAX_ANNOTATION_BYTES = 262_144

# A DNS label, short enough that the names derived from it are labels too.
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?")
# Leaves room to count on within the 64 bits that JSON codecs agree about.
_MAX_DIGITS = 18
# Progress remembers the token, and must stay small whatever someone annotates.
_MAX_TOKEN = 128
_DEFAULT_SET = "*"


@dataclass(frozen=True, slots=True)
class Keys:
    seq: str
    field_seqs: str
    progress: str
    rerun: str
    sync: str
    writer: str
    paused: str
    running: str
    finalizer: str

    @property
    def annotations(self) -> tuple[str, ...]:
        return *self.state, self.rerun, self.writer, self.running

    @property
    def state(self) -> tuple[str, ...]:
        """Those that say what has been handled."""
        return self.seq, self.field_seqs, self.progress, self.sync


@dataclass(frozen=True, slots=True)
class Identity:
    """What tells one operator's state from another's on a shared object."""

    name: str = DEFAULT_NAME
    custom_finalizer: str | None = None
    _usual: Keys = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ValueError(
                f"{self.name!r} cannot name an operator: use up to 40 lower-case letters, digits and dashes"
            )
        object.__setattr__(self, "_usual", _keys(self, ""))

    @property
    def prefix(self) -> str:
        return DOMAIN if self.name == DEFAULT_NAME else f"{self.name}.{DOMAIN}"

    @property
    def manager(self) -> str:
        """The field manager of bookkeeping writes, which skip the stamp."""
        return f"hookop-{self.name}"

    @property
    def default_finalizer(self) -> str:
        return f"{self.prefix}/finalizer"

    def keys(self, body: Mapping[str, Any]) -> Keys:
        # Kubernetes copies a Deployment's annotations to its ReplicaSets, over whatever is there.
        copied_onto = body.get("kind") == "ReplicaSet" and body.get("apiVersion") == "apps/v1"
        return _keys(self, "replicaset-") if copied_onto else self._usual


@cache
def _keys(identity: Identity, infix: str) -> Keys:
    stem = f"{identity.prefix}/{infix}"
    finalizer = identity.custom_finalizer or identity.default_finalizer
    names = ("seq", "field-seqs", "progress", "rerun", "sync", "writer", "paused", "running")
    return Keys(**{name.replace("-", "_"): stem + name for name in names}, finalizer=finalizer)


def is_hookop_key(key: str) -> bool:
    prefix, slash, _ = key.partition("/")
    return bool(slash) and (prefix == DOMAIN or prefix.endswith(f".{DOMAIN}"))


def annotation_bytes(annotations: Mapping[str, str]) -> int:
    return sum(len(key.encode()) + len(value.encode()) for key, value in annotations.items())


def read_seq(text: str | None) -> int:
    """Anyone can write a counter, so nonsense reads as zero."""
    return int(text) if text and text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS else 0


def read_field_seqs(text: str | None) -> dict[str, int]:
    try:
        counters = orjson.loads(text) if text and len(text) <= MAX_ANNOTATION_BYTES else {}
    except orjson.JSONDecodeError:
        return {}
    if not isinstance(counters, dict):
        return {}
    return {key: n for key, n in counters.items() if type(n) is int and 0 <= n < 10**_MAX_DIGITS}


def write_field_seqs(counters: Mapping[str, int]) -> str | None:
    return orjson.dumps(counters, option=orjson.OPT_SORT_KEYS).decode() if counters else None


@dataclass(frozen=True, slots=True)
class Rerun:
    """The rerun annotation: `token[:id,...]`."""

    token: str
    ids: frozenset[str] = frozenset()
    """Empty for the default: the update handlers, and any that has failed."""

    @classmethod
    def parse(cls, text: str | None) -> "Rerun | None":
        if not text:
            return None
        token, _, ids = text.partition(":")
        return cls(token.strip()[-_MAX_TOKEN:] or "-", frozenset(filter(None, map(str.strip, ids.split(",")))))

    @classmethod
    def after(cls, unseen: "Rerun | None", token: str, ids: Iterable[str]) -> "Rerun":
        """A new trigger that also asks for what an earlier one, not yet seen by the operator, did."""
        wanted = frozenset(ids) or frozenset({_DEFAULT_SET})
        if unseen:
            wanted |= unseen.ids or {_DEFAULT_SET}
        return cls(token, frozenset() if wanted == {_DEFAULT_SET} else wanted)

    @property
    def wants_default_set(self) -> bool:
        return not self.ids or _DEFAULT_SET in self.ids

    def __str__(self) -> str:
        return f"{self.token}:{','.join(sorted(self.ids))}" if self.ids else self.token
