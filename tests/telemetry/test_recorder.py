"""Kubernetes Events."""

import asyncio

import hookop
from hookop.handlers.settings import OperatorSettings
from hookop.telemetry.recorder import EventRecorder
from hookop.testing import wait_until
from tests.support.accounts import rule, token_for
from tests.support.rest import metric, wait_state


def test_a_failure_is_an_event_that_kubectl_describe_shows(cluster, registry, run_operator, kubectl, provision):
    run_operator(registry)
    cluster.create("widgets", "fine", spec={})
    cluster.wait_converged("widgets", "fine")
    cluster.create("widgets", "w", spec={"fail": "no such tier"})
    [event] = wait_until(lambda: cluster.list("events"))
    assert (event["type"], event["reason"], event["involvedObject"]["name"]) == ("Warning", "HandlerFailed", "w")
    assert "provision: no such tier" in kubectl("describe", "widget", "w").stdout


def test_a_hot_retry_is_one_event_with_few_writes(cluster, registry, run_operator, connect, provision, calls):
    http = connect(run_operator(registry))
    cluster.create("widgets", "w", spec={"retry": "busy", "delay": 0.01})
    wait_until(lambda: metric(http, "hookop_events_total", outcome="dropped") >= 5)
    [event] = cluster.list("events")
    assert event["reason"] == "HandlerRetrying" and event["count"] > 1
    assert metric(http, "hookop_events_total", outcome="posted") <= 25 < len(calls)


def test_events_that_are_refused_hold_up_no_handler_and_warn_once(
    cluster, control_plane, tmp_path, registry, run_operator, connect, caplog
):
    @hookop.on.create("widgets")
    def flaky(retry):
        if retry < 3:
            raise hookop.TemporaryError(f"try {retry}", delay=0)

    user = {"token": token_for(cluster, "operator", [rule("widgets", "get list watch patch")])}
    config = control_plane.write_kubeconfig(tmp_path / "config", user)
    http = connect(run_operator(registry, kubeconfig=str(config), webhook=False))
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    wait_until(lambda: metric(http, "hookop_events_total", outcome="failed") == 3)
    assert caplog.text.count("Cannot post Events") == 1


def test_posting_can_be_turned_off(cluster, registry, run_operator, provision):
    settings = OperatorSettings()
    settings.posting.enabled = False
    operator = run_operator(registry, settings=settings)
    cluster.create("widgets", "w", spec={"fail": "quietly"})
    wait_state(cluster, "w", "failed")
    operator.stop()  # which sends whatever waits
    assert cluster.list("events") == []


def test_an_objects_allowance_refills_and_is_not_anothers():
    now = 0
    events = EventRecorder(OperatorSettings(), lambda: now)

    def dropped(uid, count, event_type="Normal"):
        before = events.outcomes["dropped"]
        for n in range(count):
            events.post({"metadata": {"uid": uid}}, event_type, "Said", f"{now} {n}")
        return events.outcomes["dropped"] - before

    assert (dropped("a", 30), dropped("a", 1, "Warning"), dropped("b", 1)) == (5, 0, 0)
    now += 600
    assert dropped("a", 3) == 1


def test_posting_does_not_wait_for_an_api_server_that_hangs():
    class Hanging:
        async def post(self, *_):
            reached.set()
            await asyncio.Event().wait()

    async def flood():
        async with events.sending(Hanging(), "test"):
            events.post({"metadata": {"uid": "first"}}, "Normal", "Said", "")
            await reached.wait()
            for n in range(1500):
                events.post({"metadata": {"uid": str(n)}}, "Normal", "Said", "")

    events, reached = EventRecorder(OperatorSettings()), asyncio.Event()
    asyncio.run(flood())
    assert events.outcomes["dropped"] == 500
