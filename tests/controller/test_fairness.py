"""Slow work holds up no other work."""

import asyncio
import threading

import pytest

import hookop
from hookop.controller.controller import Controller
from hookop.handlers.settings import ExecutionSettings, Unset
from hookop.testing import wait_until
from tests.support.objects import logged, pass_a_marker
from tests.support.rest import metric

NAMES = [f"slow-{number}" for number in range(12)]


@pytest.fixture
def few_workers():
    """Three by default rather than a hundred, so that a dozen objects are a crowd."""
    return hookop.OperatorSettings(execution=ExecutionSettings(concurrency=Unset(3), max_workers=8))


def test_the_default_concurrency_is_no_cap_and_the_same_number_set_is_one():
    execution = ExecutionSettings()
    assert isinstance(execution.concurrency, Unset) and execution.concurrency == 100
    execution.concurrency = 100
    assert not isinstance(execution.concurrency, Unset)


@pytest.mark.parametrize("kind", ["create", "sync"])
@pytest.mark.parametrize("split", [False, True])
def test_slow_handlers_hold_up_neither_another_kind_nor_a_deletion(
    cluster, registry, run_operator, services, calls, gate, few_workers, kind, split
):
    @getattr(hookop.on, kind)("widgets", id="slow")
    async def slow(name):
        calls.add("slow", name=name)
        await gate.hold()

    hookop.on.create("gadgets", id="create")(lambda: "done")
    hookop.on.delete("gadgets", id="delete")(lambda: calls.add("delete"))
    if split:
        services.serve(registry, settings=few_workers)
        services.watch().wait_ready()
    else:
        run_operator(registry, settings=few_workers)
    for name in NAMES:
        cluster.create("widgets", name)
    calls.wait_for("slow", len(NAMES))
    cluster.create("gadgets", "g")
    cluster.wait_converged("gadgets", "g")
    cluster.delete("gadgets", "g")
    cluster.wait_gone("gadgets", "g")
    gate.open()
    for name in NAMES:
        cluster.wait_converged("widgets", name)
    assert len(calls.of("delete")) == 1


def test_a_long_pass_is_not_polled_and_a_stop_still_stores_it(cluster, registry, run_operator, gate, monkeypatch):
    monkeypatch.setattr("hookop.reconciler.reconciler.PATIENCE", 0.01)

    @hookop.on.create("widgets", id="slow")
    async def slow():
        await gate.hold()
        return "done"

    operator = run_operator(registry)
    cluster.create("widgets", "w")
    gate.wait_reached()
    controller = operator._manager.replica.find(Controller)
    wait_until(lambda: not controller.working and not controller.queue, "the loop to rest")
    operator._background.loop.call_soon_threadsafe(operator._stop.set)
    wait_until(lambda: controller._draining, "the stop to begin")
    gate.open()
    operator.stop()
    assert cluster.get("widgets", "w")["status"] == {"slow": "done"}


def test_a_concurrency_that_is_set_says_when_it_holds_work_up(cluster, registry, run_operator, connect, gate, caplog):
    hookop.on.create("widgets", id="slow")(gate.hold)
    http = connect(run_operator(registry, settings=hookop.OperatorSettings(execution=ExecutionSettings(concurrency=2))))
    assert metric(http, "hookop_concurrency_limited") == 0
    for name in NAMES[:3]:
        cluster.create("widgets", name)
    assert "lets only 2 have handlers running" in logged(caplog, "settings.execution.concurrency")
    assert metric(http, "hookop_concurrency_limited") == 1
    gate.open()
    wait_until(lambda: metric(http, "hookop_concurrency_limited") == 0)


@pytest.mark.parametrize("kind", ["timer", "event"])
def test_plain_background_handlers_leave_threads_for_change_handlers(
    cluster, registry, run_operator, calls, gate, kind
):
    @getattr(hookop.on, kind)("widgets")
    def blocking():
        calls.add("blocking")
        gate.hold_sync()

    hookop.on.create("gadgets", id="create")(lambda: threading.current_thread().name)
    for name in NAMES:
        cluster.create("widgets", name)
    run_operator(registry, settings=hookop.OperatorSettings(execution=ExecutionSettings(max_workers=4)))
    calls.wait_for("blocking", 3)
    cluster.create("gadgets", "g")
    assert cluster.wait_converged("gadgets", "g")["status"]["create"].startswith("hookop-handler")
    assert len(calls) == 3
    gate.open()


