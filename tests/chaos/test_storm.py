import pytest

from tests.chaos import storm


@pytest.mark.timeout(600)
def test_a_short_storm_leaves_nothing_behind(tmp_path):
    quiet = {"quiet_seconds": 1, "quiet_restart": "stop the leader"}  # which spares a wait for the Lease
    violations, figures = storm.run(tmp_path, objects=20, edits=300, faults=6, seed=2, **quiet)
    assert violations == {name: [] for name in violations}
    assert all(figures[fault] for fault in storm.FAULTS)
    assert figures["releases that ran handlers"] > 2
    for name in ("replaces that rolled progress back", "children edited", "children deleted", "children pruned"):
        assert figures[name]
    assert figures["attempts that ended in a pause"]
    assert figures["of them checked with their children"]
    for name in ("rotations that undid the last", "edits during a pause", "rotations while no operator ran"):
        assert figures[name]
    for scene in ("a Secret taken back", "a revision taken back", "a revision carried on"):
        assert figures[f"{scene}: logins done at the kill"]
        assert figures[f"{scene}: logins cut short"]


@pytest.mark.timeout(600)
def test_nor_does_one_with_three_replicas_and_eight_shards(tmp_path):
    quiet = {"quiet_seconds": 1, "quiet_restart": "stop the leader"}
    violations, figures = storm.run(tmp_path, objects=32, edits=300, faults=8, seed=2, shards=8, **quiet)
    assert violations == {name: [] for name in violations}
    assert all(figures[fault] for fault in storm.ShardedStorm.FAULTS)
    assert all(figures["shards taken, and handed over to even out"])
    assert figures["attempts that ended in a pause"]
    assert figures["a rollout taken back: logins cut short"]
