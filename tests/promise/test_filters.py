"""No filter makes an object read as converged while a handler is owed."""

import json

import pytest

import hookop
from hookop.core.annotations import Identity
from hookop.core.verdict import status_of
from hookop.testing import wait_until
from tests.support.objects import FINALIZER, PROGRESS, annotations, handler_of, pass_a_marker, wait_for_state


def verdict(cluster):
    return status_of(cluster.get("widgets", "w"), Identity())


@pytest.fixture
def door(calls):
    def door(old, new):
        calls.add("door", change=(old, new))
        if new == "public":
            raise hookop.TemporaryError("half open", delay=3600)

    return door


def open_and_close(cluster, handler="door/spec.access"):
    cluster.create("widgets", "w", spec={"access": "private"})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"access": "public"})
    wait_for_state(cluster, handler, "retrying")
    cluster.patch("widgets", "w", spec={"access": "private"})
    cluster.wait_converged("widgets", "w")


def test_a_step_that_is_gated_on_a_result_is_waited_for(cluster, start, gate, monkeypatch):
    monkeypatch.setattr("hookop.reconciler.reconciler.PATIENCE", 8)  # nothing is saved while it runs
    hookop.on.create("widgets", id="provision")(lambda: "done")

    @hookop.on.create("widgets", id="migrate", when=lambda status: "provision" in status)
    async def migrate():
        await gate.hold()

    start()
    cluster.create("widgets", "w")
    gate.wait_reached()
    assert verdict(cluster).state == "behind"
    gate.open()
    cluster.wait_converged("widgets", "w")
    assert handler_of(cluster, "migrate").state == "succeeded"


@pytest.mark.parametrize(
    "gated",
    [
        {"when": lambda status: status.get("ready")},
        {"when": hookop.all_([lambda body, **_: body.status.get("ready")])},
        {"field": "status.ready", "value": True},
    ],
    ids=["status", "combined", "field"],
)
@pytest.mark.parametrize("beside", ["create", "sync"])
def test_a_change_of_status_is_behind_until_the_filters_have_seen_it(
    cluster, run_operator, registry, calls, gated, beside
):
    getattr(hookop.on, beside)("widgets", id="other")(lambda: None)
    hookop.on.create("widgets", id="gated", **gated)(lambda: calls.add("gated"))
    operator = run_operator(registry)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    operator.stop()
    cluster.patch("widgets", "w", subresource="status", status={"ready": True})
    assert verdict(cluster).state == "behind"
    run_operator(registry)
    cluster.wait_converged("widgets", "w")
    assert len(calls) == 1


def test_status_costs_no_write_where_no_filter_reads_it(cluster, run_operator, registry, audit):
    hookop.on.create("widgets", id="other")(lambda: None)
    hookop.on.create("widgets", id="a", when=hookop.not_(lambda name, **_: name))(lambda: None)
    hookop.on.create("widgets", id="b", labels={"gold": "yes"}, when=lambda status: status)(lambda: None)
    run_operator(registry)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", subresource="status", status={"ready": True})
    assert verdict(cluster).converged
    pass_a_marker(cluster)
    assert audit.writes("widgets", "w") == ["patch"]


def test_a_heartbeat_in_status_costs_a_few_writes(cluster, run_operator, registry, audit, calls):
    hookop.on.create("widgets", id="other")(lambda: None)

    def ready(body):
        calls.add("asked", beat=body.status.get("beat"))
        return body.status.get("ready")

    hookop.on.create("widgets", id="gated", when=ready)(lambda: calls.add("gated"))
    run_operator(registry)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    for beat in range(25):
        cluster.patch("widgets", "w", subresource="status", status={"beat": beat})
        wait_until(lambda beat=beat: any(getattr(call, "beat", None) == beat for call in calls))
        cluster.wait_converged("widgets", "w")
    assert audit.writes("widgets", "w").count("patch") <= 12
    assert "changes too often" in verdict(cluster).unchecked[0]
    cluster.patch("widgets", "w", subresource="status", status={"ready": True})
    calls.wait_for("gated")


def test_the_verdict_says_that_it_cannot_check_a_filter_that_reads_an_index(cluster, run_operator, registry):
    hookop.index("gadgets", id="known")(lambda name: {name: True})
    hookop.on.create("widgets", id="other")(lambda: None)
    hookop.on.create("widgets", id="gated", when=lambda known: "g" in known)(lambda: None)
    run_operator(registry)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    assert verdict(cluster).unchecked == ("Whether the filters of gated still leave it out: they read known.",)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"value": "public"}, [("private", "public"), ("public", "private")]),
        ({"when": lambda old, new: old != new}, [("private", "public"), ("public", "private")]),
        ({"new": "public"}, [("private", "public")]),
    ],
    ids=["value", "when", "new"],
)
def test_an_attempt_that_may_have_acted_counts_as_applied(cluster, start, calls, door, rule, expected):
    hookop.on.update("widgets", field="spec.access", id="door", **rule)(door)
    start()
    open_and_close(cluster)
    assert [call.change for call in calls] == expected


