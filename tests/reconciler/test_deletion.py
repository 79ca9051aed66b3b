"""Rule 9."""

import asyncio

import hookop
from hookop.reconciler.reconciler import Reconciler
from hookop.testing import wait_until
from tests.support.objects import (
    FINALIZER,
    logged,
    wait_for_state,
)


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
    wait_until(lambda: operator._manager.replica.find(Reconciler)._in_flight[uid].pass_.abandoned)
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
