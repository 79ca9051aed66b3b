"""The names under which one operator keeps its state on objects."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

DOMAIN = "hookop.dev"
DEFAULT_NAME = "default"
# On the dry-run object with which an operator checks that its webhook answers.
PROBE_LABEL = f"{DOMAIN}/probe"

# The API server's limit on the keys and values of one object's annotations together.
MAX_ANNOTATION_BYTES = 262_144

# A DNS label, short enough that the names derived from it are labels too.
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?")


@dataclass(frozen=True, slots=True)
class Keys:
    seq: str
    field_seqs: str
    progress: str
    rerun: str
    sync: str
    finalizer: str

    @property
    def annotations(self) -> tuple[str, ...]:
        return self.seq, self.field_seqs, self.progress, self.rerun, self.sync


@dataclass(frozen=True, slots=True)
class Identity:
    """What tells one operator's state from another's on a shared object."""

    name: str = DEFAULT_NAME
    custom_finalizer: str | None = None

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ValueError(
                f"{self.name!r} cannot name an operator: use up to 40 lower-case letters, digits and dashes"
            )

    @property
    def prefix(self) -> str:
        return DOMAIN if self.name == DEFAULT_NAME else f"{self.name}.{DOMAIN}"

    @property
    def manager(self) -> str:
        """The field manager of bookkeeping writes, which skip the stamp."""
        return f"hookop-{self.name}"

    def keys(self, body: Mapping[str, Any]) -> Keys:
        # Kubernetes copies a Deployment's annotations to its ReplicaSets, over whatever is there.
        copied_onto = body.get("kind") == "ReplicaSet" and body.get("apiVersion") == "apps/v1"
        return _keys(self, "replicaset-" if copied_onto else "")


@cache
def _keys(identity: Identity, infix: str) -> Keys:
    stem = f"{identity.prefix}/{infix}"
    finalizer = identity.custom_finalizer or f"{identity.prefix}/finalizer"
    return Keys(f"{stem}seq", f"{stem}field-seqs", f"{stem}progress", f"{stem}rerun", f"{stem}sync", finalizer)


def is_hookop_key(key: str) -> bool:
    prefix, slash, _ = key.partition("/")
    return bool(slash) and (prefix == DOMAIN or prefix.endswith(f".{DOMAIN}"))


def annotation_bytes(annotations: Mapping[str, str]) -> int:
    return sum(len(key.encode()) + len(value.encode()) for key, value in annotations.items())
