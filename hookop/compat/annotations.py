"""The names of the annotations in which kopf keeps its state."""

import base64
import hashlib
from collections.abc import Collection, Mapping
from typing import Any

PREFIX = "kopf.zalando.org"
FINALIZER = f"{PREFIX}/KopfFinalizerMarker"

# Kubernetes' limit on the part of a key after the slash. Older kopf counted the prefix too.
_MAX_NAME = 63
_PERMITTED = str.maketrans("/<>", ".__")


def marker(prefix: str) -> dict[str, str]:
    """The annotation that makes both kopf and hookop leave a prefix out of an object's essence."""
    return {} if prefix == PREFIX else {f"{prefix}/kopf-managed": "yes"}


class Prefixed:
    """A storage in annotations."""

    prefix: str
    v1: bool

    def make_keys(self, key: str, *, body: Mapping[str, Any] | None = None) -> list[str]:
        """Where the value of `key` is: one annotation, or two where older kopf cut the name shorter."""
        key = self.mark_key(key, body=body) if body else key
        return list(dict.fromkeys([self.make_v2_key(key), *([self.make_v1_key(key)] if self.v1 else [])]))

    def mark_key(self, key: str, *, body: Mapping[str, Any]) -> str:
        return f"{key}-ofDRS" if _inherits_annotations(body) else key

    @staticmethod
    def make_safe_key(key: str) -> str:
        return key.translate(_PERMITTED)

    def make_v1_key(self, key: str, max_length: int = _MAX_NAME) -> str:
        name = self.make_safe_key(key)
        return self._fitted(name, max_length - len(self.prefix) - 1, hashed=name)

    def make_v2_key(self, key: str, max_length: int = _MAX_NAME) -> str:
        return self._fitted(self.make_safe_key(key), max_length, hashed=key)

    def make_suffix(self, key: str) -> str:
        checksum = base64.b64encode(hashlib.blake2b(key.encode(), digest_size=4).digest(), b"-.").decode()
        return f"-{checksum}".rstrip("=-.")

    def _fitted(self, name: str, room: int, *, hashed: str) -> str:
        tail = self.make_suffix(hashed) if len(name) > room else ""
        return f"{self.prefix}/{name[: max(0, room - len(tail))]}{tail}"

    def _read(self, key: str, body: Mapping[str, Any]) -> str | None:
        annotations = body["metadata"].get("annotations") or {}
        return next((annotations[name] for name in self.make_keys(key, body=body) if name in annotations), None)


def _inherits_annotations(body: Mapping[str, Any]) -> bool:
    owners = (body.get("metadata") or {}).get("ownerReferences") or ()
    return body.get("kind") == "ReplicaSet" and "Deployment" in (owner.get("kind") for owner in owners)


class Cleaning:
    """For a storage's own `build` or `clear`. Both change the essence in place."""

    @staticmethod
    def remove_annotations(essence: dict[str, Any], keys_to_remove: Collection[str]) -> None:
        for key in keys_to_remove:
            essence.get("metadata", {}).get("annotations", {}).pop(key, None)

    @staticmethod
    def remove_empty_stanzas(essence: dict[str, Any]) -> None:
        for mapping, keys in (
            (essence.get("metadata", {}), ("annotations", "labels")),
            (essence, ("metadata", "status")),
        ):
            for key in keys:
                if not mapping.get(key):
                    mapping.pop(key, None)
