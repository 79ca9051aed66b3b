"""The run history keeps each run's numbers apart from the rest, and must not mix them up."""

from types import SimpleNamespace

from hookop.core.progress import Attempts, State
from hookop.status.history import RunHistory


def history_of(*runs):
    """Each is a handler and its error. The nth has seq n and takes n seconds; `tick` is a timer."""
    history = RunHistory([SimpleNamespace(resource="widgets", written=True)])
    for number, (handler, error) in enumerate(runs):
        call = SimpleNamespace(
            id=handler,
            reason="update",
            own={"seq": number},
            about=SimpleNamespace(resource="widgets", body={"metadata": {"uid": "u"}}),
            declaration=SimpleNamespace(traits=SimpleNamespace(recurring=handler == "tick")),
        )
        attempts = Attempts(state=State.FAILED if error else State.SUCCEEDED, error=error)
        history.attempted(call, SimpleNamespace(seconds=number, attempts=attempts))
    return [(run.handler, run.error, run.seq, run.seconds) for run in history.of("u")]


def test_the_ten_latest_runs_are_kept_newest_first():
    assert history_of(*((f"h{n}", None) for n in range(12))) == [(f"h{n}", None, n, n) for n in range(11, 1, -1)]


def test_a_recurring_run_replaces_the_last_that_ended_alike():
    found = history_of(("a", None), ("tick", None), ("tick", "broken"), ("b", None), ("tick", None))
    assert found == [("tick", None, 4, 4), ("b", None, 3, 3), ("tick", "broken", 2, 2), ("a", None, 0, 0)]
