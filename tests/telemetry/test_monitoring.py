"""Metrics and probes."""

import asyncio
import time

import pytest

import hookop
from hookop.controller.reflector import Reflector
from hookop.controller.writer import Writer
from hookop.handlers.settings import OperatorSettings
from hookop.telemetry import health
from hookop.testing import wait_until
from tests.support.accounts import grant, rule, token_for
from tests.support.proxy import Proxy
from tests.support.rest import metric, wait_state


def test_metrics_follow_an_object_from_behind_to_converged(cluster, registry, run_operator, connect, provision):
    http = connect(run_operator(registry))
    assert metric(http, "hookop_objects_behind") == metric(http, "hookop_handler_runs_total") == 0
    began = time.time()
    cluster.create("widgets", "quite-unique", spec={"retry": "later"})
    wait_until(lambda: metric(http, "hookop_objects", state="retrying") == 1)
    assert metric(http, "hookop_objects_behind", resource="widgets.test.example") == 1
    assert 0 < (age := metric(http, "hookop_oldest_behind_seconds")) <= time.time() - began

    cluster.patch("widgets", "quite-unique", spec={"retry": None})
    wait_until(lambda: metric(http, "hookop_convergence_seconds_count") == 1)
    assert age < metric(http, "hookop_convergence_seconds_sum") <= time.time() - began
    assert metric(http, "hookop_objects_behind") == metric(http, "hookop_oldest_behind_seconds") == 0
    for outcome in ("retrying", "succeeded"):
        assert metric(http, "hookop_handler_runs_total", handler="provision", outcome=outcome) == 1
    for name in ("controller_runtime_reconcile_total", "workqueue_adds_total", "leader_election_master_status"):
        assert metric(http, name) >= 1
    assert metric(http, "rest_client_requests_total", method="PATCH", code="200") >= 2
    assert "quite-unique" not in http.get("/metrics").text

    cluster.delete("widgets", "quite-unique")
    wait_until(lambda: metric(http, "hookop_objects") == 0)


def test_the_age_of_a_failure_outlasts_a_restart(cluster, registry, run_operator, connect, provision):
    first = run_operator(registry)
    cluster.create("widgets", "w", spec={"retry": "later"})
    wait_state(cluster, "w", "retrying")
    failed_by = time.time()
    first.stop()
    http = connect(run_operator(registry))
    assert time.time() - failed_by < metric(http, "hookop_oldest_behind_seconds")


def test_a_change_that_no_webhook_saw_is_counted_once(cluster, registry, run_operator, connect, provision):
    hookop.on.update("widgets", id="second")(lambda: None)
    http = connect(run_operator(registry))
    cluster.create("widgets", "w", spec={"replicas": 1})
    cluster.wait_converged("widgets", "w")
    for subresource, replicas, expected in ((None, 2, 0), ("scale", 3, 1)):
        cluster.patch("widgets", "w", subresource=subresource, spec={"replicas": replicas})
        cluster.wait_converged("widgets", "w")
        assert metric(http, "hookop_unstamped_changes_total") == expected


def test_a_sub_handlers_id_becomes_no_label(cluster, registry, run_operator, connect):
    @hookop.on.create("widgets")
    def parent(spec):
        hookop.subhandler(id=spec["customer"])(lambda: None)

    http = connect(run_operator(registry))
    cluster.create("widgets", "w", spec={"customer": "initech"})
    cluster.wait_converged("widgets", "w")
    assert metric(http, "hookop_handler_runs_total") == 1 and "initech" not in http.get("/metrics").text


@pytest.fixture
def impatient(monkeypatch):
    """Settings, and a grace period, under which seconds show what takes minutes."""
    monkeypatch.setattr(health, "GRACE_SECONDS", 1.0)
    settings = OperatorSettings()
    settings.watching.server_timeout, settings.watching.client_timeout = 1, 1.5
    return settings


def problem(http):
    response = wait_until(lambda: (answer := http.get("/healthz")).status_code == 503 and answer, "/healthz to fail")
    return response.json()["problems"][0]


