import os

import pytest

from tests.support.collector import Collector


@pytest.fixture(autouse=True)
def no_inherited_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def collector():
    with Collector() as running:
        yield running
