"""The chart's split mode, with only the permissions that it grants. Local processes stand in for its pods."""

import base64
import subprocess
from pathlib import Path

import httpx
import pytest

from hookop.local.binaries import installed
from hookop.local.processes import free_port
from hookop.testing import wait_until
from tests.support.processes import run_hookop

CHART = Path(__file__).parents[2] / "charts/hookop"


@pytest.mark.usefixtures("example_crd")
def test_the_charts_two_services_run_the_example(cluster, control_plane, example, spawn, tmp_path, monkeypatch):
    def helm(*arguments):
        command = [installed("helm", "kubernetes-helm") / "helm", *arguments, "-n", cluster.namespace]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def start(deployment, *overrides):
        arguments = cluster.get("deployments", deployment)["spec"]["template"]["spec"]["containers"][0]["args"]
        return spawn(*arguments, *overrides, env={"KUBECONFIG": str(kubeconfig)}, cwd=example)

    for name in ("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"):
        monkeypatch.setenv(name, str(tmp_path / "helm"))
    values, port = tmp_path / "values.yaml", free_port()
    values.write_text(run_hookop("manifests", example / "handlers.py", "-n", cluster.namespace, "--name=split").stdout)
    chosen = f"--set=image.repository=operator,service.port={port},split.enabled=true,handlers.files={{handlers.py}}"
    helm("install", "op", CHART, "-f", values, chosen)
    account = cluster.request("POST", cluster.url("serviceaccounts", "op", subresource="token"), {"spec": {}})
    (token_file := tmp_path / "token").write_text(token := account["status"]["token"])
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "k", {"token": token}, namespace=cluster.namespace)

    # No DNS serves the Service's name here, so the loop calls localhost, and the Service is made to lead there too.
    cluster.patch("services", "op", spec={"type": "ExternalName", "externalName": "localhost"})
    server = start("op", f"--listen=127.0.0.1:{port}").wait_ready()
    ca_file = tmp_path / "ca.crt"
    ca_file.write_bytes(base64.b64decode(cluster.get("secrets", "hookop-split-tls")["data"]["ca.crt"]))
    files = [f"--reconcile-token-file={token_file}", f"--reconcile-ca-file={ca_file}"]
    loop = start(
        "op-watch",
        f"--reconcile-url=https://127.0.0.1:{port}",
        f"--listen=127.0.0.1:{(loop_port := free_port())}",
        *files,
    )

    cluster.apply(example / "app.yaml")
    cluster.wait_converged("apps.example.com", "shop", operator="split")
    cluster.patch("apps.example.com", "shop", spec={"port": None})
    wait_until(lambda: cluster.get("services", "shop") is None, "the Service to be pruned")
    assert cluster.get("apps.example.com", "shop")["status"] == {"readyReplicas": 0}
    container = cluster.get("deployments", "op-watch")["spec"]["template"]["spec"]["containers"][0]
    assert f"--listen=:{container['ports'][0]['containerPort']}" in container["args"]
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):  # a kubelet verifies no certificate either
        url = f"https://127.0.0.1:{loop_port}{container[probe]['httpGet']['path']}"
        assert httpx.get(url, verify=False, trust_env=False).is_success
    assert (loop.stop(), server.stop()) == (0, 0)
    assert "forbidden" not in server.log + loop.log
    helm("uninstall", "op")
