"""A leader whose handler outlasts its Lease does not have the last word."""

import signal
import textwrap

import pytest

import hookop
from hookop.election.lease import LeaderElector
from hookop.errors import OperatorError
from hookop.testing import wait_until
from tests.support.objects import annotations
from tests.support.proxy import Proxy

pytestmark = pytest.mark.usefixtures("info_logs")

LEASE, RERUN = "hookop-default", "hookop.dev/rerun"


def hand_over(cluster):
    """What the Lease's expiry would lead to, without the wait."""
    transitions = cluster.get("leases", LEASE)["spec"]["leaseTransitions"]
    cluster.patch("leases", LEASE, spec={"holderIdentity": "", "leaseTransitions": transitions + 1})


def deploying(world, hold=lambda: None):
    registry = hookop.OperatorRegistry()

    @hookop.on.create("widgets", id="deploy", registry=registry)
    @hookop.on.update("widgets", id="deploy", registry=registry)
    def deploy(name, spec):
        hold()
        with (world / name).open("a") as file:
            file.write(str(spec["size"]))

    @hookop.on.sync("widgets", id="build", children=["configmaps"], registry=registry)
    def build(name, spec):
        data = {"size": str(spec["size"])}
        return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}]

    return registry


# `quick` ends as soon as the process wakes; `slow` only once the loss has been noticed; `stuck` never.
FROZEN = """
    import asyncio, os, pathlib, time, hookop

    world = pathlib.Path(os.environ["WORLD"])

    def may_go(name):
        if name.endswith("slow"):
            return "Lost the Lease" in (world / "hookop-1.log").read_text()
        return name.endswith("quick") and (world / "thawed").exists()

    def act(name, spec):
        with (world / name).open("a") as file:
            file.write(str(spec["size"]))

    @hookop.on.create("widgets", id="deploy")
    @hookop.on.update("widgets", id="deploy")
    async def deploy(name, spec, logger):
        @hookop.subhandler(when=lambda name: name.startswith("plain"))
        def plain():
            logger.info("at work on %s", name)
            while not may_go(name):
                time.sleep(0.005)
            act(name, spec)

        if name.startswith("async"):
            logger.info("at work on %s", name)
            try:
                while not may_go(name):
                    await asyncio.sleep(0.005)
            finally:
                act(name, spec)

    @hookop.on.sync("widgets", id="build", children=["configmaps"])
    def build(name, spec):
        data = {"size": str(spec["size"])}
        return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}]
"""


def test_what_a_frozen_leader_does_on_waking_is_followed_by_a_run_on_the_newest_spec(
    cluster, spawn, replica, own_kubeconfig, tmp_path
):
    (handlers := tmp_path / "handlers.py").write_text(textwrap.dedent(FROZEN))
    names = ["plain-quick", "plain-slow", "async-quick", "async-stuck"]
    flags = ["-n", cluster.namespace, "--listen=127.0.0.1:0", "--lease-duration=4", "--kubeconfig", own_kubeconfig]
    leader = spawn("run", handlers, *flags, env={"WORLD": str(tmp_path)}).wait_ready()
    for name in (*names, "plain-stuck"):
        cluster.create("widgets", name, spec={"size": 1})
        leader.wait_for(f"at work on {name}")
    leader.process.send_signal(signal.SIGSTOP)
    for name in names:
        cluster.patch("widgets", name, spec={"size": 2})
    replica(deploying(tmp_path))
    for name in names:
        cluster.wait_converged("widgets", name)
    (tmp_path / "thawed").touch()
    leader.process.send_signal(signal.SIGCONT)
    assert leader.process.wait(60) == 1
    for name in names:
        cluster.wait_converged("widgets", name)
        acts = (tmp_path / name).read_text()
        assert "21" in acts and acts.endswith("2"), name
        assert cluster.get("configmaps", name)["data"] == {"size": "2"}
    assert "onfigMap" not in leader.log.partition("Lost the Lease")[2]


