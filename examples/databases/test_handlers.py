"""Run with `pytest examples/databases`."""

from pathlib import Path

import handlers
import pytest

from hookop.testing import call

pytest_plugins = ["hookop.testing.fixtures"]

HERE = Path(__file__).parent


def test_provision_reports_the_size():
    assert call(handlers.provision, spec={"size": 1}).result == {"size": 1}
    assert call(handlers.provision, spec={"size": 2}, old={"size": 1}).body.status == {"provision": {"size": 2}}


def test_a_database_needs_a_size():
    with pytest.raises(KeyError, match="size"):
        call(handlers.provision, spec={})


def test_the_status_follows_the_size(cluster, run_operator):
    cluster.apply(HERE / "crd.yaml")
    run_operator(HERE / "handlers.py")

    cluster.create("databases", "orders", spec={"size": 1})
    cluster.patch("databases", "orders", spec={"size": 2})
    assert cluster.wait_converged("databases", "orders")["status"]["provision"] == {"size": 2}

    cluster.delete("databases", "orders")
    cluster.wait_gone("databases", "orders")