def test_slow_event_handlers_hold_no_worker(cluster, registry, run_operator, calls, gate, few_workers, monkeypatch):
    monkeypatch.setattr("hookop.background.middleware._HEAD_START", 600)

    @hookop.on.event("widgets")
    async def slow():
        calls.add("slow")
        await gate.hold()

    for name in NAMES:
        cluster.create("widgets", name)
    operator = run_operator(registry, settings=few_workers)  # ready, so every object has had its turn
    calls.wait_for("slow", len(NAMES))
    assert not operator._manager.replica.find(Controller).working
    gate.open()


def test_past_their_bound_waiting_events_skip_to_the_latest_state_and_say_so(
    cluster, registry, run_operator, connect, calls, gate, caplog, monkeypatch
):
    monkeypatch.setattr("hookop.background.event_handlers.MAX_WAITING_BYTES", 25_000)

    @hookop.on.event("widgets")
    async def slow(type, spec):  # noqa: A002
        await gate.hold()
        calls.add("slow", type=type, n=spec["n"])
        await asyncio.sleep(0)

    hookop.on.create("gadgets", id="create")(lambda: None)
    http = connect(run_operator(registry))
    cluster.create("widgets", "w", spec={"n": 0, "padding": "x" * 10_000})
    for number in range(1, 21):
        cluster.patch("widgets", "w", spec={"n": number})
    cluster.delete("widgets", "w")
    wait_until(lambda: metric(http, "hookop_watch_events_skipped_total", resource="widgets.test.example") == 17)
    logged(caplog, "skip to an object's latest state")
    pass_a_marker(cluster, "gadgets")
    gate.open()
    calls.wait_for("slow", 5)
    assert [(call.type, call.n) for call in calls] == [
        ("ADDED", 0),
        *(("MODIFIED", n) for n in (1, 2, 20)),
        ("DELETED", 20),
    ]


def one_thread():
    return hookop.OperatorSettings(execution=ExecutionSettings(max_workers=1))


def in_line(operator):
    line = operator._manager.replica.context.executor.threads.line
    return len(line._fresh) + len(line._backlog)


def test_edits_get_a_thread_ahead_of_the_objects_found_at_start_up(cluster, registry, run_operator, calls, gate):
    @hookop.on.resume("widgets", id="plain")
    @hookop.on.create("gadgets", id="plain")
    def plain(name):
        calls.add("plain", name=name)
        gate.hold_sync()

    for name in NAMES:
        cluster.create("widgets", name)
    operator = run_operator(registry, settings=one_thread(), wait=False)
    gate.wait_reached()
    wait_until(lambda: in_line(operator) == len(NAMES) - 1, "the others to wait for the thread")
    edited = max(set(NAMES) - {calls.wait_for("plain").name})
    cluster.create("gadgets", "new")
    cluster.patch("widgets", edited, spec={"size": 2})
    line = operator._manager.replica.context.executor.threads.line
    wait_until(lambda: len(line._fresh) == 2, "both edits to be noticed")
    gate.open()
    calls.wait_for("plain", len(NAMES) + 1)
    assert {call.name for call in list(calls)[1:3]} == {"new", edited}


@pytest.mark.parametrize("reason", ["deleted", "stopped"])
def test_a_handler_that_waits_for_a_thread_does_not_start_too_late(
    cluster, registry, run_operator, calls, gate, reason
):
    @hookop.on.create("widgets", id="plain")
    def plain(name):
        calls.add("plain", name=name)
        gate.hold_sync()

    operator = run_operator(registry, settings=one_thread())
    cluster.create("widgets", "first")
    gate.wait_reached()
    cluster.create("widgets", "second")
    wait_until(lambda: in_line(operator) == 1, "it to wait for the thread")
    if reason == "deleted":
        cluster.delete("widgets", "second")
    else:
        operator._background.loop.call_soon_threadsafe(operator._stop.set)
    wait_until(lambda: not in_line(operator), "it to leave the line")
    gate.open()
    operator.stop()
    assert [call.name for call in calls] == ["first"]


def test_a_concurrency_that_is_set_caps_sync_handlers_too(cluster, registry, run_operator, calls, monkeypatch):
    monkeypatch.setattr("hookop.children.middleware._PATIENCE", 0.01)
    running = set()

    @hookop.on.sync("widgets", id="slow")
    async def slow(name):
        running.add(name)
        calls.add("slow", beside=len(running))
        await asyncio.sleep(0.2)
        running.discard(name)

    for name in NAMES[:6]:
        cluster.create("widgets", name)
    run_operator(registry, settings=hookop.OperatorSettings(execution=ExecutionSettings(concurrency=2)))
    for name in NAMES[:6]:
        cluster.wait_converged("widgets", name)
    assert max(call.beside for call in calls) <= 2
