"""Test an operator: its handlers one by one with `call`, or all of it against a real API server.

In conftest.py, `pytest_plugins = ["hookop.testing.fixtures"]` provides the fixtures `control_plane`, `cluster`
and `run_operator`. The classes here work without pytest too.
"""

from hookop.kube.errors import ApiError
from hookop.local.control_plane import ControlPlane
from hookop.models.conversion import ConversionError
from hookop.testing.calls import acall, call
from hookop.testing.cluster import Cluster
from hookop.testing.conversions import convert
from hookop.testing.operators import RunningOperator
from hookop.testing.outcomes import Called, Event, NotCalledError
from hookop.testing.waiting import wait_until

__all__ = [
    "ApiError",
    "Called",
    "Cluster",
    "ControlPlane",
    "ConversionError",
    "Event",
    "NotCalledError",
    "RunningOperator",
    "acall",
    "call",
    "convert",
    "wait_until",
]
