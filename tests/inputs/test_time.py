"""`every=`, `limit=`, `deadline=` and `hookop.exponential`."""

import asyncio
import threading
import time
from collections import Counter

import pytest

import hookop
from hookop.controller.controller import Controller
from hookop.core.repeats import repeat_at
from hookop.testing import wait_until
from tests.children.test_order import deployment
from tests.support.objects import handler_of, logged, pass_a_marker, wait_for_state
from tests.support.secrets import secret, texts


def test_a_repeat_writes_only_what_it_finds_changed_and_a_failure_is_retried(
    cluster, registry, run_operator, calls, audit
):
    world = {"size": 1}

    @hookop.on.change("widgets", id="check", every=0.05, backoff=0.05)
    def check(patch):
        hookop.register(lambda: calls.add("step"), id="step")
        patch.status["seen"] = True
        return 12 // world["size"]

    hookop.on.create("widgets", id="once", every=0.05)(lambda: calls.add("once"))
    hookop.on.change("widgets", id="use", after=[check])(lambda status: calls.add("use", found=status["check"]))

    def quiet():
        cluster.wait_converged("widgets", "w")
        writes = len(audit.writes("widgets"))
        for handler in ("step", "once"):
            calls.wait_for(handler, len(calls.of(handler)) + 4)
        return len(audit.writes("widgets")) == writes

    run_operator(registry)
    cluster.create("widgets", "w")
    assert quiet()
    world["size"] = 2
    calls.wait_for("use", 2)
    assert quiet()
    world["size"] = 0
    assert "ZeroDivisionError" in wait_for_state(cluster, "check", "retrying").attempts.error
    world["size"] = 2
    assert quiet()
    assert [call.found for call in calls.of("use")] == [12, 6]


