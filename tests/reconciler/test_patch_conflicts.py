"""A patch outside status never undoes an edit that its handler has not seen."""

import asyncio

import pytest

import hookop
from hookop.controller.writer import OutdatedError, Writer
from hookop.core.annotations import Identity
from hookop.core.documents import lookup, merged
from hookop.kube.client import Client
from hookop.kube.credentials import DefaultLogin
from hookop.protocol import Change, LoopOrders, LoopReport, ReconcileReply
from hookop.testing import wait_until
from tests.support.objects import logged

WIDGETS = hookop.Resource("test.example", "v1", "widgets", subresources=frozenset({"status"}))
SIZE = ("spec", "size")


def nested(path, value):
    return {path[0]: nested(path[1:], value)} if path else value


@pytest.mark.parametrize(
    ("kind", "path", "ours", "theirs"),
    [
        ("create", SIZE, 1, 50),
        ("create", ("metadata", "labels", "tier"), "tin", "gold"),
        ("subhandler", ("spec", "zones"), ["a"], ["b"]),
        ("resume", ("metadata", "annotations", "note"), "ours", "theirs"),
        ("sync", SIZE, 1, 50),
    ],
)
def test_a_default_gives_way_and_its_handler_runs_again_for_free(
    cluster, registry, run_operator, calls, gate, kind, path, ours, theirs
):
    async def default(body, patch, retry):
        calls.add("default", saw=lookup(body, path), retry=retry)
        await gate.hold()
        patch.update(merged({"spec": {"also": "set"}}, nested(path, ours) if lookup(body, path) is None else {}))

    if kind == "subhandler":
        hookop.on.create("widgets", retries=1)(lambda: hookop.register(default, id="step") and None)
    else:
        options = {"children": ["configmaps"]} if kind == "sync" else {"retries": 1}
        getattr(hookop.on, kind)("widgets", **options)(default)
    cluster.create("widgets", "w", spec={})
    run_operator(registry, wait=False, webhook=False)
    gate.wait_reached()
    cluster.patch("widgets", "w", **nested(path, theirs))
    gate.open()
    cluster.wait_for("widgets", "w", lambda body: body["spec"]["also"])
    if kind != "resume":
        cluster.wait_converged("widgets", "w")
    assert lookup(cluster.get("widgets", "w"), path) == theirs
    assert [(call.saw, call.retry) for call in calls][:2] == [(None, 0), (theirs, 0)]


def test_cleanup_whose_patch_gave_way_runs_again_before_the_object_goes(cluster, registry, run_operator, calls, gate):
    @hookop.on.delete("widgets", retries=1)
    async def unhook(meta, patch):
        calls.add("unhook")
        await gate.hold()
        patch.metadata["finalizers"] = [each for each in meta["finalizers"] if each != "a.example/a"]

    run_operator(registry, webhook=False)
    cluster.create("widgets", "w", metadata={"finalizers": ["a.example/a", "b.example/b"]})
    finalizers = cluster.wait_converged("widgets", "w")["metadata"]["finalizers"]
    cluster.delete("widgets", "w")
    gate.wait_reached()
    cluster.patch("widgets", "w", metadata={"finalizers": [each for each in finalizers if each != "b.example/b"]})
    gate.open()
    cluster.wait_gone("widgets", "w")
    assert len(calls) == 2


def test_other_fields_the_same_value_and_the_passs_own_patches_are_no_conflict(
    cluster, registry, run_operator, calls, gate, monkeypatch
):
    monkeypatch.setattr("hookop.reconciler.reconciler.PATIENCE", 0.01)

    @hookop.on.create("widgets")
    async def first(patch):
        patch.spec["size"] = 1

    @hookop.on.create("widgets")
    async def second(patch):
        calls.add("second")
        await gate.hold()
        patch.spec.update(size=2, colour="blue")
        patch.metadata.labels["ours"] = "1"

    run_operator(registry, webhook=False)
    cluster.create("widgets", "w", spec={})
    cluster.wait_for("widgets", "w", lambda body: body["spec"]["size"] == 1)
    cluster.patch("widgets", "w", spec={"colour": "blue", "other": 1}, metadata={"labels": {"theirs": "1"}})
    gate.open()
    body = cluster.wait_converged("widgets", "w")
    assert body["spec"] == {"size": 2, "colour": "blue", "other": 1} and len(calls) == 1
    assert body["metadata"]["labels"] == {"ours": "1", "theirs": "1"}


@pytest.mark.parametrize("kind", ["timer", "event"])
def test_a_background_patch_loses_only_the_edited_field(cluster, registry, run_operator, gate, caplog, kind):
    @getattr(hookop.on, kind)("widgets")
    async def default(spec, patch):
        await gate.hold()
        if "size" not in spec:
            patch.spec.update(size=1, also="set")

    run_operator(registry, webhook=False)
    cluster.create("widgets", "w", spec={})
    gate.wait_reached()
    cluster.patch("widgets", "w", spec={"size": 50})
    gate.open()
    assert cluster.wait_for("widgets", "w", lambda body: body["spec"]["also"])["spec"]["size"] == 50
    assert logged(caplog, "spec.size has changed")


