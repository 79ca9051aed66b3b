from hookop.testing import wait_until
from tests.support.children import wait_for_error

APPS = "apps.example.com"


def test_the_example_repairs_drift_prunes_and_leaves_nothing_behind(cluster, run_operator, example):
    def spec():
        return cluster.get("deployments", "shop")["spec"]

    def settings():
        return cluster.get("configmaps", "shop-settings")["data"]

    assert len((example / "handlers.py").read_text().splitlines()) < 60
    run_operator(example / "handlers.py")
    cluster.apply(example / "app.yaml")
    cluster.wait_converged(APPS, "shop")
    assert settings() == {"LOG_LEVEL": "debug", "REGION": "north"}
    assert cluster.get("services", "shop")["spec"]["ports"][0]["targetPort"] == 8080

    cluster.patch("deployments", "shop", subresource="status", status={"replicas": 2, "readyReplicas": 2})
    wait_until(lambda: cluster.get(APPS, "shop")["status"] == {"readyReplicas": 2}, "the children's status")

    cluster.patch("deployments", "shop", subresource="scale", spec={"replicas": 9})
    wait_until(lambda: spec()["replicas"] == 2, "the drift to be repaired")

    template = spec()["template"]
    cluster.patch("configmaps", "defaults", data={"REGION": "south"})
    wait_until(lambda: spec()["template"] != template, "new settings to roll the pods")
    assert settings()["REGION"] == "south"

    cluster.patch(APPS, "shop", spec={"port": None})
    cluster.wait_converged(APPS, "shop")
    assert cluster.get("services", "shop") is None

    cluster.patch(APPS, "shop", spec={"defaults": "missing"})
    wait_for_error(cluster, "there is no ConfigMap missing", APPS, "shop")
    assert settings()["REGION"] == "south"

    cluster.delete(APPS, "shop")
    cluster.wait_gone("deployments", "shop", timeout=120)
    cluster.wait_gone("configmaps", "shop-settings")
    assert cluster.get("configmaps", "defaults")
