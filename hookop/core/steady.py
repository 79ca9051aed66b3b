"""Values less what follows from hookop's own bookkeeping, or storing their digest would outdate it."""

from typing import Any

from hookop.core.baseline import digest
from hookop.core.conditions import find, type_of
from hookop.core.documents import Object, Path, merged
from hookop.core.essence import essence

RECONCILED = "Reconciled"
HEALTH = ("Ready", "Reconciling", "Stalled")
OBSERVED = "observedGeneration"
UNOBSERVED = -1
"""The default that a CRD gives `status.observedGeneration`, so that a new object does not read as current."""

# The states of an object, or None where a schema drops the field.
_REASONS = (None, "Unreadable", "Paused", "Failed", "Retrying", "Deleting", "Behind", "Converged", "Unhandled")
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
    """Also less the fields in which hookop repeats its verdict."""
    status = steady(body, ("status",), body.get("status"))
    if not isinstance(status, dict):
        return status or None
    health = HEALTH if _has_health(body) else ()
    if health or status.get(OBSERVED) == UNOBSERVED:
        status = merged(status, {OBSERVED: None})
    if isinstance(conditions := status.get("conditions"), list):
        others = [each for each in conditions if type_of(each) not in (RECONCILED, *health)]
        status = merged(status, {"conditions": others or None})
    return status or None


def status_digest(body: Object) -> str:
    """Of what a handler or a filter can read of an object beyond its essence: its status and its owners."""
    return digest(body["metadata"]["uid"], [steady_status(body), body["metadata"].get("ownerReferences")])


def _has_health(body: Object) -> bool:
    """Whether hookop keeps its health. Readers do not know the settings, and others write these types too."""
    return all((each := find(body, kind)) and each.get("reason") in _REASONS for kind in HEALTH)