def test_repeats_are_spread_also_after_a_restart_and_restarts_do_not_put_them_off():
    uids = [f"uid-{number}" for number in range(2000)]
    assert all(1300 <= repeat_at(uid, "h", 300, 1000, 900) <= 1330 for uid in uids)
    after_restart = [repeat_at(uid, "h", 300, 1000, 9000) for uid in uids]
    by_tenth = Counter(int(due - 9000) // 30 for due in after_restart)
    assert sorted(by_tenth) == list(range(10)) and max(by_tenth.values()) < 260
    for uid, due in zip(uids, after_restart, strict=True):
        assert repeat_at(uid, "h", 300, 1000, (9000 + due) / 2) == pytest.approx(due)


@pytest.mark.parametrize("apart", [False, True], ids=["run", "serve and watch"])
def test_those_that_wait_for_a_limit_hold_no_worker_or_thread(cluster, registry, run_operator, services, gate, apart):
    running, most, lock = set(), [], threading.Lock()

    @hookop.on.change("widgets", id="slow", limit=2, when=lambda spec: "slow" in spec)
    def slow(name):
        with lock:
            running.add(name)
            most.append(len(running))
        gate.hold_sync()
        running.remove(name)

    hookop.on.change("widgets", id="quick")(lambda: None)
    settings = hookop.OperatorSettings()
    settings.execution.concurrency = settings.execution.max_workers = 3
    if apart:
        services.serve(registry, settings=settings)
        services.watch().wait_ready()
    else:
        controller = run_operator(registry, settings=settings)._manager.replica.find(Controller)
    names = [f"w{number}" for number in range(10)]
    for name in names:
        cluster.create("widgets", name, spec={"slow": True})
    wait_until(lambda: len(running) == 2, "two calls")
    pass_a_marker(cluster)
    waiting = [name for name in names if name not in running]
    for name in waiting:
        wait_for_state(cluster, "quick", "succeeded", name=name)
    cluster.delete("widgets", waiting[0])
    assert apart or wait_until(lambda: len(controller.working) == 2, "only the two to have workers")
    gate.open()
    for name in set(names) - {waiting[0]}:
        cluster.wait_converged("widgets", name)
    assert max(most) == 2


def test_an_async_attempt_is_cancelled_at_its_deadline_and_a_thread_is_reported_and_waited_for(
    cluster, registry, run_operator, calls, gate, caplog
):
    @hookop.on.change("widgets", id="hangs", deadline=0.05, retries=2, backoff=0)
    async def hangs():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            calls.add("cancelled")
            return "half done"

    @hookop.on.change("widgets", id="own", deadline=600, errors=hookop.ErrorsMode.PERMANENT)
    async def own():
        await asyncio.wait_for(asyncio.Event().wait(), 0.01)

    @hookop.on.change("widgets", id="thread", deadline=0.05)
    def thread():
        gate.hold_sync()
        return "late"

    run_operator(registry)
    cluster.create("widgets", "w")
    logged(caplog, "Past its deadline of 0.05s")
    gate.open()
    error = wait_for_state(cluster, "hangs", "failed").attempts.error
    assert (error, len(calls)) == ("gave up after 2 attempts: it was cancelled at its deadline of 0.05s", 2)
    assert wait_for_state(cluster, "own", "failed").attempts.error == "TimeoutError"
    wait_for_state(cluster, "thread", "succeeded")
    assert cluster.get("widgets", "w")["status"] == {"hangs": "half done", "thread": "late"}, "no result is lost"


def test_an_exponential_backoff_doubles_with_jitter_up_to_its_most():
    backoff = hookop.exponential(2, 60)
    for failures, most in ((0, 2), (1, 4), (4, 32), (5, 60), (10**6, 60)):
        delays = {backoff.after(failures) for _ in range(50)}
        assert len(delays) > 1 and all(0.8 * most - 1e-9 <= delay <= most + 1e-9 for delay in delays)


def test_timers_read_related_objects_and_keep_to_a_limit(cluster, registry, run_operator, calls, caplog):
    running = set()

    @hookop.timer("widgets", id="tick", interval=0.01, limit=1, related={"secrets": lambda: "admin"}, backoff=0.05)
    async def tick(name, related):
        running.add(name)
        await asyncio.sleep(0.01)
        calls.add(name, text=texts(related), beside=running - {name})
        running.remove(name)
        if texts(related) == "open-sesame":
            raise ValueError(f"refused {texts(related)}")

    for name in "abc":
        cluster.create("widgets", name)
    secret(cluster, "admin", "1")
    run_operator(registry)
    assert [calls.wait_for(name, 2).text for name in "abc"] == ["1"] * 3
    secret(cluster, "admin", "open-sesame")
    assert "open-sesame" not in logged(caplog, "refused")
    assert not any(call.beside for call in calls)


def test_a_pause_holds_repeats_back(cluster, registry, run_operator, calls):
    hookop.on.change("widgets", id="check", every=0.02)(lambda name: calls.add(name))
    run_operator(registry)
    for name in ("w", "other"):
        cluster.create("widgets", name)
    calls.wait_for("w", 2)
    cluster.patch("widgets", "w", metadata={"annotations": {"hookop.dev/paused": "for now"}})
    pass_a_marker(cluster)
    calls.wait_for("other", len(calls.of("other")) + 2)
    runs = len(calls.of("w"))
    calls.wait_for("other", len(calls.of("other")) + 10)
    assert len(calls.of("w")) == runs
    cluster.patch("widgets", "w", metadata={"annotations": {"hookop.dev/paused": None}})
    calls.wait_for("w", runs + 2)


def test_a_handler_that_has_not_started_takes_no_slot(cluster, registry, run_operator, calls, gate):
    @hookop.on.change("widgets", id="restore")
    async def restore(spec):
        if spec.get("slow"):
            await gate.hold()

    hookop.on.change("widgets", id="bill", limit=1)(lambda name: calls.add(name))
    run_operator(registry)
    cluster.create("widgets", "slow", spec={"slow": True})
    gate.wait_reached()
    cluster.create("widgets", "w", spec={})
    wait_until(lambda: calls.of("w"), "a call of bill, of which none is under way")


def test_repeats_go_on_while_another_handler_waits_for_a_limit(cluster, registry, run_operator, calls, gate):
    @hookop.on.change("widgets", id="slow", limit=1)
    async def slow():
        await gate.hold()

    hookop.on.change("widgets", id="check", every=0.05)(lambda name: calls.add(name))
    run_operator(registry)
    cluster.create("widgets", "first")
    gate.wait_reached()
    cluster.create("widgets", "w")
    wait_until(lambda: len(calls.of("w")) > 1, "a repeat")


@pytest.mark.parametrize("plain", ["sub-handler", "parent"])
def test_a_deadline_that_passes_in_a_thread_still_cancels_the_async_step_after_it(
    cluster, registry, run_operator, gate, plain
):
    async def hangs():
        await gate.hold()

    def slow():
        time.sleep(0.3)

    async def steps():
        hookop.register(slow, id="slow")
        hookop.register(hangs, id="hangs")

    def slow_steps():
        slow()
        hookop.register(hangs, id="hangs")

    hookop.on.change("widgets", id="h", deadline=0.1, backoff=600)(slow_steps if plain == "parent" else steps)
    run_operator(registry)
    cluster.create("widgets", "w")
    wait_until(lambda: (found := handler_of(cluster, "h")) and found.state == "retrying", "the attempt to fail")


def test_repeats_go_on_after_a_release_without_the_handler(cluster, run_operator, calls):
    def release(*, checks):
        registry = hookop.OperatorRegistry()
        hookop.on.change("widgets", id="other", registry=registry)(lambda: None)
        if checks:
            hookop.on.change("widgets", id="check", every=0.05, registry=registry)(lambda: calls.add("check"))
        return registry

    cluster.create("widgets", "w")
    run_operator(release(checks=True)).stop()
    run_operator(release(checks=False)).stop()
    calls.clear()
    run_operator(release(checks=True))
    wait_until(lambda: len(calls) > 1, "repeats")


def test_repeats_go_on_after_a_rename(cluster, run_operator, calls):
    cluster.create("widgets", "w")
    for name in ("old", "new"):
        registry = hookop.OperatorRegistry()
        hookop.on.create("widgets", id=name, every=0.05, param=name, registry=registry)(lambda param: calls.add(param))
        operator = run_operator(registry)
        wait_until(lambda name=name: len(calls.of(name)) > 1, f"repeats of {name}")
        operator.stop()


def test_a_repeat_whose_result_the_schema_drops_writes_nothing(cluster, registry, run_operator, calls, audit):
    hookop.on.change("deployments", id="check", every=0.05)(lambda: calls.add("check") or "the same")
    run_operator(registry)
    cluster.apply(deployment(1))
    calls.wait_for("check", 3)
    writes = len(audit.writes("deployments", "web"))
    calls.wait_for("check", len(calls) + 5)
    assert len(audit.writes("deployments", "web")) == writes
