"""`WHEN_READY`. No workload controller runs here, so the tests write the children's status."""

import pytest

import hookop
from hookop.testing import wait_until
from tests.children.manifests import LABELS, small_pod
from tests.support.children import config_map, uid_of, values, wait_for_error

TIME = "2026-01-01T00:00:00Z"


def job(version):
    template = small_pod(restartPolicy="Never", hostname=f"v{version}")
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}, "spec": {"template": template}}


def deployment(version):
    spec = {"selector": {"matchLabels": LABELS}, "template": small_pod(hostname=f"v{version}")}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}


def end_job(cluster, *types, reason="CompletionsReached", **status):
    conditions = [{"type": each, "status": "True", "reason": reason} for each in types]
    cluster.patch(
        "jobs", "migrate", subresource="status", status={"startTime": TIME, "conditions": conditions} | status
    )


def complete_job(cluster):
    end_job(cluster, "SuccessCriteriaMet", "Complete", completionTime=TIME, succeeded=1)


def roll_out(cluster, ready=1):
    conditions = [
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
    ]
    counts = {"replicas": 1, "updatedReplicas": 1, "readyReplicas": ready, "availableReplicas": ready}
    seen = {"observedGeneration": cluster.get("deployments", "web")["metadata"]["generation"]}
    cluster.patch("deployments", "web", subresource="status", status=counts | seen | {"conditions": conditions})


def waits(cluster, text):
    assert wait_for_error(cluster, text).state == "behind"


@pytest.mark.parametrize("split", [False, True], ids=["run", "serve-and-watch"])
def test_later_children_are_neither_changed_nor_pruned_until_this_manifests_job_is_complete(
    cluster, registry, run_operator, services, split
):
    @hookop.on.sync("widgets", children={"jobs.batch": "Recreate", "configmaps": "InPlace"})
    def workloads(spec):
        yield job(spec["version"])
        yield hookop.WHEN_READY
        yield config_map("kept", value=spec["version"])
        yield config_map(f"only-{spec['version']}", value="")

    if split:
        services.serve(registry)
        services.watch()
    else:
        run_operator(registry)
    cluster.create("widgets", "w", spec={"version": "1"})
    waits(cluster, "Waiting for Job migrate to complete")
    assert values(cluster) == {}
    complete_job(cluster)
    cluster.wait_converged("widgets", "w")
    assert values(cluster) == {"kept": "1", "only-1": ""}

    first = uid_of(cluster, "jobs", "migrate")
    cluster.patch("widgets", "w", spec={"version": "2"})
    waits(cluster, "Waiting for Job migrate to complete")
    assert uid_of(cluster, "jobs", "migrate") != first
    end_job(cluster)  # started, which is enough for kstatus
    end_job(cluster, "FailureTarget", "Failed", reason="BackoffLimitExceeded")
    waits(cluster, "Waiting for Job migrate, which has failed: BackoffLimitExceeded")
    assert values(cluster) == {"kept": "1", "only-1": ""}

    cluster.request("DELETE", cluster.url("jobs", "migrate"), {"propagationPolicy": "Background"})
    waits(cluster, "Waiting for Job migrate to complete")
    complete_job(cluster)
    cluster.wait_converged("widgets", "w")
    assert values(cluster) == {"kept": "2", "only-2": ""}


def test_readiness_is_of_the_latest_generation_and_a_reader_sees_it_lost_while_the_operator_is_down(
    cluster, registry, run_operator
):
    @hookop.on.sync("widgets", children=["deployments.apps", "configmaps"])
    def workloads(spec):
        version, ready = spec["version"], hookop.WHEN_READY
        return [
            ready,
            config_map("before", value=version),
            ready,
            deployment(version),
            ready,
            config_map("after", value=version),
        ]

    operator = run_operator(registry)
    cluster.create("widgets", "w", spec={"version": "1"})
    waits(cluster, "Waiting for Deployment web to be ready")
    roll_out(cluster)
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"version": "2"})
    waits(cluster, "Waiting for Deployment web to be ready")
    assert values(cluster) == {"before": "2", "after": "1"}
    roll_out(cluster)
    cluster.wait_converged("widgets", "w")
    assert values(cluster) == {"before": "2", "after": "2"}

    operator.stop()
    roll_out(cluster, ready=0)
    with pytest.raises((AssertionError, TimeoutError), match="it is behind"):
        cluster.wait_converged("widgets", "w", timeout=0.3)
    roll_out(cluster)
    cluster.wait_converged("widgets", "w")


def test_a_kept_secret_holds_up_nothing_but_a_kept_job_does_and_other_handlers_go_on(cluster, registry, run_operator):
    @hookop.on.sync("widgets", children={"secrets": "OnDelete", "jobs.batch": "OnDelete"})
    def ordered(spec):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": spec["version"]}}
        return [secret, job(spec["version"]), hookop.WHEN_READY]

    @hookop.on.sync("widgets", children=["configmaps"])
    def other(spec):
        return [config_map(f"only-{spec['version']}", value="")]

    run_operator(registry)
    cluster.create("widgets", "w", spec={"version": "1"})
    waits(cluster, "Waiting for Job migrate to complete")
    complete_job(cluster)
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"version": "2"})
    found = wait_for_error(cluster, "to be deleted")
    assert (
        found.error == "Waiting for Job migrate to be deleted: its manifest has changed, and its strategy is OnDelete"
    )
    wait_until(lambda: values(cluster) == {"only-2": ""}, "the other handler's children")
