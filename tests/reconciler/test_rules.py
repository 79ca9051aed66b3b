"""Rules 5 to 8, 11 and 12 of docs/promise.md, and the rerun annotation."""

import asyncio
import json

import pytest

import hookop
from tests.support.objects import (
    PROGRESS,
    annotations,
    pass_a_marker,
    wait_for_state,
)


@pytest.mark.parametrize(
    ("options", "attempts", "error"),
    [
        ({"retries": 3, "backoff": 0.01}, 3, "gave up after 3 attempts: KeyError: 'nope'"),
        ({"timeout": 60, "backoff": 61}, 1, "gave up at its timeout of 60s: KeyError: 'nope'"),
        ({"errors": hookop.ErrorsMode.PERMANENT}, 1, "KeyError: 'nope'"),
    ],
)
def test_a_failed_create_handler_holds_nothing_up_and_is_tried_at_the_next_change(
    cluster, registry, run_operator, calls, options, attempts, error
):
    @hookop.on.create("widgets", id="create", **options)
    def create(spec, retry):
        calls.add("create", retry=retry)
        return spec["nope"]

    hookop.on.update("widgets", id="update")(lambda: calls.add("update"))
    run_operator(registry)
    cluster.create("widgets", "w", spec={})
    assert wait_for_state(cluster, "create", "failed").attempts.error == error
    assert [call.retry for call in calls] == list(range(attempts))
    calls.clear()
    cluster.patch("widgets", "w", spec={"nope": "now"})
    cluster.wait_converged("widgets", "w")
    assert [call.handler for call in calls] == ["create", "update"] and calls[0].retry == 0


def test_on_field_fires_at_creation_only_where_the_field_is_set(registry, run_operator, calls, edit, webhook):
    for key in "ab":

        @hookop.on.field("widgets", field=f"spec.{key}", param=key)
        def changed(param, reason, old, new):
            calls.add(param, change=(reason, old, new))

    run_operator(registry, webhook=webhook)
    edit(a=1)
    edit(a=None, b=2)
    assert [call.change for call in calls.of("a")] == [("create", None, 1), ("update", 1, None)]
    assert [call.change for call in calls.of("b")] == [("update", None, 2)]


def test_a_retry_skips_finished_sub_handlers_and_a_new_spec_runs_them_all(cluster, registry, run_operator, calls, edit):
    def step(name):
        def run(retry, spec):
            calls.add(name)
            if name == "flaky" and retry == 0 and spec["size"] == 1:
                raise hookop.TemporaryError("not yet", delay=0.01)
            return spec["size"]

        return run

    @hookop.on.create("widgets", id="parent")
    @hookop.on.update("widgets", id="parent")
    async def parent():
        await hookop.execute(fns={name: step(name) for name in ("one", "flaky", "three")})
        hookop.register(step("last"), id="last")

    run_operator(registry)
    edit(size=1)
    assert [call.handler for call in calls] == ["one", "flaky", "three", "flaky", "last"]
    calls.clear()
    status = edit(size=2)["status"]
    assert [call.handler for call in calls] == ["one", "flaky", "three", "last"]
    assert status == {f"parent/{name}": 2 for name in ("one", "flaky", "three", "last")}


def test_a_sub_handler_that_fails_for_good_fails_its_parent(cluster, registry, run_operator):
    @hookop.on.create("widgets", id="parent")
    def parent():
        @hookop.subhandler(id="child")
        def child():
            raise hookop.PermanentError("no")

    run_operator(registry)
    cluster.create("widgets", "w")
    assert wait_for_state(cluster, "parent", "failed").attempts.error == "parent/child: no"


def test_a_filtered_handler_keeps_its_base_and_a_value_mismatch_moves_it_on(registry, run_operator, calls, edit):
    @hookop.on.update("widgets", field="spec.size", when=lambda spec: not spec["paused"])
    def unless_paused(old, new):
        calls.add("unless_paused", change=(old, new))

    @hookop.on.update("widgets", field="spec.size", new=3)
    def on_three(old, new):
        calls.add("on_three", change=(old, new))

    hookop.on.create("widgets")(lambda: None)
    run_operator(registry)
    edit(size=1, paused=True)
    edit(size=2)
    edit(size=3)
    assert not calls.of("unless_paused")
    edit(paused=False)
    assert [(call.handler, call.change) for call in calls] == [("on_three", (2, 3)), ("unless_paused", (1, 3))]


