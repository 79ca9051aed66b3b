"""An operator that has stopped hearing of changes recovers, or fails its liveness probe."""

import shutil

import pytest

import hookop
from hookop.telemetry import health
from hookop.testing import Cluster, ControlPlane, RunningOperator, wait_until
from tests.support.accounts import grant, rule, token_for
from tests.support.crds import crd
from tests.support.objects import logged
from tests.support.proxy import Proxy
from tests.support.rest import metric

pytestmark = pytest.mark.usefixtures("info_logs")


def sized(resource):
    for decorator in (hookop.on.create, hookop.on.update):
        decorator(resource, id="sized")(size_of)


def size_of(spec):
    return spec["size"]


def test_a_version_that_is_no_longer_served_fails_liveness_and_a_restart_takes_the_new_one(
    cluster, registry, run_operator, connect, caplog, monkeypatch
):
    monkeypatch.setattr(health, "GRACE_SECONDS", 1.0)
    cluster.apply(crd("Mover"))
    sized("movers.test.example")
    operator = run_operator(registry)
    logged(caplog, "Watching movers.test.example (v1)")
    (v1,) = crd("Mover")["spec"]["versions"]
    cluster.patch(
        "crd", "movers.test.example", spec={"versions": [v1 | {"served": False}, v1 | {"name": "v2", "storage": False}]}
    )
    http = connect(operator)
    wait_until(lambda: http.get("/healthz").status_code == 503, "/healthz to fail")
    logged(caplog, "now serves only v2")
    operator.stop()
    run_operator(registry)
    logged(caplog, "Watching movers.test.example (v2)")


def test_a_namespace_that_is_gone_with_its_role_stops_no_other_and_is_taken_up_when_it_is_back(
    cluster, control_plane, registry, run_operator, connect, caplog, tmp_path
):
    sized("widgets")
    needed, gone = [rule("widgets widgets/status", "get list watch patch")], f"{cluster.namespace}-gone"
    config = control_plane.write_kubeconfig(tmp_path / "config", {"token": token_for(cluster, "operator", needed)})
    http = connect(run_operator(registry, kubeconfig=str(config), namespaces=[gone, cluster.namespace], webhook=False))
    logged(caplog, f"Going on without widgets.test.example (v1) in {gone}")
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.wait_converged("widgets", "w")
    assert http.get("/healthz").is_success and metric(http, "hookop_watches_failing") == 1

    cluster.create("namespaces", gone)
    cluster.create("widgets", "w", namespace=gone, spec={"size": 2})
    grant(cluster, "operator", needed, cluster_wide=True)
    assert cluster.wait_converged("widgets", "w", namespace=gone)["status"] == {"sized": 2}


def test_with_no_permission_in_any_namespace_the_operator_does_not_start(
    cluster, control_plane, registry, run_operator, tmp_path
):
    sized("widgets")
    config = control_plane.write_kubeconfig(tmp_path / "config", {"token": token_for(cluster, "operator")})
    with pytest.raises(hookop.OperatorError, match="lacks permission"):
        run_operator(registry, kubeconfig=str(config), namespaces=["a", cluster.namespace], webhook=False)


def test_no_handler_takes_objects_that_may_not_be_listed_for_missing(
    cluster, control_plane, registry, run_operator, caplog, tmp_path, calls
):
    other = f"{cluster.namespace}-other"
    hookop.on.create("widgets", id="create")(lambda namespace: calls.add("create", namespace=namespace))
    hookop.on.sync("widgets", id="sync", related={"secrets": lambda: {"namespace": other}})(
        lambda related: calls.add("sync", seen=len(related["secrets"]))
    )
    cluster.create("namespaces", other)
    cluster.create("secrets", "x", namespace=other)
    cluster.create("widgets", "w", namespace=other)
    widgets = [rule("widgets widgets/status", "get list watch patch")]
    both = [*widgets, rule("secrets", "get list watch", "")]
    config = control_plane.write_kubeconfig(tmp_path / "config", {"token": token_for(cluster, "reader", both)})
    run_operator(registry, kubeconfig=str(config), namespaces=[other, cluster.namespace], webhook=False)
    grant(cluster, "reader", widgets, cluster_wide=True)
    logged(caplog, f"Watching widgets.test.example (v1) in {other} again")
    cluster.create("widgets", "w")
    cluster.wait_for("widgets", "w", lambda body: "waits for the related" in str(body.metadata.get("annotations")))
    assert [call.namespace for call in calls.of("create")] == [cluster.namespace] and not calls.of("sync")

    grant(cluster, "reader", both, cluster_wide=True)
    for namespace in (other, cluster.namespace):
        cluster.wait_converged("widgets", "w", namespace=namespace)
    assert {call.seen for call in calls.of("sync")} == {1}


@pytest.mark.parametrize("overtaken", [False, True])
def test_an_edit_after_etcd_is_restored_from_an_older_snapshot_is_handled(registry, tmp_path, overtaken):
    sized("widgets")

    def with_etcd_stopped(action):
        plane.stop_api_server()
        plane._processes.stop("etcd")
        action(plane._folder / "etcd")
        plane._start_etcd()
        plane.start_api_server()

    def restore(data):
        shutil.rmtree(data)
        shutil.copytree(tmp_path / "snapshot", data)

    with ControlPlane(controllers=()) as plane, Cluster(plane.kubeconfig) as cluster, Proxy(plane.url) as proxy:
        config = plane.write_kubeconfig(tmp_path / "config", {"token": plane.token}, server=proxy.url)
        cluster.apply(crd("Widget"))
        cluster.create("widgets", "w", spec={"size": 1})
        with_etcd_stopped(lambda data: shutil.copytree(data, tmp_path / "snapshot"))
        with RunningOperator(cluster, registry, webhook=False, kubeconfig=str(config)):
            for size in range(2, 100):
                cluster.patch("widgets", "w", spec={"size": size})
            assert cluster.wait_converged("widgets", "w")["status"] == {"sized": 99}
            proxy.cut()
            with_etcd_stopped(restore)
            assert "status" not in cluster.create("widgets", "new", spec={"size": 1})
            cluster.patch("widgets", "w", spec={"size": 500})
            for number in range(300 if overtaken else 0):  # until the restored server is past the operator's version
                cluster.create("configmaps", f"filler-{number}")
            proxy.restore()
            assert cluster.wait_converged("widgets", "w", timeout=45)["status"] == {"sized": 500}
            cluster.wait_converged("widgets", "new")
