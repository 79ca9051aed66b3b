"""How kstatus reads an object: the convention by which Flux, Helm and kpt tell whether one is ready.

The rules are those of `Compute` in kubernetes-sigs/cli-utils, pkg/kstatus/status.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, NamedTuple

from hookop.core.documents import Object, lookup

# What Kubernetes takes for a Deployment without a deadline. It gets no Progressing condition.
_NO_DEADLINE = 2**31 - 1


class Status(StrEnum):
    CURRENT = "Current"
    IN_PROGRESS = "InProgress"
    FAILED = "Failed"
    TERMINATING = "Terminating"
    UNKNOWN = "Unknown"
    """The object is malformed."""


class Reading(NamedTuple):
    status: Status
    reason: str = ""
    """Of a failure. It is one word, where a message might quote the object."""


class _Condition(NamedTuple):
    type: str
    status: str
    reason: str
    message: str


class _MalformedError(Exception):
    pass


_CURRENT, _IN_PROGRESS = Reading(Status.CURRENT), Reading(Status.IN_PROGRESS)


def compute(body: Object) -> Reading:
    """It has no clock, so an unschedulable Pod has failed at once. kstatus gives it 15 seconds."""
    try:
        if _typed(body["metadata"], "deletionTimestamp", str):
            return Reading(Status.TERMINATING)
        if _is_unobserved(body):
            return _IN_PROGRESS
        for each in _conditions(body):
            if each[:2] == ("Reconciling", "True"):
                return _IN_PROGRESS
            if each[:2] == ("Stalled", "True"):
                return Reading(Status.FAILED, each.reason)
        return _BY_KIND.get(_kind(body), _by_ready_condition)(body)
    except _MalformedError:
        return Reading(Status.UNKNOWN)


def readiness(body: Object) -> Reading:
    """Whether others can build on it. It is `compute`, less what that calls current before the work is done."""
    if (found := compute(body)) != _CURRENT:
        return found
    kind = _kind(body)
    if kind == "batch/Job":
        return _current_if(_has(body, "Complete", "True"))
    if kind == "/Pod" and lookup(body, ("status", "phase")) == "Failed":
        return Reading(Status.FAILED)
    generation, conditions = body["metadata"].get("generation"), lookup(body, ("status", "conditions")) or ()
    seen = (each.get("observedGeneration") for each in conditions if each and each.get("type") == "Ready")
    return _current_if(generation is None or all(each in (None, generation) for each in seen))


def is_ready(body: Object) -> bool:
    return readiness(body).status is Status.CURRENT


def _is_unobserved(body: Object) -> bool:
    if (generation := _typed(body["metadata"], "generation", int)) is None:
        return False
    return _typed(body.get("status"), "observedGeneration", int) not in (None, generation)


def _by_ready_condition(body: Object) -> Reading:
    said = (each.status for each in _conditions(body) if each.type == "Ready")
    return _current_if(next((each for each in said if each in ("True", "False", "Unknown")), "True") == "True")


def _deployment(body: Object) -> Reading:
    progress = [each for each in _conditions(body) if each.type == "Progressing"]
    if any(each.reason == "ProgressDeadlineExceeded" for each in progress):
        return Reading(Status.FAILED, "ProgressDeadlineExceeded")
    rolled_out = _number(body, "spec.progressDeadlineSeconds", _NO_DEADLINE) == _NO_DEADLINE or any(
        (each.status, each.reason) == ("True", "NewReplicaSetAvailable") for each in progress
    )
    return _current_if(
        _has_replicas(body, "updatedReplicas", "readyReplicas")
        and _number(body, "status.availableReplicas") >= _number(body, "status.updatedReplicas")
        and rolled_out
        and _has(body, "Available", "True")
    )


def _stateful_set(body: Object) -> Reading:
    if _text(body, "spec.updateStrategy.type") == "OnDelete":
        return _CURRENT
    if (partition := _number(body, "spec.updateStrategy.rollingUpdate.partition", -1)) != -1:
        updated = _number(body, "status.updatedReplicas") >= _number(body, "spec.replicas", 1) - partition
        return _current_if(_has_replicas(body, "readyReplicas") and updated)
    one_revision = _text(body, "status.currentRevision") == _text(body, "status.updateRevision")
    return _current_if(_has_replicas(body, "readyReplicas", "currentReplicas") and one_revision)


def _replica_set(body: Object) -> Reading:
    enough = _has_replicas(body, "fullyLabeledReplicas", "availableReplicas", "readyReplicas", or_fewer=True)
    return _current_if(enough and not _has(body, "ReplicaFailure", "True"))


def _daemon_set(body: Object) -> Reading:
    if "generation" not in body["metadata"] or lookup(body, ("status", "observedGeneration")) is None:
        return _IN_PROGRESS
    wanted = _number(body, "status.desiredNumberScheduled", -1)
    counts = ("currentNumberScheduled", "updatedNumberScheduled", "numberAvailable", "numberReady")
    return _current_if(wanted != -1 and all(_number(body, f"status.{each}") >= wanted for each in counts))


def _pod(body: Object) -> Reading:
    phase = _text(body, "status.phase")
    if phase in ("Succeeded", "Failed") or (phase == "Running" and _has(body, "Ready", "True")):
        return _CURRENT
    if phase == "Running":
        named = [each for each in _typed(body["status"], "containerStatuses", list) or () if _typed(each, "name", str)]
        waits = (_typed(_typed(each, "state", dict), "waiting", dict) for each in named)
        if "CrashLoopBackOff" in [_typed(each, "reason", str) for each in waits]:
            return Reading(Status.FAILED, "CrashLoopBackOff")
    elif phase == "Pending":
        why = next((each.reason for each in _conditions(body) if each[:2] == ("PodScheduled", "False")), None)
        if why == "Unschedulable":
            return Reading(Status.FAILED, why)
    elif phase:
        raise _MalformedError
    return _IN_PROGRESS


def _job(body: Object) -> Reading:
    for each in (each for each in _conditions(body) if each.status == "True"):
        if each.type == "Complete" or (each.type == "Suspended" and lookup(body, ("spec", "suspend")) is True):
            return _CURRENT
        if each.type == "Failed":
            return Reading(Status.FAILED, each.reason)
    return _current_if(bool(_text(body, "status.startTime")))


def _definition(body: Object) -> Reading:
    for each in _conditions(body):
        if each[:2] == ("Established", "True"):
            return _CURRENT
        refused = each.type == "NamesAccepted" or (each.type == "Established" and each.reason != "Installing")
        if refused and each.status == "False":
            return Reading(Status.FAILED, each.reason)
    return _IN_PROGRESS


def _service(body: Object) -> Reading:
    return _current_if(_text(body, "spec.type") != "LoadBalancer" or bool(_text(body, "spec.clusterIP")))


_BY_KIND: dict[str, Callable[[Object], Reading]] = {
    **dict.fromkeys(("/ConfigMap", "/Secret", "batch/CronJob", "policy/PodDisruptionBudget"), lambda _: _CURRENT),
    **dict.fromkeys(("apps/Deployment", "extensions/Deployment"), _deployment),
    **dict.fromkeys(("apps/ReplicaSet", "extensions/ReplicaSet"), _replica_set),
    **dict.fromkeys(("apps/DaemonSet", "extensions/DaemonSet"), _daemon_set),
    "apps/StatefulSet": _stateful_set,
    "batch/Job": _job,
    "/Pod": _pod,
    "/Service": _service,
    "/PersistentVolumeClaim": lambda body: _current_if(_text(body, "status.phase") == "Bound"),
    "apiextensions.k8s.io/CustomResourceDefinition": _definition,
}


def _kind(body: Object) -> str:
    return f"{body['apiVersion'].rpartition('/')[0]}/{body['kind']}"


def _current_if(holds: bool) -> Reading:
    return _CURRENT if holds else _IN_PROGRESS


def _has_replicas(body: Object, *counts: str, or_fewer: bool = False) -> bool:
    """Whether there are as many as the spec asks for, and each of these counts has reached that."""
    wanted, present = _number(body, "spec.replicas", 1), _number(body, "status.replicas")
    fits = present <= wanted if or_fewer else present == wanted
    return fits and all(_number(body, f"status.{each}") >= wanted for each in counts)


def _has(body: Object, condition: str, status: str) -> bool:
    return any(each[:2] == (condition, status) for each in _conditions(body))


def _conditions(body: Object) -> list[_Condition]:
    listed = _typed(body.get("status"), "conditions", list, or_null=True) or ()
    return [_Condition(*(_typed(each, key, str, or_null=True) or "" for key in _Condition._fields)) for each in listed]


def _typed(holder: Any, key: str, shape: type, *, or_null: bool = False) -> Any:
    """A field that kstatus insists on the type of. None if it is absent."""
    if holder is not None and not isinstance(holder, dict):
        raise _MalformedError
    if not holder or key not in holder or (or_null and holder[key] is None):
        return None
    if type(holder[key]) is not shape:
        raise _MalformedError
    return holder[key]


def _number(body: Object, path: str, default: int = 0) -> int:
    return value if type(value := lookup(body, tuple(path.split(".")))) is int else default


def _text(body: Object, path: str) -> str:
    return value if isinstance(value := lookup(body, tuple(path.split("."))), str) else ""
