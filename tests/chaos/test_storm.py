import pytest

from tests.chaos import storm


@pytest.mark.timeout(600)
def test_a_short_storm_leaves_nothing_behind(tmp_path):
    violations, figures = storm.run(tmp_path, objects=20, edits=300, faults=4, seed=1, quiet_seconds=1)
    assert all(figures[fault] for fault in storm.FAULTS)
    assert violations == dict.fromkeys(violations, 0)


def test_the_checks_see_what_they_look_for():
    def entry(pid, event, handler="threaded"):
        return {"pid": pid, "event": event, "name": "w", "handler": handler, "value": {"b": 0}}

    assert storm.overlaps([entry(1, "started"), entry(2, "overlapped"), entry(1, "succeeded")]) == 2
    body = {"metadata": {"name": "w"}, "spec": {"b": 0}, "status": {"threaded": {"b": 0}}}
    journal = [entry(1, "succeeded"), entry(1, "succeeded", "step1"), entry(1, "started", "step2")]
    assert storm.pairs_on_an_old_spec(journal, [body]) == 2
