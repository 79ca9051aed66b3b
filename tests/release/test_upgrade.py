"""A rolling upgrade from the first release, its rollback, and the upgrade again, while objects are edited."""

import contextlib
import itertools
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hookop.local.processes import free_port
from hookop.testing import wait_until
from tests.support.proxy import Proxy
from tests.support.releases import CHECKOUT as NEW
from tests.support.releases import first_release


@pytest.fixture
def old(tmp_path):
    return first_release(tmp_path)


class Journal:
    def __init__(self, path):
        self.path = path
        path.touch()

    def entries(self, **wanted):
        entries = map(json.loads, self.path.read_text().split("\n")[:-1])  # the last may be half written
        return [entry for entry in entries if wanted.items() <= entry.items()]

    def wait_for(self, code, **wanted):
        wait_until(lambda: self.entries(code=str(code), **wanted), f"{code} to run {wanted}")


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


@pytest.fixture
def start(old, cluster, spawn, own_kubeconfig, journal):
    """`start(folder)` starts a replica of that code. Both serve the webhook, behind one address."""
    addresses = {code: f"127.0.0.1:{free_port()}" for code in (old, NEW)}
    with Proxy(*(f"https://{address}" for address in addresses.values())) as service:
        flags = ["--kubeconfig", own_kubeconfig, "--namespace", cluster.namespace, "--name", "upgraded"]
        flags += ["--webhook-url", service.url, "--lease-duration", 10]
        yield lambda code: spawn(
            *("run", Path(__file__).with_name("upgraded.py"), *flags, "--listen", addresses[code]),
            env={"PYTHONPATH": str(code), "UPGRADE_JOURNAL": str(journal.path)},
            cwd=code,
        )
    if cluster.get("mutatingwebhookconfigurations", "hookop-upgraded"):
        cluster.delete("mutatingwebhookconfigurations", "hookop-upgraded")


@contextlib.contextmanager
def editing(cluster, names, sizes):
    stop = threading.Event()

    def edit():
        for name in itertools.cycle(names):
            cluster.patch("widgets", name, spec={"size": next(sizes)})
            if stop.wait(0.02):
                return

    with ThreadPoolExecutor() as threads:
        editor = threads.submit(edit)
        try:
            yield
        finally:
            stop.set()
        editor.result()


def test_old_and_new_replicas_lead_by_turns_and_lose_nothing(old, start, journal, cluster):
    sizes, children = itertools.count(1), {}

    def create(*names):
        for name in names:
            cluster.create("widgets", name, spec={"size": 0})
        for name in names:
            children[name] = cluster.wait_for("configmaps", name)["metadata"]["uid"]
            cluster.wait_converged("widgets", name, operator="upgraded")

    def assert_on_the_latest_spec(name):
        body = cluster.wait_converged("widgets", name, operator="upgraded")
        size, child = body["spec"]["size"], cluster.get("configmaps", name)
        last = {entry["handler"]: (entry["succeeded"], entry["value"]) for entry in journal.entries(name=name)}
        assert last == {"announce": (True, None)} | dict.fromkeys(["provision", "wrap", "send", "resize"], (True, size))
        assert body["status"]["provision"] == {"size": size}
        assert (child["metadata"]["uid"], child["data"]) == (children[name], {"size": str(size)})

    replicas = {old: start(old).wait_ready(), NEW: start(NEW)}
    edited, resting = ["first", "second", "third"], ["resting"]
    create(*edited, *resting)

    for turn, (leader, successor) in enumerate([(old, NEW), (NEW, old), (old, NEW)]):
        # The leader leaves an update and a deletion unfinished, which only the other code can finish.
        create(new := f"new-{turn}", halfway := f"halfway-{turn}", going := f"going-{turn}")
        edited.append(new)
        cluster.patch("widgets", halfway, spec={"size": next(sizes), "refusedBy": str(leader)})
        cluster.patch("widgets", going, spec={"heldBy": str(leader)})
        cluster.delete("widgets", going)
        journal.wait_for(leader, handler="send", name=halfway, succeeded=False)
        journal.wait_for(leader, handler="cleanup", name=going, succeeded=False)
        replicas[successor].wait_for("Standing by")

        with editing(cluster, edited, sizes):
            wait_until(lambda new=new: len(journal.entries(handler="resize", name=new)) > 2, "edits to be handled")
            assert replicas[leader].stop() == 0
            replicas[leader] = start(leader)
            journal.wait_for(successor, handler="resize", name=new)
            replicas[leader].wait_for("Standing by")

        cluster.wait_gone("widgets", going)
        assert [e["code"] for e in journal.entries(handler="cleanup", name=going, succeeded=True)] == [str(successor)]
        resting.append(halfway)
        for name in edited + resting:
            assert_on_the_latest_spec(name)
        assert [e["handler"] for e in journal.entries(name=halfway, code=str(successor))] == ["send"]

    # No handover is a reason to run, or to create again.
    assert len(journal.entries(name="resting")) == 5
    assert Counter(entry["name"] for entry in journal.entries(handler="announce")) == Counter(list(children))
    annotations = cluster.get("widgets", "new-2")["metadata"]["annotations"]
    assert int(annotations["upgraded.hookop.dev/seq"]) > 1  # so the webhook still answers

    for name in edited + resting:
        cluster.delete("widgets", name)
    for name in edited + resting:
        cluster.wait_gone("widgets", name)
    assert {entry["name"] for entry in journal.entries(handler="cleanup", succeeded=True)} == children.keys()
