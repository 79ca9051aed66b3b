import asyncio
import json
import threading
import time

import pytest

import hookop
from hookop import DaemonStoppingReason as Why
from hookop.testing import wait_until
from tests.support import crds

FINALIZER = "hookop.dev/finalizer"


def finalizers(cluster, name="w"):
    return cluster.get("widgets", name)["metadata"].get("finalizers", [])


def status(cluster, kind="widgets"):
    return cluster.get(kind, "w").get("status", {})


@pytest.mark.parametrize("kind", ["widgets", "gadgets"])
def test_each_tick_sees_what_the_last_one_stored(cluster, run_operator, registry, calls, kind):
    @hookop.on.timer(kind, id="count", interval=0)
    def count(status):
        calls.add("tick", seen=status.get("count", 0))
        return status.get("count", 0) + 1

    run_operator(registry)
    cluster.create(kind, "w", spec={})
    calls.wait_for("tick", 5)
    assert [call.seen for call in calls[:5]] == [0, 1, 2, 3, 4]
    assert "finalizers" not in cluster.get(kind, "w")["metadata"]


def test_a_timer_that_finds_nothing_new_writes_nothing(cluster, run_operator, registry, calls, audit):
    @hookop.on.timer("widgets", id="check", interval=0.01, sharp=True)
    async def check():
        calls.add("tick")
        return {"healthy": True}

    cluster.create("widgets", "w", spec={})
    run_operator(registry)
    calls.wait_for("tick", 10)
    assert status(cluster) == {"check": {"healthy": True}}
    assert len(wait_until(lambda: audit.writes("widgets"))) == 1


def test_a_timer_retries_then_starts_afresh_at_its_next_tick(cluster, run_operator, registry, calls):
    @hookop.on.timer("widgets", interval=0.01, retries=3, backoff=0.01)
    def failing(retry):
        calls.add("tick", retry=retry)
        raise RuntimeError("no")

    cluster.create("widgets", "w", spec={})
    run_operator(registry)
    calls.wait_for("tick", 5)
    assert [call.retry for call in calls[:5]] == [0, 1, 2, 0, 1]


def test_an_idle_timer_runs_once_for_each_quiet_spell(cluster, run_operator, registry, calls):
    hookop.on.timer("widgets", id="idle", idle=0.05)(lambda spec: calls.add("idle", n=spec["n"]) or {"at": time.time()})
    hookop.on.timer("widgets", id="never", idle=3600, interval=0.01)(lambda: calls.add("never"))
    hookop.on.timer("widgets", id="late", initial_delay=lambda spec: spec["delay"])(lambda: calls.add("never"))
    hookop.on.timer("widgets", id="once")(lambda: calls.add("once"))
    hookop.on.timer("widgets", id="clock", interval=0.05)(lambda: calls.add("clock"))
    cluster.create("widgets", "w", spec={"n": 1, "delay": 3600})
    run_operator(registry)
    calls.wait_for("idle")
    calls.wait_for("clock", len(calls.of("clock")) + 4)
    cluster.patch("widgets", "w", spec={"n": 2})
    calls.wait_for("idle", 2)
    assert [call.n for call in calls.of("idle")] == [1, 2]
    assert (len(calls.of("once")), len(calls.of("never"))) == (1, 0)


def test_a_timer_ends_with_its_object(cluster, run_operator, registry, calls):
    hookop.on.timer("widgets", interval=0.01)(lambda name, stopped: calls.add(name, stopped=stopped))
    run_operator(registry)
    cluster.create("widgets", "w")
    stopped = calls.wait_for("w").stopped
    cluster.delete("widgets", "w")
    wait_until(lambda: stopped and Why.DONE in stopped.reason)
    assert Why.RESOURCE_DELETED in stopped.reason


def test_a_rejected_result_is_logged_and_the_timer_goes_on(cluster, run_operator, registry, caplog):
    schema = {"type": "object", "properties": {"level": {"type": "integer"}}}
    cluster.apply(crds.crd("Dial", status_schema=schema))
    answers = iter(["not a number"])
    hookop.on.timer("dials", id="level", interval=0.01)(lambda: next(answers, 4))
    cluster.create("dials", "w")
    run_operator(registry)
    wait_until(lambda: status(cluster, "dials") == {"level": 4})
    assert "rejected its result or patch" in caplog.text


