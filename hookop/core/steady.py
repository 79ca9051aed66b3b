"""Values less what follows from hookop's own bookkeeping, or storing their digest would outdate it."""

from typing import Any

from hookop.core.baseline import digest
from hookop.core.documents import Object, Path, merged
from hookop.core.essence import essence

CONDITION = "Reconciled"
"""The type of the condition in which hookop repeats its verdict."""

# Each annotation raises their generation, and their controller then says in status that it has seen that.
_RESTLESS_KINDS = (("apps/v1", "Deployment"),)
_GENERATIONS = (("metadata", "generation"), ("status", "observedGeneration"))


def steady(body: Object, path: Path, value: Any) -> Any:
    """What stands for the value at `path` in its digest."""
    if path and (body.get("apiVersion"), body.get("kind")) in _RESTLESS_KINDS:
        if path in _GENERATIONS:
            return essence(body)
        if path == ("status",) and isinstance(value, dict):
            return merged(value, {"observedGeneration": None}) or None
    return value


def steady_status(body: Object) -> Any:
    status = steady(body, ("status",), body.get("status"))
    if isinstance(status, dict) and isinstance(conditions := status.get("conditions"), list):
        others = [each for each in conditions if not (isinstance(each, dict) and each.get("type") == CONDITION)]
        status = merged(status, {"conditions": others or None})
    return status or None


def status_digest(body: Object) -> str:
    """Of what a handler or a filter can read of an object beyond its essence: its status and its owners."""
    return digest(body["metadata"]["uid"], [steady_status(body), body["metadata"].get("ownerReferences")])
