"""The model holds the shipped rules to the promise, and finds it broken when any one of them is taken out."""

import logging
import os
from collections import Counter

import pytest
from msgspec.structs import replace

from hookop.core import plan, planner, records, steady, storage
from hookop.core.ledger import Ledger
from hookop.core.plan import _LifePlanner
from hookop.core.progress import Record
from hookop.core.snapshot import Snapshot
from hookop.core.trust import Doubt
from hookop.handlers import dependencies
from hookop.reconciler import reconciler
from hookop.reconciler.matcher import Matcher
from hookop.reconciler.related import Related
from tests.promise.machine import Machine
from tests.promise.verify import SCENARIOS, BrokenError, Search
from tests.promise.walks import walk

SEED = int(os.environ.get("MACHINE_SEED", 1))
EXAMPLES = int(os.environ.get("MACHINE_EXAMPLES", 1000))

EARLY, BROKEN, NO_CLEANUP = "converged too early|converged while", "the promise is broken", "without (its )?cleanup"


@pytest.fixture(autouse=True)
def _quiet():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


def test_the_promise_holds_on_random_walks_through_the_real_reconciler():
    walk(Machine, SEED, EXAMPLES)


def test_what_is_spared_for_an_object_at_rest_would_have_changed_nothing(monkeypatch):
    """Each plan is made again the long way, from the text on the object, and each call that was spared is made."""
    taken, remembered = Counter(), reconciler._Reconciliation._remembered

    def as_stored(progress):
        return progress and storage.dump(replace(progress, finalizers=()), 1)

    def checked_memory(call):
        if found := remembered(call):
            taken["memory"] += 1
            read = storage.load(call._snapshot.progress_text)
            assert (found, as_stored(found.progress)) == (read, as_stored(read.progress))
        return found

    def checked_plan(situation, handlers, filters):
        with monkeypatch.context() as patch:
            patch.setattr(plan, "owes_nothing", lambda *_: False)
            long = plan.plan(situation, handlers, filters)
        short = plan.plan(situation, handlers, filters)
        if situation.stored and plan.owes_nothing(situation.snapshot, situation.stored, handlers):
            taken["edited" if short.runs else "at rest"] += 1
        assert (short, as_stored(short.progress)) == (long, as_stored(long.progress))
        return short

    def checked_close(life, body, *faults, turn=Machine.turn, **more):
        before, ending = life.closed_at, turn(life, body, *faults, **more)
        if life.closed_at is not before:
            taken["closed"] += 1
            state = life.reconciler._in_flight["u"]
            kept = [getattr(state, name) for name in state.__slots__]
            reply, wrote = turn(life, life.body)
            assert not (wrote or life.halfway or reply.resync_after_seconds), "the call that was spared had work"
            assert kept == [getattr(state, name) for name in state.__slots__]
        return ending

    monkeypatch.setattr(Machine, "turn", checked_close)
    monkeypatch.setattr(reconciler._Reconciliation, "_remembered", checked_memory)
    monkeypatch.setattr(reconciler, "plan", checked_plan)
    walk(Machine, SEED, EXAMPLES // 4)
    assert taken.keys() == {"closed", "memory", "edited", "at rest"}


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_the_promise_holds_in_every_interleaving_of_a_few_edits_and_a_fault(scenario):
    assert Search(scenario).run(edits=2, faults=1) > 1000


def search_ever_wider(scenario):
    search = Search(scenario)
    for edits, faults in ((0, 0), (1, 0), (1, 1), (2, 1), (2, 2)):
        search.run(edits, faults)


def cleanup_is_left(ledger):
    return ledger.tally("delete").left > 0 if ledger._snapshot.terminating else ledger._plan.needs_finalizer


def with_the_base_alone(life, handler, reason, ask=_LifePlanner._ask_filters):
    record = life.records[handler.id]
    view = life.snapshot.view(handler.path, handler.id)
    life.records[handler.id] = replace(record, tried=tuple(key for key in record.tried if key == view.digest))
    ask(life, handler, reason)


def shown_by_its_inputs(life, handler, reason, shown=_LifePlanner._shown_behind):
    return handler.id in life.outdated or shown(life, handler, reason)


def blind_to_a_pause(snapshot, *arguments, init=Snapshot.__init__):
    init(snapshot, *arguments)
    snapshot.paused = False


# What is taken out, the features in which the machine finds that, and the scenario in which the search does.
# From the fourth to the tenth, each puts back the rule that release 0.1.0 had.
WEAKENINGS = {
    "rule 1 without the number": (Record, "moved", lambda r, view: r.digest != view.digest, "field", "create"),
    "rule 1 without the digest": (Record, "moved", lambda r, view: r.seq != view.seq, "field", "create"),
    "no mark before an attempt": (_LifePlanner, "_shown_behind", lambda *_: True, "field", "create"),
    "any progress is trusted": (Doubt, "of", lambda *_: None, "rollback", "rolled-back"),
    "a filter on status is not recorded": (Matcher, "read_status", lambda *_: False, "result", "filters on status"),
    "half-applied values are forgotten": (_LifePlanner, "_ask_filters", with_the_base_alone, "value", "a value"),
    "a failure is lost in a rename": (Record, "troubled", False, "rename", "renames"),
    "dropped handlers are forgotten": (records, "_remains", lambda r: Record(seq=0, digest=""), "drop", "add and drop"),
    "cleanup has one pass": (Ledger, "needs_finalizer", property(cleanup_is_left), "cleanup chain", "delete"),
    "every generation is a change": (steady, "_RESTLESS_KINDS", (), "generation", "generation"),
    "related objects are no input": (Related, "_digests", lambda _: {}, "related", "a related Secret"),
    "results are no input": (planner, "result_digests", lambda _, ids: dict.fromkeys(ids, ""), "after", "one after"),
    "nobody waits": (_LifePlanner, "_awaited", lambda *_: [], "after", "one after"),
    "no mark for a Secret": (_LifePlanner, "_shown_behind", shown_by_its_inputs, "related", "a related Secret"),
    "a revision is no input": (dependencies, "_agreed", lambda *_: None, "revision", "revisions"),
    "a pause is not seen": (Snapshot, "__init__", blind_to_a_pause, "pause", "pausing"),
}


@pytest.mark.parametrize("weakening", WEAKENINGS)
def test_the_model_finds_a_fault_when_a_rule_is_taken_out(weakening, monkeypatch):
    *change, feature, scenario = WEAKENINGS[weakening]
    monkeypatch.setattr(*change)
    faults = f"{EARLY}|{BROKEN}|{NO_CLEANUP}|never comes to rest|out of turn|is paused, but|does not read so|rests, but"
    with pytest.raises(AssertionError, match=faults):
        walk(Machine, 1, 5000, features=[feature])
    with pytest.raises(BrokenError, match=faults):
        search_ever_wider(next(each for each in SCENARIOS if scenario in each.name))