def test_so_it_does_under_two_decorators(cluster, start, calls, door):
    for rule in ({"new": "public"}, {"old": "public"}):
        hookop.on.update("widgets", field="spec.access", id="door", **rule)(door)
    start()
    open_and_close(cluster)
    assert [call.change for call in calls] == [("private", "public"), ("public", "private")]


def test_so_it_does_for_a_sub_handler(cluster, start, calls, door):
    @hookop.on.update("widgets", id="parent")
    async def parent():
        hookop.register(door, id="door", field="spec.access", value="public")

    start()
    open_and_close(cluster, "parent")
    cluster.patch("widgets", "w", spec={"size": 2})
    cluster.wait_converged("widgets", "w")
    assert [call.change[1] for call in calls] == ["public", "private"]


def test_a_value_that_one_handler_was_passed_over_for_is_stored_before_another_acts_on_it(
    cluster, run_operator, registry, gate, monkeypatch
):
    monkeypatch.setattr("hookop.reconciler.reconciler.PATIENCE", 8)  # nothing is saved while it runs
    hookop.on.update("widgets", field="spec.access", new="public", id="open")(gate.hold)
    hookop.on.update("widgets", field="spec.access", old="public", id="close")(lambda: None)
    run_operator(registry)
    cluster.create("widgets", "w", spec={"access": "private"})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"access": "public"})
    gate.wait_reached()
    progress = json.loads(annotations(cluster.get("widgets", "w"))[PROGRESS])
    assert progress["bases"][progress["handlers"]["close/spec.access"]["base"]] == {"value": "public"}


def test_a_trigger_gets_past_a_filter_on_the_old_value(cluster, run_operator, registry, calls):
    for name in ("value", "new"):
        hookop.on.update("widgets", field="spec.access", id=name, param=name, **{name: "public"})(
            lambda param: calls.add(param)
        )
    run_operator(registry)
    cluster.create("widgets", "w", spec={"access": "private"})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", metadata={"annotations": {"hookop.dev/rerun": "1"}})
    cluster.wait_converged("widgets", "w")
    assert [call.handler for call in calls] == ["value"]


@pytest.mark.parametrize("beside", ["create", "sync"])
@pytest.mark.parametrize(
    ("rule", "edit"),
    [
        ({"labels": {"keep": "yes"}}, {"metadata": {"labels": {"keep": "yes"}}}),
        ({"when": lambda status: "host" in status}, {"subresource": "status", "status": {"host": "a"}}),
    ],
    ids=["label", "status"],
)
def test_an_object_is_behind_until_it_has_the_finalizer_that_it_now_needs(
    cluster, run_operator, registry, rule, edit, beside
):
    getattr(hookop.on, beside)("widgets", id="other")(lambda: None)
    hookop.on.delete("widgets", id="cleanup", **rule)(lambda: None)
    operator = run_operator(registry)
    cluster.create("widgets", "w")
    assert "finalizers" not in cluster.wait_converged("widgets", "w")["metadata"]
    operator.stop()
    cluster.patch("widgets", "w", **edit)
    assert verdict(cluster).state == "behind"
    run_operator(registry)
    assert cluster.wait_converged("widgets", "w")["metadata"]["finalizers"] == [FINALIZER]


def test_a_delete_handler_that_another_enables_runs(cluster, start, calls):
    hookop.on.delete("widgets", id="drop", when=lambda status: "backup" in status)(lambda: calls.add("drop"))
    hookop.on.delete("widgets", id="backup")(lambda: calls.add("backup") or "done")
    hookop.on.delete("widgets", id="never", when=lambda: False)(lambda: calls.add("never"))
    start()
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    cluster.delete("widgets", "w")
    cluster.wait_gone("widgets", "w")
    assert [call.handler for call in calls] == ["backup", "drop"]


def test_cleanup_waits_for_a_sync_handler_that_is_running(cluster, start, calls, gate):
    hookop.on.delete("widgets", id="cleanup")(lambda name: calls.add("cleanup", name=name))

    @hookop.on.sync("widgets")
    def slow(spec):
        if spec.get("slow"):
            gate.hold_sync()
            calls.add("sync")

    start()
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"slow": True})
    gate.wait_reached()
    cluster.delete("widgets", "w")
    with pytest.raises(TimeoutError):
        cluster.wait_gone("widgets", "w", timeout=3)
    gate.open()
    cluster.wait_gone("widgets", "w")
    assert [call.handler for call in calls] == ["sync", "cleanup"]