def test_silence_and_an_outage_show_in_metrics_and_do_not_fail_liveness(
    cluster, control_plane, tmp_path, registry, run_operator, connect, impatient, provision
):
    impatient.watching.client_timeout = 1.2
    with Proxy(control_plane.url) as proxy:
        config = control_plane.write_kubeconfig(tmp_path / "config", {"token": control_plane.token}, server=proxy.url)
        operator = run_operator(registry, kubeconfig=str(config), settings=impatient, webhook=False)
        http = connect(operator)
        proxy.stall()
        wait_until(lambda: metric(http, "hookop_watch_restarts_total", cause="silence"))
        proxy.cut()
        since = time.monotonic()

        def healthy_for_twice_the_grace_period():
            assert http.get("/healthz").status_code == http.get("/readyz").status_code == 200
            return time.monotonic() - since > 2 * health.GRACE_SECONDS

        wait_until(healthy_for_twice_the_grace_period)
        assert metric(http, "hookop_watches_failing") == 1
        assert metric(http, "hookop_watch_restarts_total", cause="error") >= 1
        operator.stop()


def test_liveness_fails_while_a_watch_is_refused(
    cluster, control_plane, tmp_path, registry, run_operator, connect, impatient, provision
):
    needed = [rule("widgets", "get list watch patch")]
    config = control_plane.write_kubeconfig(tmp_path / "config", {"token": token_for(cluster, "operator", needed)})
    http = connect(run_operator(registry, kubeconfig=str(config), settings=impatient, webhook=False))
    grant(cluster, "operator", [rule("widgets", "get")])
    assert "the watch of widgets.test.example has failed" in problem(http)
    grant(cluster, "operator", needed)
    wait_until(lambda: http.get("/healthz").is_success)


def test_liveness_fails_when_a_watch_hangs(registry, run_operator, connect, impatient, provision, monkeypatch):
    http = connect(run_operator(registry, settings=impatient))
    impatient.networking.request_timeout = 0
    monkeypatch.setattr(Reflector, "_follow", lambda self: asyncio.Event().wait())
    assert "the watch of widgets.test.example has done nothing" in problem(http)


def test_liveness_fails_for_a_stuck_worker_but_not_for_a_slow_handler(
    cluster, registry, run_operator, connect, gate, monkeypatch
):
    monkeypatch.setattr(health, "GRACE_SECONDS", 3.5)  # a worker hears from a slow handler's pass every 2 s
    release, settings = asyncio.Event(), OperatorSettings()
    hookop.on.create("widgets", id="slow")(lambda name: (name == "slow" and gate.hold_sync()) or None)
    http = connect(run_operator(registry, settings=settings))
    settings.networking.request_timeout, settings.execution.shutdown_grace = 0, 0
    cluster.create("widgets", "slow")
    wait_state(cluster, "slow", "behind")
    store = Writer.store

    async def hang(self, reply):
        if self.body["metadata"]["name"] == "stuck" and not release.is_set():
            await asyncio.to_thread(wait_until, release.is_set)
        await store(self, reply)

    monkeypatch.setattr(Writer, "store", hang)
    cluster.create("widgets", "stuck")
    assert problem(http).startswith("1 of the workers")
    release.set()
    wait_until(lambda: http.get("/healthz").is_success)
    wait_state(cluster, "slow", "behind")
    gate.open()


def test_liveness_fails_while_a_handler_blocks_the_event_loop(
    cluster, registry, run_operator, connect, impatient, gate
):
    @hookop.on.create("widgets")
    async def blocking():
        gate.hold_sync()

    http = connect(run_operator(registry))
    cluster.create("widgets", "w")
    assert "the event loop has been blocked" in problem(http)
    assert http.get("/readyz").is_success
    gate.open()
    wait_until(lambda: http.get("/healthz").is_success)


def test_liveness_shows_the_probe_handlers_results_and_not_their_errors(registry, run_operator, connect, caplog):
    results = [{"pool": 3}]

    @hookop.on.probe(id="storage")
    def storage():
        if not results:
            raise hookop.PermanentError("postgres://admin@db is down")
        return results[0]

    http = connect(run_operator(registry, webhook=False))
    assert http.get("/healthz").json() == {"ok": True, "problems": [], "probes": {"storage": {"pool": 3}}}
    results.clear()
    assert "postgres" not in problem(http) and "postgres" in caplog.text


def test_readiness_waits_neither_for_a_kind_nor_for_handlers(cluster, registry, run_operator, connect, editor, gate):
    hookop.on.create("stragglers.test.example", id="slow")(gate.hold)
    hookop.on.create("widgets", id="slow")(gate.hold)
    cluster.create("widgets", "w")
    http = connect(run_operator(registry, wait=False), editor)
    gate.wait_reached()
    assert http.get("/readyz").is_success and not http.get("/v1/operator").json()["firstPassDone"]
    gate.open()
