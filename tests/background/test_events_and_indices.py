import asyncio
import itertools

import pytest

import hookop
from hookop.background import indexer
from hookop.testing import wait_until
from tests.support import crds
from tests.support.proxy import Proxy


def contents(index):
    return {key: sorted(store) for key, store in index.items()}


def test_an_event_handler_sees_every_event_in_order_and_nothing_is_written(cluster, run_operator, registry, calls):
    @hookop.on.event("widgets")
    async def heard(type, event, spec):  # noqa: A002
        await asyncio.sleep(0.01)
        calls.add("heard", seen=(type, spec["n"]), event=event)
        raise RuntimeError("a failure is not retried, and stops nothing")

    cluster.create("widgets", "w", spec={"n": 0})
    run_operator(registry)
    for n in range(1, 6):
        last = cluster.patch("widgets", "w", spec={"n": n})
    cluster.delete("widgets", "w")
    cluster.create("widgets", "w", spec={"n": 9})
    calls.wait_for("heard", 8)
    modified = [("MODIFIED", n) for n in range(1, 6)]
    assert [call.seen for call in calls] == [(None, 0), *modified, ("DELETED", 5), ("ADDED", 9)]
    assert calls[5].event == {"type": "MODIFIED", "object": last}
    assert "annotations" not in last["metadata"]


def test_an_event_handlers_result_and_patch_are_stored(cluster, run_operator, registry):
    @hookop.on.event("widgets", id="mirror", field="spec.n")
    def mirror(spec, patch):
        patch.metadata.labels["n"] = str(spec["n"])
        return {"n": spec["n"]}

    run_operator(registry)
    cluster.create("widgets", "unmatched", spec={})
    cluster.create("widgets", "w", spec={"n": 3})
    wait_until(lambda: cluster.get("widgets", "w")["metadata"].get("labels") == {"n": "3"})
    assert cluster.get("widgets", "w")["status"] == {"mirror/spec.n": {"n": 3}}
    assert "status" not in cluster.get("widgets", "unmatched")


def test_one_memo_serves_an_object_from_its_index_call_to_its_last_event(cluster, run_operator, registry, calls):
    @hookop.on.index("widgets", id="noted")
    def noted(memo):
        memo.setdefault("trail", ["index"])

    @hookop.on.create("widgets")
    def created(memo):
        memo.trail.append("create")

    @hookop.on.event("widgets", when=lambda type: type == "DELETED")  # noqa: A006
    def gone(memo):
        calls.add("gone", trail=memo.trail)

    cluster.create("widgets", "w", spec={})
    run_operator(registry)
    cluster.delete("widgets", "w")
    assert calls.wait_for("gone").trail == ["index", "create"]


def test_merely_watching_a_kind_leaves_its_finalizers_alone(cluster, run_operator, registry, calls):
    hookop.on.event("widgets")(lambda: calls.add("heard"))
    before = cluster.create("widgets", "w", metadata={"finalizers": ["hookop.dev/finalizer"]})
    run_operator(registry)
    assert calls and cluster.get("widgets", "w") == before


def test_indices_are_complete_before_any_handler_runs(cluster, run_operator, registry, calls):
    @hookop.on.index("gadgets", id="by_colour")
    async def by_colour(name, spec):
        await asyncio.sleep(0.05)
        return {spec["colour"]: name}

    hookop.on.create("widgets", id="create")(lambda by_colour: calls.add("create", seen=contents(by_colour)))
    hookop.on.event("widgets")(lambda by_colour: calls.add("event", seen=contents(by_colour)))
    hookop.on.timer("widgets")(lambda by_colour: calls.add("timer", seen=contents(by_colour)))
    for n in range(20):
        cluster.create("gadgets", f"g{n:02}", spec={"colour": "red" if n else "blue"})
    cluster.create("widgets", "w", spec={})
    run_operator(registry)
    whole = {"blue": ["g00"], "red": [f"g{n:02}" for n in range(1, 20)]}
    assert [calls.wait_for(handler).seen for handler in ("create", "event", "timer")] == [whole] * 3


def test_an_index_holds_a_change_before_a_handler_sees_it(cluster, run_operator, registry, calls):
    @hookop.on.index("widgets", id="sizes")
    async def sizes(name, spec):
        await asyncio.sleep(0.02)
        return {name: spec["n"]}

    @hookop.on.event("widgets")
    @hookop.on.create("widgets")
    @hookop.on.update("widgets")
    def compare(spec, sizes):
        calls.add("compare", own=spec["n"], indexed=max(sizes["w"]))

    run_operator(registry)
    cluster.create("widgets", "w", spec={"n": 0})
    for n in range(1, 15):
        cluster.patch("widgets", "w", spec={"n": n})
    cluster.wait_converged("widgets", "w")
    assert len(calls) > 2 and all(call.indexed >= call.own for call in calls)


