"""Every handler runs for the latest spec, in the cases where operators have seen changes lost."""

import itertools
import logging
import textwrap
import time

import pytest

import hookop
from hookop.reconciler import reconciler
from tests.support.objects import handler_of, wait_for_state


def test_all_sub_handlers_end_on_the_second_of_two_quick_patches(cluster, start, gate):
    applied = {}

    @hookop.on.create("widgets", id="deploy")
    @hookop.on.update("widgets", id="deploy")
    async def deploy():
        for step in range(5):

            @hookop.subhandler(id=f"step{step}")
            async def apply(spec, step=step):
                if (spec["field"], step) == ("first", 2):
                    await gate.hold()
                applied[step] = spec["field"]

    start()
    cluster.create("widgets", "w", spec={"field": "initial"})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"field": "first"})
    gate.wait_reached()
    cluster.patch("widgets", "w", spec={"field": "second"})
    gate.open()
    cluster.wait_converged("widgets", "w")
    assert applied == dict.fromkeys(range(5), "second")


def test_a_corrected_spec_ends_the_wait_and_resets_the_retry_count(cluster, start, calls):
    @hookop.on.create("widgets", id="deploy")
    @hookop.on.update("widgets", id="deploy")
    def deploy(spec, retry):
        calls.add("deploy", field=spec["field"], retry=retry)
        if spec["field"] == "wrong":
            raise hookop.TemporaryError("no such thing", delay=3600)

    start()
    cluster.create("widgets", "w", spec={"field": "wrong"})
    wait_for_state(cluster, "deploy", "retrying")
    cluster.patch("widgets", "w", spec={"field": "right"})
    cluster.wait_converged("widgets", "w")
    assert [(call.field, call.retry) for call in calls] == [("wrong", 0), ("right", 0)]


def test_handlers_on_a_status_field_all_end_on_the_last_phase(cluster, start, gate):
    seen = {}
    for name in ("h1", "h2", "h3"):

        @hookop.on.field("widgets", field="status.phase", id=name, param=name)
        async def follow(new, param):
            if (param, new) == ("h2", "Running"):
                await gate.hold()
            seen[param] = new

    start()
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", subresource="status", status={"phase": "Running"})
    gate.wait_reached()
    cluster.patch("widgets", "w", subresource="status", status={"phase": "Done"})
    gate.open()
    cluster.wait_converged("widgets", "w")
    assert seen == {"h1": "Done", "h2": "Done", "h3": "Done"}


def test_a_slow_handler_sees_the_edit_made_while_it_ran(cluster, start, calls, gate):
    @hookop.on.update("widgets")
    async def h1(diff):
        calls.add("h1", changed=[item.field[-1] for item in diff])
        await gate.hold()

    @hookop.on.update("widgets", field="spec.b")
    async def h2():
        calls.add("h2", changed=["b"])

    start()
    cluster.create("widgets", "w", spec={"a": 0, "b": 0})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"b": 1})
    gate.wait_reached()
    cluster.patch("widgets", "w", spec={"a": 1})
    gate.open()
    cluster.wait_converged("widgets", "w")
    assert [(call.handler, call.changed) for call in calls] == [("h1", ["b"]), ("h2", ["b"]), ("h1", ["a"])]


@pytest.mark.parametrize("margin", [-1e-6, 0, 1e-6])
def test_a_retry_that_falls_due_while_the_plan_is_made_runs(cluster, start, calls, monkeypatch, margin):
    plans, real_plan = itertools.count(), reconciler.plan

    def plan_at_the_very_moment(situation, handlers, filters):
        """The first plan after the failure is made `margin` from the due time, which has passed when it returns."""
        due = situation.stored and situation.stored.handlers["flaky"].attempts.due
        if due and next(plans) == 0:
            object.__setattr__(situation, "now", due + margin)
            time.sleep(max(0, due - time.time()))
        return real_plan(situation, handlers, filters)

    monkeypatch.setattr(reconciler, "plan", plan_at_the_very_moment)

    @hookop.on.create("widgets", id="flaky")
    async def flaky(retry):
        calls.add("flaky", retry=retry)
        if retry == 0:
            raise hookop.TemporaryError("not yet", delay=0.1)

    start()
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    assert [call.retry for call in calls] == [0, 1]
    assert next(plans) > 0


