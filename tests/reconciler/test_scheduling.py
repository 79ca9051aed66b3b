"""When handlers start, and how many at once."""

import time

import hookop
from hookop.testing import wait_until
from tests.support.objects import (
    handler_of,
    pass_a_marker,
    wait_for_state,
)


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
    monkeypatch.setattr("hookop.reconciler.reconciler.PATIENCE", 0.05)
    hookop.on.create("widgets", id="quick")(lambda: "done")
    hookop.on.create("widgets", id="slow")(lambda: gate.hold_sync())
    run_operator(registry)
    cluster.create("widgets", "w")
    wait_for_state(cluster, "quick", "succeeded")
    assert cluster.get("widgets", "w")["status"] == {"quick": "done"}
    assert handler_of(cluster, "slow").state == "pending"
    gate.open()


def test_an_edit_during_a_restart_goes_ahead_of_the_converged_objects(cluster, registry, run_operator, calls):
    names, looked_at = [f"w{number:03}" for number in range(200)], set()
    restarted = False

    def slow_filter(name):
        if restarted and not calls:
            if not looked_at:
                cluster.patch("widgets", names[-1], spec={"size": 2})
            looked_at.add(name)
            time.sleep(0.02)  # stands for a backlog of thousands
        return True

    hookop.on.update("widgets", id="update", when=slow_filter)(lambda name: calls.add("update", name=name))
    for name in names:
        cluster.create("widgets", name, spec={"size": 1})
    run_operator(registry).stop()
    restarted, settings = True, hookop.OperatorSettings()
    settings.execution.concurrency = 2
    run_operator(registry, settings=settings)
    assert calls.wait_for("update").name == names[-1]
    assert 0 < len(looked_at) < len(names)
