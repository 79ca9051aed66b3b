"""pytest fixtures. Put `pytest_plugins = ["hookop.testing.fixtures"]` in conftest.py."""

import contextlib
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from hookop.local.control_plane import ControlPlane
from hookop.testing.cluster import Cluster
from hookop.testing.loading import Handlers
from hookop.testing.operators import RunningOperator


@pytest.fixture(scope="session")
def control_plane() -> Iterator[ControlPlane]:
    """A real etcd and kube-apiserver, shared by all tests."""
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def cluster(control_plane: ControlPlane, monkeypatch: pytest.MonkeyPatch) -> Iterator[Cluster]:
    """A client with a fresh namespace. KUBECONFIG is set, so that handlers' own clients find the same cluster."""
    monkeypatch.setenv("KUBECONFIG", str(control_plane.kubeconfig))
    with Cluster(control_plane.kubeconfig, f"test-{secrets.token_hex(4)}") as client:
        client.create("namespaces", client.namespace)
        yield client


@pytest.fixture
def run_operator(cluster: Cluster) -> Iterator[Callable[..., RunningOperator]]:
    """`run_operator("handlers.py")` starts an operator in that namespace, until the test ends."""
    with contextlib.ExitStack() as stack:

        def run(handlers: Handlers, **options: Any) -> RunningOperator:
            return stack.enter_context(RunningOperator(cluster, handlers, **options))

        yield run
