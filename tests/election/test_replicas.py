"""One replica reconciles at a time, and another takes over."""

import signal
import textwrap
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import hookop
from hookop.errors import OperatorError
from hookop.testing import wait_until
from tests.support.proxy import Proxy

pytestmark = pytest.mark.usefixtures("info_logs")

LEASE = "hookop-default"


def holder(cluster):
    return ((cluster.get("leases", LEASE) or {}).get("spec") or {}).get("holderIdentity")


def renewals(cluster, count):
    """Wait for that many."""
    seen = set()
    wait_until(lambda: seen.add(cluster.get("leases", LEASE)["spec"]["renewTime"]) or len(seen) > count, "renewals")


def recording(calls, label, gate=None):
    registry = hookop.OperatorRegistry()

    @hookop.on.create("widgets", id="deploy", registry=registry)
    @hookop.on.update("widgets", id="deploy", registry=registry)
    def deploy(spec):
        calls.add(label, size=spec["size"])
        if gate:
            gate.hold_sync()

    return registry


def test_a_clean_stop_finishes_the_handler_stores_it_and_only_then_hands_over(cluster, replica, calls, gate, caplog):
    # So long that only a release can explain a takeover.
    leader = replica(recording(calls, "leader", gate), lease_duration=90)
    standby = replica(recording(calls, "standby"), wait=False)
    wait_until(lambda: "Standing by" in caplog.text)
    first = holder(cluster)
    cluster.create("widgets", "w", spec={"size": 1})
    gate.wait_reached()
    with ThreadPoolExecutor() as threads:
        stopped = threads.submit(leader.stop)
        wait_until(lambda: "Stopping: " in caplog.text)
        assert holder(cluster) == first
        gate.open()
        stopped.result()
    standby.wait_ready()
    cluster.patch("widgets", "w", spec={"size": 2})
    cluster.wait_converged("widgets", "w")
    assert [(call.handler, call.size) for call in calls] == [("leader", 1), ("standby", 2)]
    assert cluster.get("leases", LEASE)["spec"]["leaseTransitions"] == 1


def test_a_standby_stamps_and_runs_no_handler(cluster, replica, calls):
    cluster.create("leases", LEASE, spec={"holderIdentity": "another", "leaseDurationSeconds": 3600})
    standby = replica(recording(calls, "standby"), webhook=True, wait=False)
    wait_until(lambda: cluster.get("mutatingwebhookconfigurations", LEASE))
    sizes = iter(range(10**6))
    cluster.create("widgets", "w", spec={"size": -1})
    wait_until(lambda: cluster.patch("widgets", "w", spec={"size": next(sizes)})["metadata"].get("annotations"))
    assert httpx.get(f"{standby.url}/readyz", verify=standby.ssl_context(), trust_env=False).status_code == 200
    standby.stop()
    assert (calls, holder(cluster)) == ([], "another")


def test_the_lease_is_kept_while_a_plain_handler_outlasts_the_grace_period(cluster, replica, calls, gate, monkeypatch):
    monkeypatch.setattr("hookop.manager.manager.STORING_SECONDS", 0.1)
    settings = hookop.OperatorSettings()
    settings.execution.shutdown_grace = 0.1
    leader = replica(recording(calls, "leader", gate), settings=settings, lease_duration=7)
    cluster.create("widgets", "w", spec={"size": 1})
    gate.wait_reached()
    leader.stop()
    renewals(cluster, 1)
    assert holder(cluster)
    gate.open()
    wait_until(lambda: not holder(cluster), "the release")


def test_the_lease_is_kept_while_a_plain_daemon_outlasts_the_grace_period(
    cluster, replica, registry, gate, monkeypatch
):
    monkeypatch.setattr("hookop.manager.manager.STORING_SECONDS", 0.1)
    hookop.daemon("widgets", id="deaf")(lambda: gate.hold_sync())
    settings = hookop.OperatorSettings()
    settings.execution.shutdown_grace = 0.1
    leader = replica(registry, settings=settings, lease_duration=7)
    cluster.create("widgets", "w", spec={})
    gate.wait_reached()
    leader.stop()
    assert holder(cluster)
    gate.open()
    wait_until(lambda: not holder(cluster), "the release")


