"""A real Metacontroller drives `hookop serve`. Set METACONTROLLER_BIN to its binary."""

import json
import os

import pytest
import yaml

from hookop.testing import Cluster, ControlPlane, wait_until
from tests.children.test_order import complete_job
from tests.status.test_condition import conditions
from tests.status.test_health import wait_reason
from tests.support.children import uid_of, values, wait_for_error
from tests.support.crds import crd
from tests.support.objects import wait_for_reason
from tests.support.pausing import pause, unpause
from tests.support.processes import Hookop, run_hookop
from tests.support.secrets import secret

BINARY = os.environ.get("METACONTROLLER_BIN")
pytestmark = pytest.mark.skipif(not BINARY, reason="METACONTROLLER_BIN is not set")

HANDLERS = """
import base64, json, hookop

def note(*facts):
    with open(__file__ + ".calls", "a") as calls:
        calls.write(json.dumps(facts) + "\\n")

@hookop.on.create("widgets")
@hookop.on.update("widgets")
def provision(spec, retry, reason):
    note(reason, spec["size"], retry)
    if spec.get("flaky") and retry < 2:
        raise hookop.TemporaryError("not yet", delay=0.1)
    return {"size": spec["size"]}

@hookop.on.resume("widgets")
def resume():
    note("resume")

@hookop.on.delete("widgets")
def deprovision():
    note("delete")

@hookop.on.sync(
    "widgets",
    children={"configmaps": "InPlace", "secrets": "Recreate"},
    related={"secrets": lambda spec: spec["source"]},
)
def children(spec, related, children, patch):
    if spec.get("broken"):
        raise RuntimeError("broken")
    patch.status["maps"] = sorted(children["configmaps"])
    source = related["secrets"].get(spec["source"])
    value = base64.b64decode(source["data"]["k"]).decode() if source else "none"
    maps = [{"kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}} for name in spec["maps"]]
    secret = {"kind": "Secret", "metadata": {"name": "copy"}, "stringData": {"k": value}}
    return [{"apiVersion": "v1", **each} for each in (*maps, secret)]
"""

READER = """
import hookop

@hookop.on.change("widgets", related={{"secrets": lambda: {pick!r}}})
def read(related):
    return sorted(related["secrets"])
"""

ORDERED = """
import hookop

@hookop.on.startup()
def configure(settings):
    settings.persistence.health = True

@hookop.on.change("widgets")
def provision(patch):
    patch.conditions.set("Provisioned", True)

@hookop.on.sync("widgets", children={"jobs.batch": "Recreate", "configmaps": "InPlace"})
def children(spec, patch):
    patch.conditions.set("Synced", True)
    pod = {"restartPolicy": "Never", "containers": [{"name": "c", "image": spec["version"]}]}
    job = {"metadata": {"name": "migrate"}, "spec": {"template": {"spec": pod}}}
    yield {"apiVersion": "batch/v1", "kind": "Job", **job}
    yield hookop.WHEN_READY
    for name in ("kept", "only-" + spec["version"]):
        yield {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": spec["version"]}}
"""


def own_kind(kind, scope):
    """Just enough for Metacontroller to read its configuration."""
    plural, anything = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1alpha1", "served": True, "storage": True, "schema": {"openAPIV3Schema": anything}}
    annotations = {"api-approved.kubernetes.io": "unapproved, for a test"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.metacontroller.k8s.io", "annotations": annotations},
        "spec": {
            "group": "metacontroller.k8s.io",
            "scope": scope,
            "names": {"plural": plural, "kind": kind},
            "versions": [version],
        },
    }


@pytest.fixture(scope="module")
def control_plane():
    """One of its own: Metacontroller would put its finalizer on other tests' widgets."""
    with ControlPlane() as plane, Cluster(plane.kubeconfig) as admin:
        kinds = {"DecoratorController": "Cluster", "CompositeController": "Cluster", "ControllerRevision": "Namespaced"}
        admin.apply(crd("Widget"), *(own_kind(kind, scope) for kind, scope in kinds.items()))
        yield plane


@pytest.fixture
def metacontroller(cluster, tmp_path):
    flags = ["--metrics-address=0", "--health-probe-bind-address=0", "--client-go-qps=100", "--client-go-burst=100"]
    with Hookop(tmp_path / "metacontroller.log", *flags, command=[BINARY]) as process:
        yield process


