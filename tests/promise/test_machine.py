import os

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from hookop.core.plan import _Planner
from hookop.core.progress import Record
from tests.promise.machine import Machine

SEED = int(os.environ.get("MACHINE_SEED", 1))
EXAMPLES = int(os.environ.get("MACHINE_EXAMPLES", 400))


def search(examples, **options):
    chosen = settings(
        max_examples=examples,
        stateful_step_count=40,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        **options,
    )
    run_state_machine_as_test(seed(SEED)(lambda: Machine()), settings=chosen)


def test_the_promise_holds_under_edits_failures_crashes_and_late_writes():
    search(EXAMPLES)


WEAKENINGS = {
    "rule 1 without the number": (Record, "moved", lambda record, view: record.digest != view.digest),
    "rule 1 without the digest": (Record, "moved", lambda record, view: record.seq != view.seq),
    "no rule 2": (_Planner, "_shown_behind", lambda planner, handler, reason: True),
}


@pytest.mark.parametrize("weakening", WEAKENINGS)
def test_the_machine_finds_the_promise_broken_when_a_rule_is_taken_out(weakening, monkeypatch):
    monkeypatch.setattr(*WEAKENINGS[weakening])
    with pytest.raises(AssertionError, match="the promise is broken"):
        search(5000, phases=[Phase.generate])