def test_a_run_that_was_stored_before_the_loss_was_noticed_is_asked_for_too(
    cluster, replica, registry, calls, gate, monkeypatch
):
    """No clock shows the loss, as when the machine was suspended. So it is a create handler that must run again."""
    renew = LeaderElector._renew

    async def held(self):
        await gate.hold()
        return await renew(self)

    monkeypatch.setattr(LeaderElector, "_renew", held)
    monkeypatch.setattr("hookop.election.lease.RENEWAL", 0.001)
    hookop.on.create("widgets", id="make")(lambda: calls.add("make"))
    hookop.on.update("widgets", id="mend")(lambda: calls.add("mend"))
    leader = replica(registry, lease_duration=90)
    hand_over(cluster)
    cluster.create("widgets", "w", spec={})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"size": 1})
    cluster.wait_converged("widgets", "w")
    gate.open()
    with pytest.raises(OperatorError, match="another replica has taken it"):
        wait_until(leader.wait_ready, timeout=20)
    replica(registry)
    cluster.wait_converged("widgets", "w")
    assert [call.handler for call in calls] == ["make", "mend", "make", "mend"]


def test_a_run_that_a_renewal_has_followed_is_not_asked_for(cluster, replica, tmp_path, monkeypatch):
    monkeypatch.setattr("hookop.election.lease.RENEWAL", 0.001)
    leader = replica(deploying(tmp_path), lease_duration=90)
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.wait_converged("widgets", "w")
    wait_until(lambda: not leader._manager._tenure.unconfirmed(), "the run to be forgotten")
    cluster.patch("leases", LEASE, spec={"holderIdentity": "another"})
    with pytest.raises(OperatorError):
        wait_until(leader.wait_ready)
    assert RERUN not in annotations(cluster.get("widgets", "w"))


def test_a_thread_that_outlasts_a_partition_is_followed_by_a_run_on_the_newest_spec(
    cluster, control_plane, replica, tmp_path, gate
):
    """An embedded operator cannot end the process, so its handler goes on for as long as it likes."""
    with Proxy(control_plane.url) as proxy:
        user = {"token": control_plane.token}
        through = control_plane.write_kubeconfig(tmp_path / "k", user, namespace=cluster.namespace, server=proxy.url)
        leader = replica(deploying(tmp_path, gate.hold_sync), kubeconfig=str(through), lease_duration=3)
        cluster.create("widgets", "w", spec={"size": 1})
        gate.wait_reached()
        proxy.cut()
        cluster.patch("widgets", "w", spec={"size": 2})
        replica(deploying(tmp_path))
        cluster.wait_converged("widgets", "w")
        proxy.restore()
        with pytest.raises(OperatorError, match="Lost the Lease"):
            wait_until(leader.wait_ready)
        cluster.wait_for("widgets", "w", lambda body: body.meta.annotations[RERUN], timeout=20)
        cluster.wait_converged("widgets", "w")
        gate.open()
        wait_until(lambda: (tmp_path / "w").read_text().endswith("12"), "a run after the late one")
        assert cluster.get("configmaps", "w")["data"] == {"size": "2"}


def test_past_its_deadline_a_leader_neither_writes_nor_starts_a_handler(
    cluster, replica, registry, calls, gate, caplog
):
    @hookop.on.create("widgets", id="first")
    def first(name):
        calls.add(name)
        gate.hold_sync()
        return "done"

    tenure = replica(registry, lease_duration=600)._manager._tenure
    cluster.create("widgets", "w", spec={})
    gate.wait_reached()
    tenure.extend(0)
    cluster.create("widgets", "later", spec={})
    gate.open()
    wait_until(lambda: caplog.text.count("Lease has run out") > 2, "writes to be refused")
    assert "status" not in cluster.get("widgets", "w") and not calls.of("later")
    tenure.extend(1e12)  # as by a renewal that came just in time
    assert cluster.wait_converged("widgets", "later")["status"] == {"first": "done"}
