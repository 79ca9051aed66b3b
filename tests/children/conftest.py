import contextlib
from pathlib import Path

import pytest

from hookop.testing import Cluster
from tests.support.halves import Halves


@pytest.fixture(scope="session")
def example():
    return Path(__file__).parents[2] / "examples" / "apps"


@pytest.fixture(scope="session")
def example_crd(control_plane, example):
    with Cluster(control_plane.kubeconfig) as admin:
        admin.apply(example / "crd.yaml")


@pytest.fixture
def cluster(cluster, example_crd):
    """The garbage collector takes up to 30 s to notice a CRD, so the example's goes in with the first test."""
    return cluster


@pytest.fixture
def halves(cluster, spawn, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Halves(cluster, spawn, tmp_path, stack)
