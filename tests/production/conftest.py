import logging

import pytest


@pytest.fixture(autouse=True)
def _info_logs(caplog):
    caplog.set_level(logging.INFO, "hookop")


@pytest.fixture
def own_kubeconfig(control_plane, cluster, tmp_path):
    """Makes the test's namespace the operator's own, where its Lease and its Secret are."""
    user = {"token": control_plane.token}
    return control_plane.write_kubeconfig(tmp_path / "kubeconfig", user, namespace=cluster.namespace)


@pytest.fixture
def replica(run_operator, own_kubeconfig):
    """Like `run_operator`, but it takes part in the election."""
    defaults = {"standalone": False, "kubeconfig": str(own_kubeconfig), "webhook": False}
    return lambda handlers, **options: run_operator(handlers, **(defaults | options))
