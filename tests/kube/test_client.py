"""hookop takes only a part of kubernetes-asyncio."""

import asyncio
import subprocess
import sys

import pytest

from hookop.kube.client import Client
from hookop.kube.credentials import DefaultLogin
from hookop.kube.errors import UnreachableError
from hookop.local.processes import free_port


def test_its_models_are_not_loaded_yet_handlers_can_import_it_whole():
    script = """
import gc, hookop.kube.client
assert not [kind for kind in gc.get_objects() if isinstance(kind, type) and kind.__name__ == "V1Pod"]
import kubernetes_asyncio
assert kubernetes_asyncio.client.V1Pod and kubernetes_asyncio.client.ApiClient is not object
assert kubernetes_asyncio.config.kube_config.ApiClient is kubernetes_asyncio.client.ApiClient
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("bypassed", [False, True])
def test_the_proxy_variables_are_honoured(control_plane, tmp_path, monkeypatch, bypassed):
    proxy_port, server_port = free_port(), free_port()  # nothing listens on either, so the error names the one tried
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.2" if bypassed else "")
    config = control_plane.write_kubeconfig(tmp_path / "c", {"token": "t"}, server=f"https://127.0.0.2:{server_port}")

    async def ask():
        async with Client(DefaultLogin(str(config))) as client:
            await client.get("/api")

    tried = f"127.0.0.2:{server_port}" if bypassed else f"127.0.0.1:{proxy_port}"
    with pytest.raises(UnreachableError, match=f"Cannot connect to host {tried}"):
        asyncio.run(ask())