def test_deletion_supersedes_a_creation_that_waits(cluster, start, calls, caplog):
    caplog.set_level(logging.INFO)

    @hookop.on.create("widgets")
    def create_1():
        calls.add("create_1")

    @hookop.on.create("widgets", id="create_2")
    def create_2():
        calls.add("create_2")
        raise hookop.TemporaryError("not yet", delay=3600)

    for name in ("delete_1", "delete_2"):
        hookop.on.delete("widgets", id=name, param=name)(lambda param: calls.add(param))

    start()
    cluster.create("widgets", "w")
    wait_for_state(cluster, "create_2", "retrying")
    cluster.delete("widgets", "w")
    cluster.wait_gone("widgets", "w")
    assert [call.handler for call in calls] == ["create_1", "create_2", "delete_1", "delete_2"]
    assert "Creation superseded by deletion: 1 succeeded, 0 failed, 1 left" in caplog.messages
    assert "Deletion finished: 2 succeeded, 0 failed, 0 left" in caplog.messages


def test_after_an_edit_while_stopped_each_handler_runs_once_in_order(cluster, start, calls):
    @hookop.on.resume("widgets")
    def flaky_resume(retry):
        calls.add("flaky_resume", reason="resume")
        if retry == 0:
            raise hookop.TemporaryError("not yet", delay=0.05)

    @hookop.on.resume("widgets")
    @hookop.on.create("widgets")
    @hookop.on.update("widgets")
    def everything(reason):
        calls.add("everything", reason=reason)

    @hookop.on.update("widgets")
    def on_update(reason):
        calls.add("on_update", reason=reason)

    @hookop.on.resume("widgets")
    def on_resume(reason):
        calls.add("on_resume", reason=reason)

    first = start()
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.wait_converged("widgets", "w")
    first.stop()
    assert [call.handler for call in calls] == ["everything"]
    calls.clear()

    cluster.patch("widgets", "w", spec={"size": 2})
    start()
    calls.wait_for("flaky_resume", 2)
    cluster.wait_converged("widgets", "w")
    assert [(call.handler, call.reason) for call in calls] == [
        ("flaky_resume", "resume"),
        ("everything", "update"),
        ("on_update", "update"),
        ("on_resume", "resume"),
        ("flaky_resume", "resume"),
    ]


def test_a_revert_after_a_kill_inside_the_handler_is_handled(cluster, start_process, tmp_path):
    world, handlers = tmp_path / "world", tmp_path / "handlers.py"
    source = f"""
        import os, pathlib, signal, hookop

        @hookop.on.create("widgets")
        @hookop.on.update("widgets")
        def apply(spec):
            pathlib.Path({str(world)!r}).write_text(spec["value"])
            if spec["value"] == "B":
                os.kill(os.getpid(), signal.SIGKILL)
    """
    handlers.write_text(textwrap.dedent(source))

    operator = start_process(handlers)
    cluster.create("widgets", "w", spec={"value": "A"})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"value": "B"})
    assert operator.process.wait(60) == -9
    assert world.read_text() == "B"

    cluster.patch("widgets", "w", spec={"value": "A"})
    start_process(handlers)
    cluster.wait_converged("widgets", "w")
    assert world.read_text() == "A"


def test_a_field_handler_runs_again_without_disturbing_one_that_retries(cluster, start, calls):
    @hookop.on.update("widgets", field="spec.a", id="first")
    def first(old, new):
        calls.add("first", change=(old, new))

    @hookop.on.update("widgets", field="spec.b", id="second")
    def second():
        calls.add("second")
        raise hookop.TemporaryError("not yet", delay=3600)

    start()
    cluster.create("widgets", "w", spec={"a": 1, "b": 1})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"a": 2, "b": 2})
    waiting = wait_for_state(cluster, "second/spec.b", "retrying")

    cluster.patch("widgets", "w", spec={"a": 3})
    wait_for_state(cluster, "first/spec.a", "succeeded")
    assert [call.change for call in calls.of("first")] == [(1, 2), (2, 3)]
    assert len(calls.of("second")) == 1
    assert handler_of(cluster, "second/spec.b") == waiting


def test_an_edit_during_creation_reaches_the_update_handlers(cluster, start, calls, gate):
    @hookop.on.create("widgets")
    async def create(spec):
        await gate.hold()
        calls.add("create", size=spec["size"])

    @hookop.on.update("widgets")
    async def update(diff):
        calls.add("update", diff=diff)

    start()
    cluster.create("widgets", "w", spec={"size": 1})
    gate.wait_reached()
    cluster.patch("widgets", "w", spec={"size": 2})
    gate.open()
    cluster.wait_converged("widgets", "w")
    assert [call.size for call in calls.of("create")] == [1]
    assert [call.diff for call in calls.of("update")] == [(("change", ("spec", "size"), 1, 2),)]
