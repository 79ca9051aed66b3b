"""A pass is closed without reading its progress back, but only if the object is just as the pass left it."""

import pytest

from hookop.core import storage
from hookop.core.documents import annotations_of, merged
from hookop.core.status import ObjectState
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


def test_a_pass_whose_write_has_succeeded_is_closed_from_memory(machine, from_memory):
    machine.turn(machine.body)
    stored = machine.body
    assert from_memory()
    assert machine.body is stored and not machine.reconciler.has_unstored()


@pytest.mark.parametrize("stamped", [True, False])
def test_an_edit_that_came_meanwhile_is_handled(machine, from_memory, stamped):
    seen = machine.body
    machine.set("a", 2, stamped)
    machine.turn(seen)
    assert not from_memory()
    machine.settle()
    assert machine.effects[jobs.UPDATE.thing] == jobs.Effect(jobs.UPDATE.value(machine.body), "success")


def test_a_failed_write_is_made_again(machine, from_memory):
    machine.turn(machine.body, delivered=0)
    assert machine.verdicts() == {ObjectState.BEHIND}
    assert not from_memory()
    assert machine.verdicts() == {ObjectState.CONVERGED}


def test_the_same_text_from_another_writer_is_not_trusted(machine, from_memory):
    reply, _ = machine.turn(machine.body, delivered=0)
    machine.commit(merged(machine.body, {"metadata": {"annotations": reply.annotations}}), "kubectl")
    assert not from_memory()
    assert machine.verdicts() == {ObjectState.BEHIND}


def test_progress_is_equal_whatever_its_bases_and_version(machine):
    """Or an object at rest would be written to without end."""
    text = annotations_of(machine.body)[KEYS.progress]
    one, other = storage.load(text).progress, storage.load(text.replace('"apiVersion":"', '"apiVersion":"x')).progress
    assert one.api_version != other.api_version
    assert (one == other, one != other) == (True, False)
