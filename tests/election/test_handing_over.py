"""Handing a shard over: its work ends first, and what cannot end holds up nothing else."""

import asyncio
import itertools
import threading

import pytest

import hookop
from hookop.reconciler.reconciler import Reconciler
from hookop.testing import wait_until
from tests.support.children import config_map
from tests.support.shards import holders, names_in, one_in_each, recording, resize, spread, with_grace, working

pytestmark = pytest.mark.usefixtures("info_logs")


def test_a_running_handler_ends_and_is_stored_before_its_shard_moves(cluster, member, calls, gate, caplog):
    widgets = one_in_each(cluster, 2)
    first = member(recording(calls, "first", lambda name: gate.hold_sync()))
    for name in widgets:
        cluster.create("widgets", name, spec={"size": 1})
    calls.wait_for("first", 2)
    second = member(recording(calls, "second"), wait=False)
    wait_until(lambda: "Handing over shard 1 of 2" in caplog.text)
    assert len(set(holders(cluster).values())) == 1
    gate.open()
    spread(first, second)
    second.wait_ready()
    assert ([cluster.wait_converged("widgets", n)["status"]["deploy"] for n in widgets], len(calls)) == (
        ["first"] * 2,
        2,
    )


def test_an_idle_shard_is_handed_over_sooner_than_a_busy_one(cluster, member, calls, gate):
    first = member(recording(calls, "first", lambda name: gate.hold_sync()))
    cluster.create("widgets", one_in_each(cluster, 2)[1], spec={"size": 1})
    gate.wait_reached()
    spread(first, member(recording(calls, "second")))
    assert working(first) == {1}
    gate.open()


def test_a_shard_whose_thread_outlasts_the_grace_stays_and_its_other_objects_go_on(
    cluster, member, calls, gate, caplog, monkeypatch
):
    stuck, other = (
        one_in_each(cluster, 2),
        [*zip(names_in(1, 2, namespace=cluster.namespace), "ab", strict=False)][1][0],
    )
    hold = lambda name: name in stuck and gate.hold_sync()  # noqa: E731
    first = member(recording(calls, "first", hold), settings=with_grace(0.1, monkeypatch))
    for name in stuck:
        cluster.create("widgets", name, spec={"size": 1})
    calls.wait_for("first", 2)
    second = member(recording(calls, "second"), wait=False)
    wait_until(lambda: "Keeping shard 0 of 2 for now" in caplog.text and "Keeping shard 1 of 2" in caplog.text)
    assert resize(cluster, [other], 1) == ["first"]
    assert not working(second)
    gate.open()
    spread(first, second)
    assert [cluster.wait_converged("widgets", name)["status"]["deploy"] for name in stuck] == ["first", "first"]


def test_an_async_handler_is_cancelled_after_the_grace_and_runs_again_on_the_next_holder(
    cluster, member, calls, gate, monkeypatch
):
    hanging = hookop.OperatorRegistry()

    @hookop.on.change("widgets", id="deploy", registry=hanging)
    async def deploy():
        calls.add("first")
        await gate.hold()

    widgets, first = one_in_each(cluster, 2), member(hanging, settings=with_grace(0.1, monkeypatch))
    for name in widgets:
        cluster.create("widgets", name, spec={"size": 1})
    calls.wait_for("first", 2)
    spread(first, member(recording(calls, "second")))
    assert cluster.wait_converged("widgets", widgets[1])["status"] == {"deploy": "second"}
    gate.open()
    cluster.wait_converged("widgets", widgets[0])
    assert len(calls.of("first")) == 2


def test_an_abandoned_daemons_thread_keeps_its_shard(cluster, member, registry, gate, calls, caplog, monkeypatch):
    @hookop.daemon("widgets", cancellation_timeout=0.05)
    def deaf(name):
        calls.add("deaf", name=name)
        gate.hold_sync()

    first = member(registry, settings=with_grace(0.5, monkeypatch))
    cluster.create("widgets", one_in_each(cluster, 2)[1], spec={})
    gate.wait_reached()
    spread(first, member(recording(calls, "second")))
    assert working(first) == {1}
    assert "Keeping shard 1 of 2" in caplog.text
    gate.open()


