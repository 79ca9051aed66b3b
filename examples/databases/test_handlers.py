"""Run with `pytest examples/databases`."""

from pathlib import Path

pytest_plugins = ["hookop.testing.fixtures"]

HERE = Path(__file__).parent


def test_the_status_follows_the_size(cluster, run_operator):
    cluster.apply(HERE / "crd.yaml")
    run_operator(HERE / "handlers.py")

    cluster.create("databases", "orders", spec={"size": 1})
    cluster.patch("databases", "orders", spec={"size": 2})
    assert cluster.wait_converged("databases", "orders")["status"]["provision"] == {"size": 2}

    cluster.delete("databases", "orders")
    cluster.wait_gone("databases", "orders")