def start(cluster, services, tmp_path, text, version):
    """Returns the file, the server and the DecoratorController."""
    (handlers := tmp_path / "handlers.py").write_text(text)
    token = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "token"},
        "stringData": {"token": services.token},
    }
    cluster.apply(token)
    server = services.serve_process(handlers)
    flags = [
        "--reconcile-url",
        services.url,
        "--token-secret",
        f"{cluster.namespace}/token",
        "--ca-file",
        services.ca_file,
    ]
    printed = run_hookop("manifests", handlers, "--metacontroller", *flags, "--hook-version", version)
    assert printed.returncode == 0, printed.stderr
    server.wait_ready()
    (controller,) = cluster.apply(*filter(None, yaml.safe_load_all(printed.stdout)))
    assert controller["spec"]["hooks"]["sync"]["version"] == version
    return handlers, server, controller


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_metacontroller_drives_an_object_through_its_life(cluster, services, metacontroller, tmp_path, version):
    def source(text):
        cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": text}})

    def edit(**spec):
        cluster.patch("widgets", "w", spec=spec)
        return cluster.wait_converged("widgets", "w")

    def calls():
        return [json.loads(line) for line in (tmp_path / "handlers.py.calls").read_text().splitlines()]

    handlers, server, controller = start(cluster, services, tmp_path, HANDLERS, version)
    source("first")
    cluster.create("widgets", "w", spec={"size": 0, "source": "s", "maps": ["a", "b"]})
    assert cluster.wait_converged("widgets", "w")["status"] == {"provision": {"size": 0}, "maps": ["a", "b"]}
    assert values(cluster) == {"a": "first", "b": "first"}
    assert calls() == [["create", 0, 0]]

    for size in range(1, 20):
        cluster.patch("widgets", "w", spec={"size": size})
    assert edit(size=20)["status"]["provision"] == {"size": 20}
    sizes = [size for _, size, _ in calls()]
    assert sizes == sorted(set(sizes))

    edit(size=21, flaky=True)
    assert calls()[-3:] == [["update", 21, retry] for retry in range(3)]

    copy = uid_of(cluster, "secrets", "copy")
    source("second")
    wait_until(lambda: values(cluster) == {"a": "second", "b": "second"}, "the related Secret's change")
    copy = wait_until(lambda: {uid_of(cluster, "secrets", "copy")} - {copy, None}, "the copy to be recreated").pop()
    cluster.patch("configmaps", "a", data={"value": "drifted"})
    wait_until(lambda: values(cluster)["a"] == "second", "the drift to be repaired")

    cluster.patch("widgets", "w", spec={"flaky": False, "broken": True, "maps": ["a"]})
    wait_for_error(cluster, "children: RuntimeError: broken")
    cluster.patch("configmaps", "b", data={"value": "drifted"})
    wait_until(lambda: values(cluster) == {"a": "second", "b": "second"}, "a reply of the broken handler to be applied")
    edit(broken=False)
    assert values(cluster) == {"a": "second"} and uid_of(cluster, "secrets", "copy") == copy

    kept = uid_of(cluster, "configmaps", "a")
    pause(cluster)
    cluster.patch("widgets", "w", spec={"maps": ["c"]})
    cluster.patch("configmaps", "a", data={"value": "drifted"})
    wait_until(lambda: values(cluster) == {"a": "second"}, "a reply for the paused object to be applied")
    assert (uid_of(cluster, "configmaps", "a"), uid_of(cluster, "secrets", "copy")) == (kept, copy)
    unpause(cluster)
    wait_until(lambda: values(cluster) == {"c": "second"}, "the edit that was made during the pause")
    edit(maps=["a"])

    assert server.stop() == 0
    cluster.patch("widgets", "w", spec={"size": 22})
    services.serve_process(handlers).wait_ready()
    cluster.wait_converged("widgets", "w")
    assert calls()[-2:] == [["update", 22, 0], ["resume"]]

    cluster.delete("widgets", "w")
    cluster.wait_gone("widgets", "w")
    assert calls().count(["delete"]) == 1 and calls().count(["resume"]) == 1
    cluster.wait_gone("configmaps", "a", timeout=120)
    cluster.delete("decoratorcontrollers", controller["metadata"]["name"])


def test_children_keep_their_order_and_conditions_are_merged(cluster, services, metacontroller, tmp_path):
    *_, controller = start(cluster, services, tmp_path, ORDERED, "v2")
    before, job = {}, None
    for version in "12":
        widget = {"apiVersion": "test.example/v1", "kind": "Widget", "metadata": {"name": "w"}}
        cluster.apply(widget | {"spec": {"version": version}})
        job = cluster.wait_for("jobs", "migrate", lambda body, job=job: body.meta.uid != job)["metadata"]["uid"]
        cluster.wait_for("widgets", "w", lambda body: "Job migrate to complete" in conditions(body)["Ready"]["message"])
        assert values(cluster) == before
        complete_job(cluster)
        body = wait_reason(cluster, "widgets", "Converged")
        assert (before := values(cluster)) == {"kept": version, f"only-{version}": version}
        assert set(conditions(body)) == {"Ready", "Reconciling", "Stalled", "Provisioned", "Synced"}
    cluster.delete("decoratorcontrollers", controller["metadata"]["name"])


def test_a_release_that_picks_another_secret_is_not_told_that_it_is_missing(
    metacontroller, cluster, services, tmp_path
):
    handlers, server, controller = start(cluster, services, tmp_path, READER.format(pick=["a", "absent"]), "v2")
    try:
        for name in "ab":
            secret(cluster, name, name)
        cluster.create("widgets", "w")
        assert cluster.wait_converged("widgets", "w")["status"] == {"read": ["a"]}
        assert server.stop() == 0
        server = services.serve_process(handlers)
        secret(cluster, "absent", "1")
        assert cluster.wait_converged("widgets", "w")["status"] == {"read": ["a", "absent"]}
        assert server.stop() == 0
        handlers.write_text(READER.format(pick="b"))
        services.serve_process(handlers)
        cluster.patch("widgets", "w", metadata={"labels": {"wake": "up"}})
        wait_for_reason(cluster, "read", "its related objects could not be picked or fetched")
        assert cluster.get("widgets", "w")["status"] == {"read": ["a", "absent"]}
        cluster.patch("widgets", "w", spec={"size": 1})
        assert cluster.wait_converged("widgets", "w")["status"] == {"read": ["b"]}
    finally:
        cluster.delete("decoratorcontrollers", controller["metadata"]["name"])
