"""The rules of docs/promise.md that the other tests do not reach, and the handler API around them."""

import asyncio
import logging
import time

import pytest

import hookop
from hookop.testing import wait_until
from tests.support.crds import crd
from tests.support.objects import (
    FINALIZER,
    annotations,
    handler_of,
    logged,
    pass_a_marker,
    wait_for_state,
)


@pytest.fixture
def edit(cluster):
    """Change the spec of the widget, creating it the first time, and wait until that is handled."""

    def apply(**spec):
        (cluster.patch if cluster.get("widgets", "w") else cluster.create)("widgets", "w", spec=spec)
        return cluster.wait_converged("widgets", "w")

    return apply


def test_a_handler_gets_the_arguments_that_it_names(cluster, registry, run_operator, calls, edit):
    @hookop.on.startup()
    def startup(memo):
        memo.pool = "shared"

    @hookop.on.update("test.example", "v1", "widgets", param="p")
    def everything(**kwargs):
        calls.add("everything", **kwargs)

    @hookop.on.update("widx")
    async def vandal(spec, new, memo, extra="default"):
        spec["size"] = new["spec"]["size"] = "spoiled"
        memo.extra = extra

    @hookop.on.update("Widget")
    def after(spec, new, memo):
        calls.add("after", sizes=(spec["size"], new["spec"]["size"]), memo=dict(memo))

    run_operator(registry)
    edit(size=1)
    uid = edit(size=2)["metadata"]["uid"]
    got = calls.of("everything")[0]
    assert (got.name, got.namespace, got.uid, got.seq) == ("w", cluster.namespace, uid, 2)
    assert (got.reason, got.retry, got.param, got.resource.plural) == ("update", 0, "p", "widgets")
    assert (got.old, got.new, got.spec) == ({"spec": {"size": 1}}, {"spec": {"size": 2}}, {"size": 2})
    assert got.body.metadata.name == got.meta["name"] == "w" and got.annotations == {} == got.status
    assert got.started.tzinfo and got.runtime.total_seconds() >= 0
    assert vars(calls.of("after")[0]) == {
        "handler": "after",
        "sizes": (2, 2),
        "memo": {"pool": "shared", "extra": "default"},
    }


def test_a_handler_sees_in_status_what_those_before_it_returned(registry, run_operator, edit):
    @hookop.on.create("widgets", id="first")
    def first(patch):
        patch.status["phase"] = "Going"
        return {"address": "a"}

    @hookop.on.create("widgets", id="second")
    def second(status):
        return f"{status['phase']} to {status['first']['address']}"

    run_operator(registry)
    assert edit()["status"]["second"] == "Going to a"


def test_status_written_with_another_client_is_read_again_if_asked(cluster, registry, run_operator, edit):
    @hookop.on.create("widgets")
    def first():
        cluster.patch("widgets", "w", subresource="status", status={"own": "client"})

    hookop.on.create("widgets", id="second")(lambda status: status["own"])
    settings = hookop.OperatorSettings()
    settings.execution.reread_status = True
    run_operator(registry, settings=settings)
    assert edit()["status"]["second"] == "client"


def test_a_handlers_own_patch_neither_ends_its_wait_nor_resets_its_retries(
    cluster, registry, run_operator, calls, webhook
):
    @hookop.on.create("widgets", id="stamping")
    @hookop.on.update("widgets", id="stamping")
    def stamping(patch, retry):
        calls.add("stamping", retry=retry)
        patch.metadata.annotations["tried"] = str(retry)
        raise hookop.TemporaryError("not yet", delay=0.01 if retry < 2 else 3600)

    run_operator(registry, webhook=webhook)
    cluster.create("widgets", "w")
    wait_until(lambda: (found := handler_of(cluster, "stamping")) and found.attempts.failures == 3)
    cluster.delete("widgets", "w")
    assert [call.retry for call in calls] == [0, 1, 2]


def test_a_patch_to_the_spec_is_a_change_like_any_other(registry, run_operator, calls, edit, webhook):
    @hookop.on.create("widgets", id="defaults")
    @hookop.on.update("widgets", id="defaults")
    def defaults(spec, patch):
        calls.add("defaults", spec=spec)
        patch.spec["colour"] = "blue"

    run_operator(registry, webhook=webhook)
    edit(size=1)
    assert [call.spec for call in calls] == [{"size": 1}, {"size": 1, "colour": "blue"}]


