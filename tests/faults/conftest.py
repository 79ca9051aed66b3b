import pytest

from tests.support.proxy import Proxy


@pytest.fixture
def proxy(control_plane):
    with Proxy(control_plane.url) as running:
        yield running


@pytest.fixture
def through_proxy(control_plane, proxy, tmp_path):
    """A kubeconfig."""
    return str(control_plane.write_kubeconfig(tmp_path / "proxied", {"token": control_plane.token}, server=proxy.url))
