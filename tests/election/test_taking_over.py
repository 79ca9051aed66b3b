"""Taking a shard: its objects are listed whatever goes wrong, and nothing that they read is out of date."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import hookop
from hookop.controller.informers import Informers
from hookop.controller.reflector import Reflector
from hookop.election.shards import ShardElector
from hookop.kube.errors import ApiError
from hookop.testing import wait_until
from tests.support.accounts import rule, token_for
from tests.support.children import config_map, uid_of
from tests.support.crds import crd
from tests.support.shards import names_in, one_in_each, recording, resize, spread, working

pytestmark = pytest.mark.usefixtures("info_logs")


def test_of_replicas_that_start_together_none_takes_more_than_its_share(cluster, member, calls, monkeypatch):
    waiting = []

    async def until_all_have_joined(elector):
        waiting.append(elector)
        while len(elector.members) < 3:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    monkeypatch.setattr(ShardElector, "_wait_for_the_others", until_all_have_joined)
    with ThreadPoolExecutor() as pool:
        early = [pool.submit(member, recording(calls, label), shards=6) for label in ("first", "second")]
        try:
            wait_until(lambda: len(waiting) == 2, "the first two to wait")
        finally:
            last = member(recording(calls, "third"), shards=6)
    spread(*(each.result() for each in early), last, count=6)
    leases = [each for each in cluster.list("leases") if ".shard-" in each["metadata"]["name"]]
    assert [each["spec"]["leaseTransitions"] for each in leases] == [0] * 6


def test_one_404_for_a_shards_list_leaves_no_object_behind(cluster, member, calls, monkeypatch):
    """An API server that has just started may not serve a CRD yet, while the watch is on another."""
    first, second = member(recording(calls, "first")), member(recording(calls, "second"))
    spread(first, second)
    name, fetch, gain, refusals = one_in_each(cluster, 2)[1], Reflector.fetch, Informers.gain, [ApiError(404, {})]

    async def refused_once(reflector, wanted):
        if refusals:
            raise refusals.pop()
        return await fetch(reflector, wanted)

    async def after_a_creation(informers, shards):
        made = await asyncio.to_thread(cluster.create, "widgets", name, spec={"size": 1})
        while informers.reflectors[0].reached < int(made["metadata"]["resourceVersion"]):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        await gain(informers, shards)

    monkeypatch.setattr(Reflector, "fetch", refused_once)
    monkeypatch.setattr(Informers, "gain", after_a_creation)
    second.stop()
    spread(first)
    assert (cluster.wait_converged("widgets", name)["status"]["deploy"], refusals) == ("first", [])


def test_a_namespace_that_has_just_gone_holds_up_no_shard(cluster, control_plane, member, calls, tmp_path):
    on_widgets = [rule("widgets widgets/status", "get list watch patch"), rule("events", "create patch", "")]
    rules = [*on_widgets, rule("leases", "create get update patch", "coordination.k8s.io")]
    user = {"token": token_for(cluster, "operator", rules)}
    config = control_plane.write_kubeconfig(tmp_path / "config", user, namespace=cluster.namespace)
    cluster.create("namespaces", gone := f"{cluster.namespace}-gone")
    cluster.create("roles", "operator", namespace=gone, rules=on_widgets)
    subject = {"kind": "ServiceAccount", "name": "operator", "namespace": cluster.namespace}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "operator"}
    cluster.create("rolebindings", "operator", namespace=gone, subjects=[subject], roleRef=role)
    options = {"kubeconfig": str(config), "namespaces": [gone, cluster.namespace]}
    first, second = (member(recording(calls, label), **options) for label in ("first", "second"))
    spread(first, second)
    cluster.delete("rolebindings", "operator", namespace=gone)
    second.stop()
    wait_until(lambda: working(first) == {0, 1}, timeout=45)  # its watch there would go on for 60 s
    assert resize(cluster, one_in_each(cluster, 2), 1) == ["first"] * 2


def test_a_late_kind_that_cannot_be_listed_holds_up_no_shard(cluster, member, calls, monkeypatch):
    group, fetch, is_mended = f"{cluster.namespace}.example", Reflector.fetch, threading.Event()

    def handlers(label):
        registry = recording(calls, label)
        hookop.on.change(group, "v1", "things", id="thing", registry=registry)(lambda: label)
        return registry

    async def failing(reflector, wanted):
        if reflector.resource.group == group and not is_mended.is_set():
            calls.add("refused", client=id(reflector.client))
            raise ApiError(500, {"message": "the conversion webhook is down"})
        return await fetch(reflector, wanted)

    monkeypatch.setattr(Reflector, "fetch", failing)
    first, second = member(handlers("first")), member(handlers("second"))
    spread(first, second)
    cluster.apply(crd("Thing", group=group))
    wait_until(lambda: len({call.client for call in calls.of("refused")}) == 2)
    second.stop()
    assert resize(cluster, one_in_each(cluster, 2), 1) == ["first"] * 2
    things = hookop.Resource(group, "v1", "things")
    cluster.create(things.name, name := next(names_in(1, 2, things, cluster.namespace)), spec={})
    is_mended.set()
    assert cluster.wait_converged(things.name, name)["status"] == {"thing": "first"}


def test_a_new_holder_does_not_go_by_older_related_objects_than_the_last(cluster, member, calls, monkeypatch):
    def handlers(label):
        registry = hookop.OperatorRegistry()

        @hookop.on.sync("widgets", children=["configmaps"], related={"secrets": lambda: "admin"}, registry=registry)
        async def build(name, related):
            calls.add(label, secrets=len(related["secrets"]))
            return [config_map(name, value="data")] if related["secrets"] else []

        return registry

    first, second = member(handlers("first")), member(handlers("second"))
    spread(first, second)
    tell, silent = Reflector._tell_of_event, first._manager.process.client

    async def late(reflector, *event):
        if reflector.client is silent and reflector.resource.kind == "Secret":
            await asyncio.Event().wait()
        await tell(reflector, *event)

    monkeypatch.setattr(Reflector, "_tell_of_event", late)
    cluster.create("secrets", "admin", stringData={"k": "one"})
    cluster.create("widgets", name := one_in_each(cluster, 2)[1], spec={})
    uid = wait_until(lambda: uid_of(cluster, "configmaps", name))
    second.stop()
    assert (calls.wait_for("first").secrets, uid_of(cluster, "configmaps", name)) == (1, uid)