def test_a_handler_that_keeps_waking_itself_is_slowed_down(cluster, registry, run_operator, calls, caplog, webhook):
    @hookop.on.create("widgets", id="restless")
    @hookop.on.update("widgets", id="restless")
    def restless(patch, spec):
        calls.add("restless", size=spec["size"])
        patch.metadata.annotations["at"] = str(time.time_ns())

    run_operator(registry, webhook=webhook)
    cluster.create("widgets", "w", spec={"size": 1})
    assert "metadata.annotations.at" in logged(caplog, "3 times in a row; the next pass waits 0.5s")
    cluster.patch("widgets", "w", spec={"size": 2})
    wait_until(lambda: calls[-1].size == 2)


def test_a_handler_on_the_whole_status_is_not_woken_by_its_own_result(cluster, registry, run_operator, calls, edit):
    @hookop.on.field("widgets", field="status", id="seen")
    def seen(new):
        calls.add("seen", new=new)
        return len(calls)

    run_operator(registry)
    edit()
    cluster.patch("widgets", "w", subresource="status", status={"phase": "Up"})
    assert cluster.wait_converged("widgets", "w")["status"] == {"phase": "Up", "seen/status": 1}
    assert [call.new for call in calls] == [{"phase": "Up"}]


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


def test_deletion_lets_the_running_handler_finish_and_abandons_the_rest(cluster, registry, run_operator, calls, gate):
    @hookop.on.create("widgets", id="running")
    def running():
        gate.hold_sync()
        return "made"

    hookop.on.create("widgets", id="abandoned")(lambda: calls.add("abandoned"))
    hookop.on.delete("widgets", id="delete")(lambda status: calls.add("delete", status=status))
    operator = run_operator(registry)
    uid = cluster.create("widgets", "w")["metadata"]["uid"]
    gate.wait_reached()
    assert cluster.get("widgets", "w")["metadata"]["finalizers"] == [FINALIZER]
    cluster.delete("widgets", "w")
    wait_until(lambda: operator._operator.parts.reconciler._memories[uid].pass_.abandoned)
    gate.open()
    cluster.wait_gone("widgets", "w")
    assert [vars(call) for call in calls] == [{"handler": "delete", "status": {"running": "made"}}]


def test_deletion_cancels_an_async_handler_after_its_grace_period(cluster, registry, run_operator, calls, gate):
    @hookop.on.create("widgets")
    async def endless():
        try:
            await gate.hold()
        except asyncio.CancelledError:
            calls.add("cancelled")
            raise

    hookop.on.delete("widgets")(lambda: calls.add("delete"))
    settings = hookop.OperatorSettings()
    settings.execution.cancellation_grace = 0.01
    run_operator(registry, settings=settings)
    cluster.create("widgets", "w")
    gate.wait_reached()
    cluster.delete("widgets", "w")
    cluster.wait_gone("widgets", "w")
    assert [call.handler for call in calls] == ["cancelled", "delete"]


def test_a_delete_handler_that_succeeded_never_runs_again_and_others_finalizers_stay(
    cluster, registry, run_operator, calls
):
    hookop.on.resume("widgets", id="resume", deleted=True)(lambda: calls.add("resume"))
    hookop.on.delete("widgets", id="once")(lambda: calls.add("once"))

    @hookop.on.delete("widgets", id="stubborn")
    def stubborn(spec):
        if not spec.get("free"):
            raise hookop.TemporaryError("in use", delay=3600)

    first = run_operator(registry)
    cluster.create("widgets", "w", metadata={"finalizers": ["other.example/keep"]})
    cluster.wait_converged("widgets", "w")
    cluster.delete("widgets", "w")
    wait_for_state(cluster, "stubborn", "retrying")
    first.stop()
    run_operator(registry)
    cluster.patch("widgets", "w", spec={"free": True})
    wait_until(lambda: cluster.get("widgets", "w")["metadata"]["finalizers"] == ["other.example/keep"])
    assert [call.handler for call in calls] == ["once"]


def test_an_object_that_leaves_the_delete_filter_is_released_with_a_warning(cluster, registry, run_operator, caplog):
    hookop.on.delete("widgets", labels={"managed": hookop.PRESENT})(lambda: None)
    run_operator(registry)
    cluster.create("widgets", "w", metadata={"labels": {"managed": ""}})
    assert cluster.wait_converged("widgets", "w")["metadata"]["finalizers"] == [FINALIZER]
    cluster.patch("widgets", "w", metadata={"labels": {"managed": None}})
    wait_until(lambda: not cluster.get("widgets", "w")["metadata"].get("finalizers"))
    assert logged(caplog, "Released without cleanup")


def test_an_optional_delete_handler_adds_no_finalizer(registry, run_operator, edit):
    hookop.on.delete("widgets", optional=True)(lambda: None)
    run_operator(registry)
    assert "finalizers" not in edit()["metadata"]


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
    assert "old-name" not in str(annotations(body))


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