def test_edits_that_never_cease_do_not_keep_a_shard_from_moving(cluster, member, calls, caplog):
    def editing(label):
        registry = hookop.OperatorRegistry()

        @hookop.on.sync("widgets", children=["configmaps"], registry=registry)
        def build(name, spec):
            calls.add(label, name=name)
            if label == "first":  # so each call is out of date by its end
                cluster.patch("widgets", name, spec={"size": spec["size"] + 1})
            return [config_map(name, value=str(spec["size"]))]

        return registry

    first = member(editing("first"))
    for name in one_in_each(cluster, 2):
        cluster.create("widgets", name, spec={"size": 1})
    calls.wait_for("first", 6)
    second = member(editing("second"), wait=False)
    wait_until(lambda: working(second) or "Keeping shard" in caplog.text)
    first.stop()
    assert "Keeping shard" not in caplog.text and "work unfinished" not in caplog.text


@pytest.mark.parametrize("kind", ["daemon", "timer"])
def test_a_failed_hand_over_starts_no_second_copy(cluster, member, gate, calls, caplog, monkeypatch, kind):
    def slow(name, stopped):
        calls.add("slow", name=name)
        gate.hold_sync()

    registry, widgets = recording(calls, "first"), one_in_each(cluster, 2)
    options = {"registry": registry} | ({"interval": 600} if kind == "timer" else {})
    getattr(hookop, kind)("widgets", **options)(slow)
    first = member(registry, settings=with_grace(0.3, monkeypatch))
    resize(cluster, widgets, 1)
    calls.wait_for("slow", 2)
    second = member(recording(calls, "second"), wait=False)
    wait_until(lambda: "Keeping shard 0 of 2" in caplog.text and "Keeping shard 1 of 2" in caplog.text)
    assert resize(cluster, widgets, 2) == ["first"] * 2
    assert len(calls.of("slow")) == 2
    gate.open()
    spread(first, second)


def test_a_slow_daemon_holds_up_no_other_shard(cluster, member, calls, gate, monkeypatch):
    registry = recording(calls, "first")
    hookop.daemon("widgets", id="slow", registry=registry)(lambda stopped: gate.hold_sync())
    first = member(registry, shards=4, settings=with_grace(600, monkeypatch))
    cluster.create("widgets", one_in_each(cluster, 4)[3], spec={"size": 1})
    gate.wait_reached()
    second = member(recording(calls, "second"), shards=4, wait=False)
    wait_until(lambda: working(second) == {2})
    assert working(first) == {0, 1, 3}
    gate.open()
    spread(first, second, count=4)


def test_a_shard_in_which_a_long_call_is_always_under_way_is_waited_for_longer(cluster, member, calls, monkeypatch):
    done, settings = threading.Event(), with_grace(0.1, monkeypatch)
    settings.execution.max_workers = 8
    for pair in itertools.islice(
        zip(*(names_in(s, 2, namespace=cluster.namespace) for s in range(2)), strict=True), 99
    ):
        for name in pair:
            cluster.create("widgets", name, spec={"size": 1})
    hold = lambda name: done.wait(3 + int(name[1:]) % 8 / 4)  # noqa: E731
    member(recording(calls, "first", hold), settings=settings, wait=False)
    calls.wait_for("first", 12)
    second = member(recording(calls, "second"), wait=False)
    try:
        wait_until(lambda: working(second))
        assert len(calls.of("first")) < 150
    finally:
        done.set()


def test_objects_that_are_being_handed_over_keep_no_other_from_a_limit(cluster, member, calls, caplog, monkeypatch):
    monkeypatch.setattr("hookop.reconciler.limits._SOONEST", 600)
    monkeypatch.setattr("hookop.reconciler.limits._LATEST", 600)
    registry, ended = hookop.OperatorRegistry(), set()
    (own, last), (moving, waiting) = (itertools.islice(names_in(s, 2, namespace=cluster.namespace), 2) for s in (0, 1))

    async def hold(name):
        calls.add("hold", name=name)
        while not {name, "all"} & ended:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    hookop.on.change("widgets", labels={"free": "yes"}, id="free", registry=registry)(hold)
    hookop.on.change("widgets", labels={"free": hookop.ABSENT}, limit=1, registry=registry)(hold)
    first = member(registry, settings=with_grace(600, monkeypatch))
    cluster.create("widgets", moving, spec={}, metadata={"labels": {"free": "yes"}})
    cluster.create("widgets", own, spec={})
    calls.wait_for("hold", 2)
    limits = first._manager.replica.find(Reconciler).limits
    for name in (waiting, last):
        uid = cluster.create("widgets", name, spec={})["metadata"]["uid"]
        wait_until(lambda uid=uid: limits.holds(uid))
    member(recording(calls, "second"), wait=False)
    wait_until(lambda: "Handing over shard 1 of 2" in caplog.text)
    ended.add(own)
    try:
        assert calls.wait_for("hold", 3).name == last
    finally:
        ended.add("all")