def test_a_blocked_event_loop_does_not_stop_the_renewals(cluster, replica, registry, gate):
    @hookop.on.create("widgets")
    async def blocks():
        gate.hold_sync()

    replica(registry, lease_duration=7)
    cluster.create("widgets", "w", spec={})
    gate.wait_reached()
    first = holder(cluster)
    renewals(cluster, 2)
    gate.open()
    cluster.wait_converged("widgets", "w")
    assert holder(cluster) == first


def test_a_deleted_lease_goes_back_to_its_holder(cluster, replica, calls, caplog):
    replica(recording(calls, "leader"), lease_duration=9)
    replica(recording(calls, "standby"), wait=False)
    wait_until(lambda: "Standing by" in caplog.text)
    first = holder(cluster)
    cluster.delete("leases", LEASE)
    assert wait_until(lambda: holder(cluster)) == first


def test_an_embedded_leader_whose_lease_is_taken_stops_with_an_error(cluster, replica, calls):
    leader = replica(recording(calls, "leader"), lease_duration=7)
    cluster.patch("leases", LEASE, spec={"holderIdentity": "another"})
    with pytest.raises(OperatorError, match=r"Lost the Lease .*: another has taken it"):
        wait_until(leader.wait_ready)
    assert holder(cluster) == "another"


@pytest.fixture
def handlers(tmp_path):
    """Each call holds a lock that only the end of its process frees, and says whether it found it free."""
    source = f"""
        import fcntl, os, time, hookop

        @hookop.on.create("widgets")
        async def deploy(logger):
            with open({str(tmp_path / "lock")!r}, "w") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError:
                    return "overlapped"
                logger.info("at work")
                time.sleep(float(os.environ.get("BLOCK", 0)))
                return "alone"
    """
    (path := tmp_path / "handlers.py").write_text(textwrap.dedent(source))
    return path


@pytest.mark.parametrize("fault", ["killed", "cut off"])
def test_a_standby_takes_over_only_after_a_failed_leader_is_gone(
    cluster, control_plane, spawn, handlers, own_kubeconfig, tmp_path, fault
):
    arguments = ["run", handlers, "-n", cluster.namespace, "--listen=127.0.0.1:0", "--lease-duration=5"]
    with Proxy(control_plane.url) as proxy:
        user = {"token": control_plane.token}
        through = control_plane.write_kubeconfig(tmp_path / "k", user, namespace=cluster.namespace, server=proxy.url)
        leader = spawn(*arguments, "--kubeconfig", through, env={"BLOCK": "600"}).wait_ready()
        standby = spawn(*arguments, "--kubeconfig", own_kubeconfig)
        cluster.create("widgets", "w", spec={})
        leader.wait_for("at work")
        standby.wait_for("Standing by")
        if fault == "killed":
            leader.kill()
        else:
            proxy.cut()
        assert cluster.wait_converged("widgets", "w")["status"] == {"deploy": "alone"}
    if fault == "cut off":
        assert leader.process.poll() == 1 and "Lost the Lease" in leader.log
    assert standby.stop() == 0 and not holder(cluster)


def test_a_second_signal_ends_a_process_whose_loop_is_blocked(cluster, spawn, handlers):
    cluster.create("widgets", "w", spec={})
    arguments = ["run", handlers, "-n", cluster.namespace, "--listen=127.0.0.1:0", "--standalone"]
    (operator := spawn(*arguments, env={"BLOCK": "600"})).wait_for("at work")
    wait_until(lambda: operator.process.send_signal(signal.SIGINT) or operator.process.poll(), "it to end")
    assert operator.process.returncode == 128 + signal.SIGINT
