import pytest


@pytest.fixture
def member(replica, monkeypatch):
    """With a Lease so long that only a release can explain a move, and renewals as of a short one."""
    for module in ("lease", "shards"):
        monkeypatch.setattr(f"hookop.election.{module}.RENEWAL", 0.002)
        monkeypatch.setattr(f"hookop.election.{module}.LOOK", 0.001)
    return lambda handlers, **options: replica(handlers, **({"shards": 2, "lease_duration": 90} | options))
