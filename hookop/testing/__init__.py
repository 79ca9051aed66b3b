"""Test an operator against a real API server.

In conftest.py, `pytest_plugins = ["hookop.testing.fixtures"]` provides the fixtures `control_plane`, `cluster`
and `run_operator`. The classes here work without pytest too.
"""

from hookop.kube.errors import ApiError
from hookop.local.control_plane import ControlPlane
from hookop.testing.cluster import Cluster
from hookop.testing.operators import RunningOperator
from hookop.testing.waiting import wait_until

__all__ = ["ApiError", "Cluster", "ControlPlane", "RunningOperator", "wait_until"]