def test_no_handler_runs_before_every_kind_is_cached_and_ready_follows_the_first_passes(
    cluster, registry, run_operator, calls
):
    for number in range(7):
        cluster.create("configmaps", f"c{number}", data={"n": str(number)})
        cluster.create("widgets", f"w{number}")

    @hookop.on.create("widgets")
    def create(cache, namespace):
        calls.add("create", maps=len(cache.list("configmaps")), one=cache.get("cm", "c3", namespace)["data"])

    hookop.on.update("configmaps")(lambda: None)
    hookop.on.ready()(lambda: calls.add("ready"))
    hookop.on.cleanup()(lambda: calls.add("cleanup"))
    settings = hookop.OperatorSettings()
    settings.watching.page_size = 2
    operator = run_operator(registry, settings=settings)
    pass_a_marker(cluster)
    operator.stop()
    assert [call.handler for call in calls] == ["create"] * 7 + ["ready", "create", "cleanup"]
    assert all((call.maps, call.one) == (7, {"n": "3"}) for call in calls.of("create"))


def test_no_more_objects_are_handled_at_once_than_the_concurrency_allows(cluster, registry, run_operator, gate):
    inside, most = set(), []

    @hookop.on.create("widgets")
    async def create(name):
        inside.add(name)
        most.append(len(inside))
        await gate.hold()
        inside.remove(name)

    settings = hookop.OperatorSettings()
    settings.execution.concurrency = 3
    run_operator(registry, settings=settings)
    for name in "abcdef":
        cluster.create("widgets", name)
    wait_until(lambda: len(inside) >= 3)
    gate.open()
    for name in "abcdef":
        cluster.wait_converged("widgets", name)
    assert max(most) == 3


def test_finished_handlers_are_stored_while_a_slow_one_runs(cluster, registry, run_operator, gate, monkeypatch):
    monkeypatch.setattr("hookop.reconcile.reconciler.PATIENCE", 0.05)
    hookop.on.create("widgets", id="quick")(lambda: "done")
    hookop.on.create("widgets", id="slow")(lambda: gate.hold_sync())
    run_operator(registry)
    cluster.create("widgets", "w")
    wait_for_state(cluster, "quick", "succeeded")
    assert cluster.get("widgets", "w")["status"] == {"quick": "done"}
    assert handler_of(cluster, "slow").state == "pending"
    gate.open()


@pytest.mark.parametrize(
    ("misbehave", "error"),
    [
        (lambda patch: {"when": object()}, "its result is not JSON: Type is not JSON serializable: object"),
        (lambda patch: patch.status.update(tags={1}), "its patch is not JSON: Type is not JSON serializable: set"),
    ],
    ids=["result", "patch"],
)
def test_what_is_not_json_fails_that_handler_alone(cluster, registry, run_operator, misbehave, error):
    hookop.on.create("widgets", id="bad")(misbehave)
    hookop.on.create("widgets", id="good")(lambda: "fine")
    run_operator(registry)
    cluster.create("widgets", "w")
    assert wait_for_state(cluster, "bad", "failed").attempts.error == error
    wait_for_state(cluster, "good", "succeeded")
    assert cluster.get("widgets", "w")["status"] == {"good": "fine"}


@pytest.mark.parametrize("subresource", [True, False])
def test_a_result_that_the_schema_rejects_fails_that_handler_alone(cluster, registry, run_operator, subresource):
    kind = "Strict" if subresource else "Stern"
    schema = {"type": "object", "properties": {"bad": {"type": "integer"}, "good": {"type": "string"}}}
    cluster.apply(crd(kind, status=subresource, status_schema=schema))
    resource = f"{kind.lower()}s"
    hookop.on.create(resource, id="bad")(lambda spec: spec["value"])
    hookop.on.create(resource, id="good")(lambda: "fine")
    run_operator(registry)
    cluster.create(resource, "w", spec={"value": "text"})
    error = wait_for_state(cluster, "bad", "retrying", resource).attempts.error
    assert "rejected its result" in error and "must be of type integer" in error
    cluster.patch(resource, "w", spec={"value": 1})
    assert cluster.wait_converged(resource, "w")["status"] == {"bad": 1, "good": "fine"}


def test_a_handler_that_exits_fails_like_any_other(cluster, registry, run_operator, caplog):
    caplog.set_level(logging.INFO)

    @hookop.on.create("widgets", id="async")
    async def leave():
        raise SystemExit(3)

    hookop.on.create("widgets", id="sync")(lambda: next(iter(())))
    run_operator(registry)
    cluster.create("widgets", "w")
    assert wait_for_state(cluster, "async", "retrying").attempts.error == "SystemExit: 3"
    assert "StopIteration" in wait_for_state(cluster, "sync", "retrying").attempts.error