@pytest.fixture
def shared(registry):
    """The indices, as handlers get them."""
    found = {}
    hookop.on.startup()(lambda **arguments: found.update(arguments))
    return found


def test_what_an_index_function_returns_or_raises_decides_what_stays(cluster, run_operator, registry, shared, calls):
    @hookop.on.index("widgets", id="index", labels={"hidden": hookop.ABSENT})
    def index(spec):
        if error := spec.get("error"):
            raise {"plain": RuntimeError, "permanent": hookop.PermanentError}[error]("no")
        return spec.get("value")

    hookop.on.event("widgets")(lambda index: calls.add("event", seen=contents(index)))
    run_operator(registry)
    cluster.create("widgets", "w", spec={"value": {"a": 1, "b": 2}})
    assert calls.wait_for("event").seen == {"a": [1], "b": [2]}
    steps = [
        ({"spec": {"value": {"a": None}}}, {"b": [2]}),
        ({"spec": {"value": None}}, {"b": [2]}),
        ({"spec": {"value": 7}}, {None: [7]}),
        ({"spec": {"error": "plain"}}, {None: [7]}),
        ({"spec": {"error": "permanent"}}, {}),
        ({"spec": {"error": None}}, {None: [7]}),
        ({"metadata": {"labels": {"hidden": "yes"}}}, {}),
    ]
    for number, (patch, expected) in enumerate(steps, 2):
        cluster.patch("widgets", "w", **patch)
        assert calls.wait_for("event", number).seen == expected, patch
    assert isinstance(shared["index"], hookop.Index)


def test_an_index_function_is_retried_without_an_event(cluster, run_operator, registry, shared):
    @hookop.on.index("widgets", id="tries")
    def tries(retry):
        if retry < 2:
            raise hookop.TemporaryError("not yet", delay=0.01)
        return {"retry": retry}

    cluster.create("widgets", "w", spec={})
    run_operator(registry)
    wait_until(lambda: contents(shared["tries"]) == {"retry": [2]})


def test_an_index_function_that_hangs_stops_no_other_object(cluster, run_operator, registry, shared, monkeypatch):
    monkeypatch.setattr(indexer, "CALL_SECONDS", 0.3)

    @hookop.on.index("widgets", id="names")
    async def names(name):
        if name == "stuck":
            await asyncio.Event().wait()
        return name

    cluster.create("widgets", "stuck")
    cluster.create("widgets", "sound")
    run_operator(registry)
    assert contents(shared["names"]) == {None: ["sound"]}


def test_an_object_deleted_while_the_watch_is_cut_gets_its_event_and_leaves_the_indices(
    cluster, control_plane, run_operator, registry, calls, tmp_path
):
    cluster.apply(crds.crd("Flywheel"))
    hookop.on.index("flywheels", id="names")(lambda name: name)

    @hookop.on.event("flywheels")
    def heard(event, name, meta, names):
        calls.add(event["type"], name=name, version=meta["resourceVersion"], seen=contents(names))

    doomed, _ = (cluster.create("flywheels", name) for name in ("doomed", "kept"))
    with Proxy(control_plane.url) as proxy:
        kubeconfig = tmp_path / "kubeconfig"
        kubeconfig.write_text(control_plane.kubeconfig.read_text().replace(control_plane.url, proxy.url))
        operator = run_operator(registry, kubeconfig=str(kubeconfig), webhook=False)
        since = cluster.request("GET", cluster.url("flywheels"))["metadata"]["resourceVersion"]
        proxy.cut()
        cluster.delete("flywheels", "doomed")
        cluster.create("flywheels", "new")
        # A new schema restarts the API server's watch cache, which forgets the deletion.
        numbers = itertools.count()

        def expired():
            cluster.apply(crds.crd("Flywheel", spec_schema=crds.ANYTHING | {"description": str(next(numbers))}))
            cluster.list("flywheels")
            query = {"watch": "true", "resourceVersion": since, "timeoutSeconds": 1, "fieldSelector": "metadata.name=x"}
            try:
                return cluster.request("GET", cluster.url("flywheels"), query=query)["object"].get("code") == 410
            except Exception:  # an empty stream, or a 429 from the new cache
                return False

        wait_until(expired, "the watch's version to expire")
        proxy.restore()
        deleted = calls.wait_for("DELETED")
        assert (deleted.name, deleted.seen) == ("doomed", {None: ["kept", "new"]})
        # The API server's own DELETED would carry a newer version, so this one came from the relist.
        assert deleted.version == doomed["metadata"]["resourceVersion"]
        assert calls.wait_for("ADDED").name == "new"
        operator.stop()
