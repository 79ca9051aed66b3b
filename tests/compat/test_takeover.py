"""Real kopf starts on objects and is killed in mid-cycle; hookop finishes; kopf takes them back."""

import json

import pytest

from hookop.testing import wait_until
from tests.support.frameworks import Stage
from tests.support.processes import run_hookop

pytestmark = pytest.mark.usefixtures("kinds")

STORAGES = {
    "default": lambda body: body["metadata"]["annotations"].get("kopf.zalando.org/last-handled-configuration"),
    "prefix": lambda body: body["metadata"]["annotations"].get("kopf.test.example/was"),
    "status": lambda body: body["status"].get("was"),
}


class Cogs:
    def __init__(self, cluster, storage):
        self._cluster, self._last_handled = cluster, STORAGES[storage]

    def create(self, name, hold="never"):
        self._cluster.create("cogs", name, metadata={"labels": {"hold": hold}}, spec={"size": 1})

    def wait_handled(self, name, size, phase=None):
        """Until kopf's own record says so, whoever keeps it."""

        def handled():
            body = {"status": {}} | self._cluster.get("cogs", name)
            body["metadata"].setdefault("annotations", {})
            essence = json.loads(self._last_handled(body) or "{}")
            return essence.get("spec") == {"size": size} and essence.get("status", {}).get("phase") == phase

        wait_until(handled, f"{name} to be handled at size {size}")

    def is_held(self, name):
        body = self._cluster.get("cogs", name)
        return "held" in json.dumps([body["metadata"].get("annotations"), body.get("status")])


def told(stage):
    calls = {}
    for call in stage.calls():
        calls.setdefault(call.pop("name"), []).append((call.pop("handler"), call))
    return calls


@pytest.mark.parametrize("storage", STORAGES)
def test_hookop_finishes_what_kopf_began_and_kopf_can_take_it_back(cluster, tmp_path, storage):
    hold = tmp_path / "hold"
    hold.touch()
    stage, cogs = Stage(cluster, tmp_path, STORAGE=storage, HOLD=hold), Cogs(cluster, storage)
    arguments = ("cycling.py", "--standalone", "-A")

    for name in ("untouched", "edited", "rephased", "deleted"):
        cogs.create(name)
    for name, cause in (("creating", "create"), ("updating", "update"), ("reverted", "update"), ("deleting", "delete")):
        cogs.create(name, hold=cause)
    with stage.run("kopf", *arguments):
        for name in ("untouched", "edited", "rephased", "deleted", "updating", "reverted", "deleting"):
            cogs.wait_handled(name, 1)
        for name in ("untouched", "rephased"):
            cluster.patch("cogs", name, subresource="status", status={"phase": "Up"})
            cogs.wait_handled(name, 1, "Up")
        for name in ("updating", "reverted"):
            cluster.patch("cogs", name, spec={"size": 2})
        cluster.delete("cogs", "deleting")
        for name in ("creating", "updating", "reverted", "deleting"):
            wait_until(lambda name=name: cogs.is_held(name), f"kopf to be in mid-cycle with {name}")

    cluster.patch("cogs", "edited", spec={"size": 2})
    cluster.patch("cogs", "edited", spec={"size": 3})
    cluster.patch("cogs", "reverted", spec={"size": 1})
    cluster.patch("cogs", "rephased", subresource="status", status={"phase": "Down"})
    cluster.delete("cogs", "deleted")
    cogs.create("new")
    hold.unlink()
    stage.forget()

    with stage.run("hookop", *arguments, "--listen=127.0.0.1:0") as operator:
        operator.wait_ready()
        for name in ("deleting", "deleted"):
            cluster.wait_gone("cogs", name)
        for name, size in {"edited": 3, "creating": 1, "updating": 2, "new": 1}.items():
            cogs.wait_handled(name, size)
        cogs.wait_handled("rephased", 1, "Down")
        wait_until(lambda: not cogs.is_held("reverted"), "kopf's progress to be purged")
        assert operator.stop() == 0

    def whole(cause):
        return [(f"{cause}_first", {}), (f"{cause}_second/begin", {}), (f"{cause}_second/end", {"retried": False})]

    def update(old, new, retried):
        first = ("update_first", {"old": {"size": old}, "new": {"size": new}})
        return [first, ("update_second", {"old": old, "new": new, "retried": retried})]

    assert told(stage) == {
        "new": whole("create"),
        "deleted": whole("delete"),
        "creating": [("create_second/end", {"retried": True})],
        "deleting": [("delete_second/end", {"retried": True})],
        "edited": update(1, 3, retried=False),
        "updating": update(1, 2, retried=True),
        "reverted": update(1, 1, retried=True),
        "rephased": [("phased", {"old": "Up", "new": "Down"})],
    }

    stage.forget()
    if storage == "default":  # as the guide has it; the others show that kopf ignores hookop's annotations
        assert run_hookop("release", "cogs.test.example", "--keep-finalizers").returncode == 0
        assert "hookop.dev/progress" not in cluster.get("cogs", "new")["metadata"]["annotations"]
    cluster.patch("cogs", "new", spec={"size": 5})
    with stage.run("kopf", *arguments):
        cogs.wait_handled("new", 5)
        # kopf takes each object's events in order, so whatever it made of hookop's state comes before this.
        remaining = [body["metadata"]["name"] for body in cluster.list("cogs")]
        for name in remaining:
            cluster.delete("cogs", name)
        for name in remaining:
            cluster.wait_gone("cogs", name)
    expected = dict.fromkeys(remaining, whole("delete"))
    assert told(stage) == expected | {"new": update(1, 5, retried=False) + whole("delete")}
