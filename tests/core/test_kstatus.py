"""The statuses in `CASES` are those that kstatus gives."""

import pytest

from hookop.core.kstatus import compute, readiness


def of(kind, *conditions, spec=None, metadata=None, **status):
    version, _, kind = kind.rpartition("/")
    listed = [dict(zip(("type", "status", "reason"), each.split(), strict=False)) for each in conditions]
    metadata = {"name": "n", "generation": 2, "creationTimestamp": "2026-01-01T00:00:00Z"} | (metadata or {})
    content = {"spec": spec or {}, "status": status | {"conditions": listed}}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **content}


ONE = {"replicas": 1, "readyReplicas": 1, "updatedReplicas": 1, "availableReplicas": 1, "currentReplicas": 1}
NODES = {"desiredNumberScheduled": 1, "currentNumberScheduled": 1, "updatedNumberScheduled": 1, "numberAvailable": 1}
CRASHING = [{"name": "c", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]
CRD = "apiextensions.k8s.io/v1/CustomResourceDefinition"
CASES = [
    ("Current", of("a.b/v1/Thing")),
    ("Terminating", of("a.b/v1/Thing", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})),
    ("InProgress", of("a.b/v1/Thing", "Ready True", observedGeneration=1)),
    ("InProgress", of("a.b/v1/Thing", "Stalled True", observedGeneration=-1)),
    ("InProgress", of("a.b/v1/Thing", "Ready Unknown")),
    ("InProgress", of("a.b/v1/Thing", "Ready True", "Reconciling True", "Stalled True")),
    ("Failed", of("a.b/v1/Thing", "Stalled True", "Reconciling True")),
    ("Unknown", of("a.b/v1/Thing", observedGeneration="2")),
    ("Current", of("apps/v1/Deployment", "Available True", **ONE)),
    ("InProgress", of("apps/v1/Deployment", "Available True", spec={"progressDeadlineSeconds": 600}, **ONE)),
    ("InProgress", of("apps/v1/Deployment", "Available True", **ONE | {"replicas": 2})),
    ("Failed", of("apps/v1/Deployment", "Progressing False ProgressDeadlineExceeded")),
    ("Current", of("apps/v1/StatefulSet", **ONE)),
    ("InProgress", of("apps/v1/StatefulSet", currentRevision="a", updateRevision="b", **ONE)),
    ("Current", of("apps/v1/StatefulSet", spec={"updateStrategy": {"type": "OnDelete"}})),
    ("Current", of("apps/v1/ReplicaSet", fullyLabeledReplicas=1, **ONE)),
    ("InProgress", of("apps/v1/ReplicaSet", "ReplicaFailure True", fullyLabeledReplicas=1, **ONE)),
    ("Current", of("apps/v1/DaemonSet", observedGeneration=2, numberReady=1, **NODES)),
    ("InProgress", of("apps/v1/DaemonSet", numberReady=1, **NODES)),
    ("InProgress", of("batch/v1/Job")),
    ("Failed", of("batch/v1/Job", "Failed True")),
    ("Current", of("v1/Pod", "Ready True", phase="Running")),
    ("Failed", of("v1/Pod", phase="Running", containerStatuses=CRASHING)),
    ("Failed", of("v1/Pod", "PodScheduled False Unschedulable", phase="Pending")),
    ("InProgress", of("v1/PersistentVolumeClaim", phase="Pending")),
    ("InProgress", of("v1/Service", spec={"type": "LoadBalancer"})),
    ("InProgress", of(CRD, "Established False Installing")),
    ("Failed", of(CRD, "NamesAccepted False")),
]


@pytest.mark.parametrize(("status", "body"), CASES)
def test_an_object_reads_as_it_does_to_kstatus(status, body):
    assert compute(body).status == readiness(body).status == status


def test_what_kstatus_calls_current_before_the_work_is_done_is_not_ready():
    stale = of("a.b/v1/Thing", "Ready True")
    stale["status"]["conditions"][0]["observedGeneration"] = 1
    suspended = of("batch/v1/Job", "Suspended True", spec={"suspend": True})
    early = [of("batch/v1/Job", startTime="then"), suspended, stale, of("v1/Pod", phase="Failed")]
    assert {compute(each).status for each in early} == {"Current"}
    assert [readiness(each).status for each in early] == ["InProgress", "InProgress", "InProgress", "Failed"]
