"""What hookop asks of each dependency. `make test-lowest` runs this with the lowest versions that it allows."""

import base64
import json
import os
import ssl
import subprocess
import sys

import httpx
import pytest

from hookop import floors
from hookop.local.processes import free_port
from hookop.testing import ApiError
from hookop.tls import certificates
from tests.support.processes import run_hookop

HANDLERS = """
from typing import Literal

from kubernetes_asyncio.client import ApiException, CoreV1Api
from pydantic import BaseModel, Field

import hookop

class OldSpec(BaseModel):
    size: int

class Spec(BaseModel):
    litres: int = Field(gt=0)
    wood: Literal["oak", "ash"] | None = "oak"

Cask = hookop.kind("test.example", "Cask", {"v1alpha1": OldSpec, "v1": Spec})

@hookop.on.convert(Cask, "v1alpha1", "v1")
def upgrade(spec: OldSpec) -> Spec:
    return Spec(litres=spec.size)

@hookop.on.convert(Cask, "v1", "v1alpha1")
def downgrade(spec: Spec) -> OldSpec:
    return OldSpec(size=spec.litres)

@hookop.on.validate(Cask)
def small(spec: Spec):
    if spec.litres > 100:
        raise hookop.AdmissionError("too large", code=400)

@hookop.on.change(Cask)
async def filled(spec: Spec, namespace, client):
    core = CoreV1Api(client.api)
    try:
        await core.read_namespaced_config_map("none", namespace, _request_timeout=30)
    except ApiException as error:
        phase = (await core.read_namespace(namespace)).status.phase
        return f"{spec.litres} in {spec.wood}, {error.status}, {phase}"
"""

KOPF_HANDLERS = """
import kopf
from kubernetes_asyncio import client

@kopf.on.create("widgets")
async def looked(namespace, **_):
    async with client.ApiClient() as api:
        return (await client.CoreV1Api(api).read_namespace(namespace)).status.phase

@kopf.on.delete("widgets")
def gone(logger, **_):
    logger.info("It has gone")
"""


def test_a_kind_with_two_versions_through_the_webhooks_the_routes_and_the_commands(
    control_plane, cluster, own_kubeconfig, spawn, tmp_path
):
    (handlers := tmp_path / "handlers.py").write_text(HANDLERS)
    printed = run_hookop("crds", handlers)
    assert printed.returncode == 0, printed.stderr
    (crds := tmp_path / "crds.yaml").write_text(printed.stdout)
    cluster.apply(crds)
    bundle, address = certificates.self_signed(["127.0.0.1"]), f"127.0.0.1:{free_port()}"
    assert certificates.flaw(bundle) is None
    flags = ["--kubeconfig", own_kubeconfig, "-n", cluster.namespace, "--name", "casks"]
    operator = spawn("run", handlers, *flags, "--listen", address, "--webhook-url", f"https://{address}").wait_ready()

    old = f"/apis/test.example/v1alpha1/namespaces/{cluster.namespace}/casks"
    cask = {"apiVersion": "test.example/v1alpha1", "kind": "Cask", "metadata": {"name": "c"}, "spec": {"size": 1}}
    assert "1" in cluster.request("POST", old, cask)["metadata"]["annotations"].values()
    with pytest.raises(ApiError, match="too large"):
        cluster.patch("casks", "c", spec={"litres": 101})
    cluster.patch("casks", "c", spec={"litres": 2})
    waited = run_hookop("wait", "casks/c", *flags)
    assert waited.returncode == 0, waited.stderr
    stored = cluster.request("GET", f"{old}/c")
    assert stored["spec"] == {"size": 2} and stored["status"]["filled"] == "2 in oak, 404, Active"

    conversion = cluster.get("crd", "casks.test.example")["spec"]["conversion"]["webhook"]["clientConfig"]
    trust = ssl.create_default_context(cadata=base64.b64decode(conversion["caBundle"]).decode())
    headers = {"Authorization": f"Bearer {control_plane.token}"}
    with httpx.Client(
        base_url=f"https://{address}", verify=trust, headers=headers, trust_env=False, timeout=90
    ) as http:
        assert [each["name"] for each in http.get("/v1/objects").json()["items"]] == ["c"]
        assert http.get("/v1/objects", params={"limit": "many"}).status_code == 422
        assert "/v1/watch" in http.get("/openapi.json").json()["paths"]
        assert 'handler="filled"' in http.get("/metrics").text
        with http.stream("GET", "/v1/watch") as response:
            events = map(json.loads, response.iter_lines())
            assert next(each for each in events if each["type"] == "object")["object"]["name"] == "c"
            cluster.delete("casks", "c")
            assert next(each for each in events if each["type"] == "deleted")["object"]["name"] == "c"
    cluster.delete("crd", "casks.test.example")
    assert operator.stop() == 0 and "Traceback" not in operator.log


def test_a_kopf_operator_with_its_own_client(cluster, spawn, tmp_path):
    (handlers := tmp_path / "handlers.py").write_text(KOPF_HANDLERS)
    operator = spawn("run", "--kopf", handlers, "--standalone", "-n", cluster.namespace).wait_ready()
    cluster.create("widgets", "w", spec={})
    assert cluster.wait_for("widgets", "w", lambda body: body["status"])["status"] == {"looked": "Active"}
    cluster.delete("widgets", "w")
    cluster.wait_gone("widgets", "w")
    assert operator.stop() == 0 and "It has gone" in operator.log


def installed(folder, name, version):
    """The environment in which this version's metadata is found first."""
    (record := folder / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    return {"PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])}


def test_a_version_that_is_too_old_gets_one_message(tmp_path):
    env, floor = installed(tmp_path, "pydantic", "1.10.13"), floors.declared()["pydantic"]
    message = f"hookop needs pydantic {floor} or later, and 1.10.13 is installed: pip install 'pydantic>={floor}'.\n"
    command = run_hookop("run", "handlers.py", env=env)
    assert (command.returncode, command.stderr) == (1, f"Error: {message}")
    program = [sys.executable, "-c", "import hookop"]
    imported = subprocess.run(program, capture_output=True, text=True, env=os.environ | env)
    assert imported.stderr.endswith(f"ImportError: {message}")


def test_an_old_kubernetes_asyncio_is_refused_only_to_the_handler_that_asks_for_it(cluster, spawn, tmp_path):
    source = "import hookop\n@hookop.on.create('widgets')\nasync def asks(client):\n    client.api\n"
    (handlers := tmp_path / "handlers.py").write_text(source)
    env = installed(tmp_path, "kubernetes-asyncio", "9.1.0")
    operator = spawn("run", handlers, "--standalone", "-n", cluster.namespace, env=env).wait_ready()
    cluster.create("widgets", "w", spec={})
    operator.wait_for("client.api needs kubernetes-asyncio")
