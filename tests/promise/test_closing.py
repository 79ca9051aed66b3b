"""A pass is closed from memory, but only if the object is just as the pass left it."""

import pytest

from hookop.controller.controller import _closes
from hookop.controller.store import Entry
from hookop.core import storage
from hookop.core.documents import annotations_of, merged
from hookop.core.status import ObjectState
from hookop.protocol import LoopReport
from hookop.reconciler.reconciler import _Reconciliation
from tests.promise import jobs
from tests.promise.api_server import KEYS
from tests.promise.machine import Machine


@pytest.fixture
def machine():
    """Its update handler has succeeded, and nothing of that is stored."""
    machine = Machine(["field"], stamped=True, b=None, settled=True)
    machine.settle()
    machine.set("a", 1, stamped=True)
    machine.turn(machine.body, save_midway=False)
    machine.handlers_go_on("success")
    yield machine
    machine.kill()
    machine.loop.close()


@pytest.fixture
def from_memory(machine, monkeypatch):
    """Make one call, and tell whether it took the progress from memory."""
    found, remembered = [], _Reconciliation._remembered
    monkeypatch.setattr(_Reconciliation, "_remembered", lambda call: found.append(remembered(call)) or found[-1])

    def call():
        machine.turn(machine.body, save_midway=False)
        return found[-1] is not None

    return call


def test_a_pass_whose_write_has_succeeded_is_closed_with_no_further_call(machine):
    machine.turn(machine.body)
    assert machine.closed_at is machine.body and not machine.reconciler.unstored()


def test_a_loop_that_calls_again_is_answered_from_memory(machine, from_memory, monkeypatch):
    monkeypatch.setattr(machine.reconciler, "close", lambda *_: False)
    machine.turn(machine.body)
    stored = machine.body
    assert from_memory()
    assert machine.body is stored and not machine.reconciler.unstored()


@pytest.mark.parametrize(("value", "stamped"), [(2, True), (2, False), (True, False)])
def test_an_edit_that_came_meanwhile_is_handled(machine, from_memory, value, stamped):
    """In Python, True == 1."""
    seen = machine.body
    machine.history.append(merged(seen, {"spec": {"a": 3}}))  # or the model would take True for no edit
    machine.set("a", value, stamped)
    machine.turn(seen)
    assert machine.closed_at is not machine.body and machine.reconciler.unstored()
    assert not from_memory()
    machine.settle()
    assert machine.effects[jobs.UPDATE.thing] == jobs.Effect(jobs.UPDATE.value(machine.body), "success")


@pytest.mark.parametrize(
    "foreign",
    [
        {"status": {"ready": True}},
        {"metadata": {"finalizers": None}},
        {"metadata": {"deletionTimestamp": "now"}},
        {"metadata": {"ownerReferences": [{"uid": "o"}]}},
        {"metadata": {"annotations": {KEYS.rerun: "1"}}},
        {"metadata": {"annotations": {KEYS.paused: "true"}}},
    ],
    ids=str,
)
def test_a_foreign_write_in_the_answer_leaves_the_pass_to_the_next_call(machine, foreign):
    seen = machine.body
    machine.commit(merged(seen, foreign))
    machine.may_repeat = True  # for the trigger
    machine.turn(seen)
    assert machine.closed_at is not machine.body and machine.reconciler.unstored()
    machine.settle()


def test_a_failed_write_is_made_again(machine, from_memory):
    reply, _ = machine.turn(machine.body, delivered=0)
    assert not reply.orders.close(machine.body, LoopReport())
    assert machine.verdicts() == {ObjectState.BEHIND}
    assert not from_memory()
    assert machine.verdicts() == {ObjectState.CONVERGED}


def test_the_same_text_from_another_writer_is_not_trusted(machine, from_memory):
    reply, _ = machine.turn(machine.body, delivered=0)
    machine.commit(merged(machine.body, {"metadata": {"annotations": reply.annotations}}), "kubectl")
    assert not reply.orders.close(machine.body, LoopReport())
    assert not from_memory()
    assert machine.verdicts() == {ObjectState.BEHIND}


@pytest.mark.parametrize(("later", "closed"), [({}, True), ({"resourceVersion": "8"}, False), ({"uid": "v"}, False)])
def test_the_loop_closes_a_pass_only_if_the_watch_has_brought_nothing_later(later, closed):
    written = {"metadata": {"uid": "u", "name": "w", "resourceVersion": "7"}}
    latest = Entry.of(merged(written, {"metadata": later}))
    assert _closes(lambda *_: True, written, LoopReport(), latest) is closed


def test_progress_is_equal_whatever_its_bases_and_version(machine):
    """Or an object at rest would be written to without end."""
    text = annotations_of(machine.body)[KEYS.progress]
    one, other = storage.load(text).progress, storage.load(text.replace('"apiVersion":"', '"apiVersion":"x')).progress
    assert one.api_version != other.api_version
    assert (one == other, one != other) == (True, False)
