"""A child is changed or deleted only while it is ours, and replaced only by what can be made."""

import pytest

import hookop
from hookop.testing import wait_until
from tests.support.children import config_map, from_spec, uid_of, values, wait_for_error


@pytest.mark.parametrize("strategy", ["InPlace", "Recreate"])
def test_a_child_released_while_the_handler_runs_is_let_go_and_a_busy_one_is_written(
    cluster, registry, run_operator, strategy
):
    meddled = []

    @hookop.on.sync("widgets", children={"configmaps": strategy})
    def meddling(spec, children):
        if spec["maps"]["kept"] == "2":
            for name in {"busy", "busy-pruned"} & children["configmaps"].keys():
                if children["configmaps"][name]["data"]["value"] == "1":  # never as it was observed
                    meddled.append(name)
                    cluster.patch("configmaps", name, metadata={"annotations": {"n": str(len(meddled))}})
            for name in {"kept", "pruned"} & children["configmaps"].keys():
                if name not in spec["maps"] or spec.get("release"):
                    cluster.patch("configmaps", name, metadata={"ownerReferences": None})
        return [config_map("kept", value="3")] if spec.get("release") else from_spec(spec)

    run_operator(registry)
    cluster.create("widgets", "w", spec={"maps": dict.fromkeys(["kept", "pruned", "busy", "busy-pruned"], "1")})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"maps": {"kept": "2", "busy": "2", "pruned": None, "busy-pruned": None}})
    cluster.wait_converged("widgets", "w")
    assert values(cluster) == {"kept": "2", "busy": "2", "pruned": "1"} and meddled

    cluster.patch("widgets", "w", spec={"release": True})
    wait_for_error(cluster, "ConfigMap kept cannot be applied: an object of that name exists")
    assert values(cluster)["kept"] == "2" and "ownerReferences" not in cluster.get("configmaps", "kept")["metadata"]


def test_recreate_spares_a_service_that_asks_for_what_another_holds(cluster, registry, run_operator):
    def service(name, address=None, port=None):
        spec = {"type": "NodePort", "ports": [{"port": 80} | ({"nodePort": port} if port else {})]}
        spec |= {"clusterIP": address} if address else {}
        return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}

    def held_by(name):
        spec = cluster.get("services", name)["spec"]
        return spec["clusterIP"], spec["ports"][0]["nodePort"]

    @hookop.on.sync("widgets", children={"services": "Recreate"})
    def exposed(spec):
        mine = service("mine", spec.get("address"), spec.get("port"))
        if "class" in spec:
            mine["spec"] |= {"type": "LoadBalancer", "loadBalancerClass": spec["class"]}
        return [mine]

    cluster.apply(service("other"))
    their_address, their_port = held_by("other")
    run_operator(registry)
    cluster.create("widgets", "w", spec={})
    cluster.wait_converged("widgets", "w")
    first, (address, port) = uid_of(cluster, "services", "mine"), held_by("mine")
    for spec, field in (({"port": their_port}, "nodePort"), ({"address": their_address, "port": port}, "clusterIP")):
        cluster.patch("widgets", "w", spec=spec)
        wait_for_error(cluster, field)
        assert uid_of(cluster, "services", "mine") == first

    cluster.patch("widgets", "w", spec={"address": address, "class": "example.com/a"})
    cluster.wait_converged("widgets", "w")
    second = uid_of(cluster, "services", "mine")
    cluster.patch("widgets", "w", spec={"class": "example.com/b"})  # immutable, and its own address and port are no bar
    cluster.wait_converged("widgets", "w")
    assert held_by("mine") == (address, port) and uid_of(cluster, "services", "mine") != second


def test_recreate_spares_a_child_whose_replacement_exceeds_a_quota(cluster, registry, run_operator):
    @hookop.on.sync("widgets", children={"persistentvolumeclaims": "Recreate"})
    def claim(spec):
        wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": spec["storage"]}}}
        return [{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "c"}, "spec": wanted}]

    run_operator(registry)
    cluster.create("widgets", "w", spec={"storage": "1Gi"})
    cluster.wait_converged("widgets", "w")
    hard = {"requests.storage": "2Gi"}
    cluster.create("resourcequotas", "q", spec={"hard": hard})
    cluster.patch(
        "resourcequotas", "q", subresource="status", status={"hard": hard, "used": {"requests.storage": "1Gi"}}
    )
    wait_until(lambda: cluster.get("resourcequotas", "q")["status"].get("used"), "the quota to count")
    cluster.patch("widgets", "w", spec={"storage": "3Gi"})
    wait_for_error(cluster, "exceeded quota")
    assert "deletionTimestamp" not in cluster.get("persistentvolumeclaims", "c")["metadata"]