def test_a_filter_that_raises_fails_its_handler_alone(cluster, registry, run_operator):
    hookop.on.create("widgets", id="picky", when=lambda spec: spec["missing"])(lambda: None)
    hookop.on.create("widgets", id="other")(lambda: None)
    run_operator(registry)
    cluster.create("widgets", "w")
    assert wait_for_state(cluster, "picky", "retrying").attempts.error == "KeyError: 'missing'"
    wait_for_state(cluster, "other", "succeeded")


@pytest.mark.parametrize("edited_meanwhile", [False, True])
def test_new_ids_on_an_object_past_creation(cluster, run_operator, calls, edit, edited_meanwhile):
    before, after = hookop.OperatorRegistry(), hookop.OperatorRegistry()
    hookop.on.update("widgets", id="old-name", registry=before)(lambda: None)
    first = run_operator(before)
    edit(size=1)
    first.stop()
    if edited_meanwhile:
        cluster.patch("widgets", "w", spec={"size": 2})

    def both():
        calls.add("both")

    hookop.on.create("widgets", id="create", registry=after)(lambda: calls.add("create"))
    hookop.on.create("widgets", id="both", registry=after)(hookop.on.update("widgets", id="both", registry=after)(both))
    hookop.on.update("widgets", id="new-name", registry=after)(lambda old: calls.add("new-name", old=old))
    run_operator(after)
    body = cluster.wait_converged("widgets", "w")
    renamed = [{"handler": "new-name", "old": {"spec": {"size": 1}}}] if edited_meanwhile else []
    assert [vars(call) for call in calls] == [{"handler": "both"}, *renamed]
    assert list(json.loads(annotations(body)[PROGRESS])["dropped"]) == ["old-name"]


def test_after_a_revert_old_equals_new(cluster, registry, run_operator, calls, gate, edit):
    @hookop.on.create("widgets")
    async def slow():
        await gate.hold()

    hookop.on.update("widgets", id="whole")(lambda diff: calls.add("whole", diff=diff))
    hookop.on.update("widgets", field="spec.size")(lambda diff: calls.add("field", diff=diff))
    run_operator(registry)
    cluster.create("widgets", "w", spec={"size": "A"})
    gate.wait_reached()
    cluster.patch("widgets", "w", spec={"size": "B"})
    cluster.patch("widgets", "w", spec={"size": "A"})
    gate.open()
    cluster.wait_converged("widgets", "w")
    assert [call.diff for call in calls] == [(), (("change", (), "A", "A"),)]


def test_the_rerun_annotation_runs_update_handlers_or_those_named(
    cluster, registry, run_operator, calls, edit, kubectl
):
    for decorator in (hookop.on.create, hookop.on.update, hookop.on.resume):
        decorator("widgets", id=decorator.__name__)(lambda reason: calls.add(reason))
    run_operator(registry)
    edit()
    for value in ("1", "2:create,resume", "2:create,resume"):
        kubectl("annotate", "--overwrite", "widgets/w", f"hookop.dev/rerun={value}")
        cluster.wait_converged("widgets", "w")
    pass_a_marker(cluster)
    assert [call.handler for call in calls] == ["create", "update", "create", "resume", "create"]


def test_sub_handlers_in_a_task_group_are_retried_like_any_others(registry, run_operator, calls, edit):
    def flaky(retry):
        calls.add("flaky")
        if retry == 0:
            raise hookop.TemporaryError("not yet", delay=0.01)

    @hookop.on.create("widgets")
    async def parent():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(hookop.execute(fns={"flaky": flaky}))

    run_operator(registry)
    edit()
    assert len(calls) == 2


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_sub_handlers_run_even_if_execute_is_not_awaited(registry, run_operator, edit):
    @hookop.on.create("widgets", id="parent")
    def parent():
        hookop.execute(fns={"step": lambda: "ran"})

    run_operator(registry)
    assert edit()["status"] == {"parent/step": "ran"}