def test_a_daemon_starts_behind_the_finalizer_and_holds_the_object_until_it_returns(
    cluster, run_operator, registry, calls, gate
):
    @hookop.on.daemon("widgets")
    async def companion(stopped, meta):
        calls.add("started", finalizers=list(meta["finalizers"]))
        assert not await stopped.wait(0.001)
        assert await stopped.wait()
        calls.add("stopped", reason=stopped.reason)
        await gate.hold()

    hookop.on.delete("widgets", id="cleanup")(lambda: {"done": True})
    run_operator(registry)
    cluster.create("widgets", "w", spec={})
    assert calls.wait_for("started").finalizers == [FINALIZER]
    cluster.delete("widgets", "w")
    assert Why.RESOURCE_DELETED in calls.wait_for("stopped").reason
    wait_until(lambda: "cleanup" in status(cluster))
    cluster.patch("widgets", "w", metadata={"labels": {"still": "here"}})
    assert finalizers(cluster) == [FINALIZER]
    gate.open()
    cluster.wait_gone("widgets", "w")
    assert len(calls.of("started")) == 1


def test_a_daemons_arguments_follow_the_object(cluster, run_operator, registry, calls):
    @hookop.on.daemon("widgets", id="watcher")
    def watcher(stopped, spec, body, labels):
        calls.add("started")
        while not stopped.wait(0.01):
            if spec == body["spec"] == {"new": 2} and labels:
                return dict(labels)
        return None

    run_operator(registry)
    cluster.create("widgets", "w", spec={"old": 1})
    calls.wait_for("started")
    cluster.patch("widgets", "w", spec={"old": None, "new": 2}, metadata={"labels": {"a": "b"}})
    wait_until(lambda: status(cluster) == {"watcher": {"a": "b"}})
    # Having returned by itself, it needs no finalizer and is not started again.
    wait_until(lambda: not finalizers(cluster))
    assert len(calls) == 1


def test_a_daemon_follows_its_filters_and_the_finalizer_follows_the_daemon(
    cluster, run_operator, registry, calls, caplog
):
    @hookop.on.daemon("widgets", labels={"on": "yes"})
    def companion(stopped):
        calls.add("started")
        calls.add("stopped", reason=stopped.wait().reason)

    hookop.on.delete("widgets", labels={"other": "yes"})(lambda: None)
    run_operator(registry)
    cluster.create("widgets", "w", metadata={"labels": {"on": "yes"}})
    calls.wait_for("started")
    assert "Released without cleanup" not in caplog.text
    cluster.patch("widgets", "w", metadata={"labels": {"on": "no"}})
    assert Why.FILTERS_MISMATCH in calls.wait_for("stopped").reason
    wait_until(lambda: not finalizers(cluster))
    cluster.patch("widgets", "w", metadata={"labels": {"on": "yes"}})
    calls.wait_for("started", 2)
    assert finalizers(cluster) == [FINALIZER]


def test_stopping_goes_from_the_signal_to_cancellation_to_abandonment(cluster, run_operator, registry, calls, gate):
    stages = {"cancellation_backoff": 0.05, "cancellation_timeout": 0.05}

    @hookop.on.daemon("widgets", **stages)
    async def stubborn(stopped):
        calls.add("started", stopped=stopped)
        await stopped.wait()
        calls.add("signalled", reason=stopped.reason)
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            calls.add("cancelled", reason=stopped.reason)
        await gate.hold()

    @hookop.on.daemon("widgets", **stages)
    def stuck(stopped):
        calls.add("started", stopped=stopped)
        gate.hold_sync()

    @hookop.on.daemon("widgets")
    async def deaf():
        await asyncio.Event().wait()

    run_operator(registry)
    cluster.create("widgets", "w")
    calls.wait_for("started", 2)
    cluster.delete("widgets", "w")
    cluster.wait_gone("widgets", "w")
    assert Why.DAEMON_CANCELLED not in calls.wait_for("signalled").reason
    assert Why.DAEMON_CANCELLED in calls.wait_for("cancelled").reason
    assert all(Why.DAEMON_ABANDONED in call.stopped.reason for call in calls.of("started"))


def test_a_daemon_is_retried_and_after_a_permanent_failure_waits_for_a_change(cluster, run_operator, registry, calls):
    @hookop.on.daemon("widgets", backoff=0.01)
    def flaky(retry, spec, patch):
        calls.add("call", seen=(spec["n"], retry))
        patch.metadata.annotations["tried"] = str(len(calls))
        raise hookop.PermanentError("no") if retry else RuntimeError("again")

    run_operator(registry)
    cluster.create("widgets", "w", spec={"n": 1})
    calls.wait_for("call", 2)
    wait_until(lambda: not finalizers(cluster))
    cluster.patch("widgets", "w", spec={"n": 2})
    calls.wait_for("call", 4)
    wait_until(lambda: not finalizers(cluster))
    assert [call.seen for call in calls] == [(1, 0), (1, 1), (2, 0), (2, 1)]


