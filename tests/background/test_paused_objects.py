"""Daemons, timers, event handlers and indices while an object is paused."""

import hookop
from hookop.testing import wait_until
from tests.support.objects import FINALIZER
from tests.support.pausing import PAUSED, pause, pause_until_seen, unpause


def test_daemons_stop_and_timers_keep_their_schedule(cluster, registry, run_operator, calls, caplog, info_logs):
    def count(handler, name="w"):
        return sum(call.name == name for call in calls.of(handler))

    def let_time_pass():
        ticks = count("tick", "clock")
        wait_until(lambda: count("tick", "clock") > ticks + 5, "the other object's timer")

    @hookop.daemon("widgets", labels={"on": "yes"})
    async def daemon(stopped, name):
        calls.add("started", name=name)
        await stopped.wait()
        calls.add("stopped", reason=stopped.reason)

    async def timer(name, param):
        calls.add(param, name=name)

    hookop.timer("widgets", id="tick", param="tick", interval=0.02)(timer)
    hookop.timer("widgets", id="daily", param="daily", interval=86400)(timer)
    hookop.timer("widgets", id="opted", param="opted", interval=0.02, labels={"opted": "in"})(timer)
    run_operator(registry)
    cluster.create("widgets", "clock", spec={})
    cluster.create("widgets", "w", spec={}, metadata={"labels": {"on": "yes", "opted": "in"}})
    wait_until(lambda: all(map(count, ("started", "tick", "daily", "opted"))), "all to start")

    pause_until_seen(cluster, caplog)
    assert hookop.DaemonStoppingReason.RESOURCE_PAUSED in calls.wait_for("stopped").reason
    ticks, opted = count("tick"), count("opted")
    cluster.patch("widgets", "w", metadata={"labels": {"opted": None}})
    let_time_pass()
    assert (count("started"), count("tick")) == (1, ticks)
    assert cluster.get("widgets", "w")["metadata"]["finalizers"] == [FINALIZER]

    unpause(cluster)
    wait_until(lambda: count("started") == 2 and count("tick") > ticks + 1, "the daemon and the timer to go on")
    assert (count("daily"), count("opted")) == (1, opted)

    pause(cluster)
    cluster.delete("widgets", "w")
    calls.wait_for("stopped", 2)
    let_time_pass()
    unpause(cluster)  # it is still there
    cluster.wait_gone("widgets", "w")
    assert count("started") == 2


def test_event_handlers_hear_of_the_latest_at_the_unpause_and_indices_go_on(cluster, registry, run_operator, calls):
    @hookop.index("widgets", id="sizes")
    def sizes(name, spec):
        return {name: spec["size"]}

    @hookop.on.event("widgets")
    async def heard(name, event, spec, sizes):
        calls.add(name, type=event["type"], size=spec["size"], indexed=list(sizes.get("w", ())))

    run_operator(registry)
    for name in ("w", "brief"):
        cluster.create("widgets", name, spec={"size": 1}, metadata={"annotations": {PAUSED: "true"}})
    cluster.patch("widgets", "w", spec={"size": 2})
    cluster.delete("widgets", "brief")
    cluster.create("widgets", "marker", spec={"size": 0})
    assert calls.wait_for("marker").indexed == [2] and len(calls) == 1
    unpause(cluster)
    cluster.patch("widgets", "w", spec={"size": 3})
    calls.wait_for("w", 2)
    assert [(call.type, call.size) for call in calls.of("w")] == [("ADDED", 2), ("MODIFIED", 3)]