def test_an_event_handler_that_lags_may_overwrite_its_own_patches(cluster, registry, run_operator, gate):
    seen = set()

    @hookop.on.event("widgets")
    async def mirror(spec, patch):
        await gate.hold()
        if spec["size"] not in seen:
            seen.add(spec["size"])
            patch.metadata.labels["size"] = str(spec["size"])

    run_operator(registry, webhook=False)
    cluster.create("widgets", "w", spec={"size": 0})
    for size in (1, 2, 3):
        cluster.patch("widgets", "w", spec={"size": size})
    gate.open()
    assert cluster.wait_for("widgets", "w", lambda body: body["metadata"]["labels"]["size"] == "3")


def test_a_daemons_patch_goes_by_the_object_as_it_was_at_its_return(cluster, registry, run_operator):
    @hookop.on.daemon("widgets")
    async def doubling(spec, patch, stopped, memo):
        memo.started.append(True)
        while spec["size"] == 1:
            await stopped.wait(0.01)
        patch.spec["size"] = spec["size"] * 2

    run_operator(registry, webhook=False, memo=(memo := hookop.Memo(started=[])))
    cluster.create("widgets", "w", spec={"size": 1})
    wait_until(lambda: memo.started)
    cluster.patch("widgets", "w", spec={"size": 50})
    assert cluster.wait_for("widgets", "w", lambda body: body["spec"]["size"] == 100)


def test_under_metacontroller_a_label_gives_way_too(cluster, registry, services, calls):
    @hookop.on.create("widgets")
    def default(labels, patch):
        calls.add("default")
        if "tier" not in labels:
            patch.metadata.labels["tier"] = "tin"

    settings = hookop.OperatorSettings()
    settings.execution.shutdown_grace = 0
    client = services.client(services.serve(registry, webhook=False, settings=settings))

    def hook():
        return client.post("/reconcile", json={"object": cluster.get("widgets", "w")}).raise_for_status().json()

    cluster.create("widgets", "w")
    while not (reply := hook()).get("labels"):
        cluster.patch("widgets", "w", metadata={"annotations": reply.get("annotations", {})})
    cluster.patch("widgets", "w", metadata={"labels": {"tier": "gold"}})  # so Metacontroller's write fails
    while len(calls) < 2:
        reply = hook()
        assert not reply.get("labels")
        cluster.patch("widgets", "w", metadata={"annotations": reply.get("annotations", {})})


def store(cluster, seen, patch, status=None):
    async def write():
        async with Client(DefaultLogin(str(cluster.kubeconfig))) as client:
            reply = ReconcileReply(hookop=LoopOrders(changes=[Change(id="1", patch=patch, status=status or {})]))
            await Writer(client, Identity(), WIDGETS, seen, LoopReport()).store(reply)

    asyncio.run(write())
    return cluster.get("widgets", "w")


@pytest.mark.parametrize("status", [None, {"written": "first"}])
@pytest.mark.parametrize(
    ("before", "edit", "patch"),
    [
        ({}, {"a": 50}, {"a": 1}),
        ({"a": 2}, {"a": 50}, {"a": None}),
        ({"a": 2}, {"a": None}, {"a": 1}),
        ({"a": 1e30}, {"a": 50}, {"a": 1}),
        ({"a": [1]}, {"a": [1, 2]}, {"a": [1, 3]}),
        ({}, {"a": {"b": 50}}, {"a": {"b": 1}}),
        ({}, {"a": "text"}, {"a": {"b": 1}}),
        ({"a": {"c": 1}}, {"a": None}, {"a": {"b": 1}}),
    ],
)
def test_an_edit_just_before_the_write_stops_it(cluster, before, edit, patch, status):
    seen = cluster.create("widgets", "w", spec=before)
    edited = cluster.patch("widgets", "w", spec=edit)
    with pytest.raises(OutdatedError):
        store(cluster, seen, {"spec": patch}, status)
    assert cluster.get("widgets", "w")["spec"] == edited["spec"]


def test_any_value_can_be_replaced_and_a_usual_one_on_a_busy_object_too(cluster):
    usual = ['<a href="x">&\u2028é😀\n\t\x01\x7f/', 0.5, -(2**62), False, "", {}, [], [{"<": ">", "b": [0.25]}]]
    odd = [1e21, 1e20, 1e-5, 1e-7, "\b\f", [None], [{"a": None}], "<" * 200_000]
    cluster.create("widgets", "w", spec={})
    for value in (*usual, *odd):
        seen = cluster.patch("widgets", "w", spec={"a": value})
        if value in usual:
            cluster.patch("widgets", "w", spec={"busy": seen["metadata"]["resourceVersion"]})
        assert store(cluster, seen, {"spec": {"a": "new"}})["spec"]["a"] == "new"