def test_at_shutdown_a_daemons_last_result_is_stored_and_the_finalizer_stays(cluster, run_operator, registry, calls):
    @hookop.on.daemon("widgets", id="last")
    def last(stopped):
        calls.add("started")
        return {"exiting": Why.OPERATOR_EXITING in stopped.wait().reason}

    cluster.create("widgets", "w")
    operator = run_operator(registry, webhook=False)
    calls.wait_for("started")
    operator.stop()
    assert (status(cluster), finalizers(cluster)) == ({"last": {"exiting": True}}, [FINALIZER])

    cluster.delete("widgets", "w")
    run_operator(registry, webhook=False)
    cluster.wait_gone("widgets", "w")
    assert len(calls) == 1


def test_forty_plain_daemons_starve_no_plain_create_handler(cluster, run_operator, registry, calls):
    everyone = threading.Barrier(40)

    @hookop.on.daemon("widgets")
    def companion(name, stopped):
        everyone.wait(60)
        calls.add("daemon", name=name)
        stopped.wait()

    hookop.on.create("widgets")(lambda name: calls.add("create", name=name))
    settings = hookop.OperatorSettings()
    settings.execution.max_workers = 2
    run_operator(registry, settings=settings)
    names = [cluster.create("widgets", f"w{n:02}")["metadata"]["name"] for n in range(40)]
    for handler in ("daemon", "create"):
        calls.wait_for(handler, 40)
        assert sorted(call.name for call in calls.of(handler)) == names


def test_a_busy_timer_and_daemon_do_not_disturb_the_promise(cluster, run_operator, registry, calls):
    hookop.on.timer("gadgets", id="count", interval=0)(lambda status: status.get("count", 0) + 1)
    hookop.on.daemon("gadgets", id="companion")(lambda stopped: stopped.wait() and None)

    @hookop.on.create("gadgets", id="size")
    @hookop.on.update("gadgets", id="size")
    async def size(spec):
        await asyncio.sleep(0.01)
        calls.add("size", n=spec["n"])
        return spec["n"]

    run_operator(registry)
    cluster.create("gadgets", "w", spec={"n": 0})
    for n in range(1, 21):
        cluster.patch("gadgets", "w", spec={"n": n})
    assert cluster.wait_converged("gadgets", "w")["status"]["size"] == 20
    assert [call.n for call in calls] == sorted({call.n for call in calls})
    cluster.delete("gadgets", "w")
    cluster.wait_gone("gadgets", "w")


def test_a_namesake_gets_its_own_daemon_and_none_of_the_old_ones_result(cluster, run_operator, registry, calls, gate):
    @hookop.on.daemon("widgets", id="companion")
    async def companion(uid, stopped):
        calls.add("started", uid=uid, stopped=stopped)
        await stopped.wait()
        await gate.hold()
        return uid

    run_operator(registry)
    cluster.create("widgets", "w")
    old = calls.wait_for("started")
    cluster.delete("widgets", "w")
    cluster.patch("widgets", "w", metadata={"finalizers": None})
    uid = cluster.create("widgets", "w")["metadata"]["uid"]
    new = calls.wait_for("started", 2)
    gate.open()
    wait_until(lambda: Why.DONE in old.stopped.reason)
    assert (new.uid, bool(new.stopped), status(cluster)) == (uid, False, {})


def test_an_object_that_is_too_deep_or_breaks_a_filter_stops_no_other(cluster, run_operator, registry, calls, kubectl):
    for declare in (hookop.on.event, hookop.on.index, hookop.on.timer, hookop.on.daemon):
        kind = declare.__name__
        declare("widgets", id=kind, param=kind, when=lambda labels: labels["ok"])(
            lambda param, name, spec: calls.add(param, name=name)
        )
    deep = {}
    for _ in range(400):
        deep = {"a": deep}
    body = {"apiVersion": "test.example/v1", "kind": "Widget", "metadata": {"name": "deep", "labels": {"ok": "y"}}}
    kubectl("create", "-f-", stdin=json.dumps(body | {"spec": deep}))
    cluster.create("widgets", "unlabelled")
    cluster.create("widgets", "w", metadata={"labels": {"ok": "y"}})
    run_operator(registry)
    wait_until(lambda: len({call.handler for call in calls}) == 4)
    assert {call.name for call in calls} == {"w"}
