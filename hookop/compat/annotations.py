"""The names of the annotations in which kopf keeps its state."""

import base64
import hashlib
from collections.abc import Mapping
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
        if body and _inherits_annotations(body):
            key += "-ofDRS"
        name = key.translate(_PERMITTED)
        names = [_fitted(name, _MAX_NAME, key)]
        if self.v1:
            names.append(_fitted(name, _MAX_NAME - len(self.prefix) - 1, name))
        return [f"{self.prefix}/{name}" for name in dict.fromkeys(names)]

    def _read(self, key: str, body: Mapping[str, Any]) -> str | None:
        annotations = body["metadata"].get("annotations") or {}
        return next((annotations[name] for name in self.make_keys(key, body=body) if name in annotations), None)


def _inherits_annotations(body: Mapping[str, Any]) -> bool:
    owners = (body.get("metadata") or {}).get("ownerReferences") or ()
    return body.get("kind") == "ReplicaSet" and "Deployment" in (owner.get("kind") for owner in owners)


def _fitted(name: str, room: int, hashed: str) -> str:
    if len(name) <= room:
        return name
    checksum = base64.b64encode(hashlib.blake2b(hashed.encode(), digest_size=4).digest(), b"-.").decode()
    tail = f"-{checksum}".rstrip("=-.")
    return name[: room - len(tail)] + tail
