"""Deployments under their real controller, which copies annotations to ReplicaSets and follows the generation."""

import subprocess

import pytest

import hookop
from hookop.core.annotations import Identity
from hookop.core.verdict import status_of
from hookop.testing import Cluster, ControlPlane
from hookop.testing.operators import RunningOperator
from tests.support.objects import PROGRESS, annotations, pass_a_marker
from tests.support.pausing import PAUSED, pause, unpause


def spec(image):
    template = {"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "a", "image": image}]}}
    return {"selector": {"matchLabels": {"app": "a"}}, "template": template}


@pytest.fixture(scope="module")
def plane():
    with ControlPlane(controllers=["deployment"]) as plane:
        yield plane


@pytest.fixture
def cluster(plane, request):
    with Cluster(plane.kubeconfig) as admin:
        admin.create("namespaces", name := f"n{abs(hash(request.node.name))}")
    with Cluster(plane.kubeconfig, namespace=name) as cluster:
        yield cluster


def at_rest(cluster):
    """Converged, and seen by its controller."""

    def rests(body):
        seen = body.get("status", {}).get("observedGeneration") == body["metadata"]["generation"]
        return seen and status_of(body, Identity()).converged

    return cluster.wait_for("deployments", "d", rests)


def test_rollout_undo_while_the_operator_is_down_is_handled(plane, cluster, registry):
    images = []

    @hookop.on.create("deployments")
    @hookop.on.update("deployments", field="spec.template")
    def apply(spec):
        images.append(spec["template"]["spec"]["containers"][0]["image"])

    with RunningOperator(cluster, registry):
        cluster.create("deployments", "d", spec=spec("a"))
        progress = annotations(at_rest(cluster))[PROGRESS]
        cluster.patch("deployments", "d", spec=spec("b"))
        at_rest(cluster)
    kubectl = [plane.binaries / "kubectl", "--cache-dir=", f"--kubeconfig={plane.kubeconfig}", "-n", cluster.namespace]
    subprocess.run([*kubectl, "rollout", "undo", "deployment/d"], check=True, capture_output=True, timeout=120)
    undone = cluster.get("deployments", "d")
    assert annotations(undone)[PROGRESS] == progress
    assert status_of(undone, Identity()).state == "behind"
    with RunningOperator(cluster, registry):
        at_rest(cluster)
    assert images[-2:] == ["b", "a"]


def test_a_deployments_pause_is_no_change_and_its_copy_pauses_no_replicaset(cluster, registry, calls):
    hookop.on.create("replicasets", id="create")(lambda: None)
    hookop.on.update("deployments", id="update")(lambda: calls.add("update"))
    hookop.on.update("deployments", field="metadata.generation", id="generation")(lambda: calls.add("generation"))
    with RunningOperator(cluster, registry):
        cluster.create("deployments", "d", spec=spec("a"))
        at_rest(cluster)
        calls.clear()
        pause(cluster, "d", "deployments")
        name = cluster.list("replicasets")[0]["metadata"]["name"]
        cluster.wait_for("replicasets", name, lambda body: PAUSED in annotations(body))
        cluster.wait_converged("replicasets", name)
        unpause(cluster, "d", "deployments")
        at_rest(cluster)
    assert calls == []


@pytest.mark.parametrize("field", ["status", "status.observedGeneration", "metadata.generation"])
def test_a_handler_on_what_follows_the_generation_comes_to_rest(cluster, registry, field):
    hookop.on.field("deployments", field=field, id="watch")(lambda: None)
    with RunningOperator(cluster, registry):
        cluster.create("deployments", "d", spec=spec("a"))
        at_rest(cluster)
        for _ in range(3):
            pass_a_marker(cluster, "deployments", spec=spec("a") | {"replicas": 0})
        assert at_rest(cluster)["metadata"]["generation"] < 10


def test_a_filter_that_waits_for_the_controller_is_not_turned_off_by_the_mark(cluster, registry, calls):
    def seen(meta, status):
        return status.get("observedGeneration") == meta["generation"]

    hookop.on.create("deployments", id="first")(lambda: None)
    hookop.on.update("deployments", id="after", when=seen)(lambda: calls.add("after"))
    with RunningOperator(cluster, registry):
        cluster.create("deployments", "d", spec=spec("a"))
        at_rest(cluster)
        cluster.patch("deployments", "d", spec=spec("b"))
        calls.wait_for("after")
        assert at_rest(cluster)["metadata"]["generation"] < 20
