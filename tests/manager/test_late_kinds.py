"""Kinds whose CRDs are optional, or are installed after the operator has started."""

import asyncio
import itertools

import pytest

import hookop
from hookop.testing import ApiError, wait_until
from tests.support.accounts import grant, rule, token_for
from tests.support.crds import crd
from tests.support.objects import logged, report_of
from tests.support.rest import metric


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr("hookop.manager.arrivals._POLL_SECONDS", 0.1)


@pytest.fixture
def group(cluster):
    return f"{cluster.namespace}.example"


@pytest.fixture
def moons(group):
    return f"moons.{group}"


def test_the_other_kinds_are_handled_and_not_disturbed_when_it_comes(
    cluster, registry, run_operator, calls, gate, group, moons, caplog, connect
):
    @hookop.daemon("widgets")
    async def keeper():
        calls.add("daemon")
        await asyncio.Event().wait()

    @hookop.on.update("widgets")
    async def slow():
        calls.add("slow")
        await gate.hold()

    hookop.on.resume("widgets", id="resume")(lambda: calls.add("resume"))
    hookop.on.event("widgets", id="event")(lambda event: None if event["type"] else calls.add("listed"))
    hookop.on.create("widgets", id="count")(lambda by_name: len(by_name))
    hookop.index(moons, id="by_name")(lambda name: {name: 1})
    hookop.on.change(moons, id="greet")(lambda by_name, seq: {"known": list(by_name), "seq": seq})
    hookop.on.event(group, hookop.EVERYTHING, id="any")(lambda name: calls.add("any", name=name))
    hookop.on.create("widgest", id="typo")(lambda: None)
    cluster.create("widgets", "w", spec={})
    http = connect(run_operator(registry))

    assert cluster.wait_converged("widgets", "w")["status"] == {"count": 0}
    logged(caplog, f"Waiting for the cluster to serve {moons} (in by_name, greet)")
    assert "Did you mean widgets.v1.test.example?" in logged(caplog, "serve widgest (in typo)")
    assert metric(http, "hookop_kinds_missing") == 2
    cluster.patch("widgets", "w", spec={"size": 2})
    gate.wait_reached()

    cluster.apply(crd("Moon", group=group))
    cluster.create(moons, "io", spec={})
    assert cluster.wait_converged(moons, "io")["status"]["greet"]["known"] == ["io"]
    assert calls.wait_for("any").name == "io"

    numbers = itertools.count()

    def is_stamped():
        edited = cluster.patch(moons, "io", spec={"at": next(numbers)})
        return any(key.endswith("/seq") for key in edited["metadata"]["annotations"])

    wait_until(is_stamped, "the stamp to cover the new kind")
    gate.open()
    cluster.wait_converged("widgets", "w")
    assert [len(calls.of(each)) for each in ("daemon", "slow", "resume", "listed")] == [1, 1, 1, 1]
    assert metric(http, "hookop_kinds_missing") == 1
    assert metric(http, "hookop_objects", resource=moons) == 1


@pytest.mark.parametrize("split", [False, True], ids=["run", "serve"])
def test_an_object_that_needs_a_missing_kind_is_not_converged_until_it_comes(
    cluster, registry, run_operator, services, group, moons, split
):
    @hookop.on.sync("widgets", children=[moons], labels={"needs": "child"})
    def orbit(name):
        return [{"apiVersion": f"{group}/v1", "kind": "Moon", "metadata": {"name": name}}]

    @hookop.on.change("widgets", id="look", related={moons: lambda spec: spec.get("moon")}, retries=1)
    def look(related):
        return list(related[moons])

    cluster.create("widgets", "parent", metadata={"labels": {"needs": "child"}}, spec={})
    cluster.create("widgets", "reader", spec={"moon": "parent"})
    cluster.create("widgets", "free", spec={})
    if split:
        services.serve(registry, webhook=False)
        services.watch()
    else:
        run_operator(registry, webhook=False)

    cluster.wait_converged("widgets", "free")
    for name in ("parent", "reader"):
        wait_until(lambda name=name: f"waits for the cluster to serve {moons}" in str(report_of(cluster, name=name)))
        assert not report_of(cluster, name=name).converged
    assert cluster.get("widgets", "parent")["status"] == {"look": []}

    cluster.apply(crd("Moon", group=group))
    wait_until(lambda: cluster.get("widgets", "reader").get("status") == {"look": ["parent"]}, "the moon to be read")
    for name in ("parent", "reader"):
        cluster.wait_converged("widgets", name)


def test_a_validator_sees_the_very_first_write_and_a_standby_has_the_index(
    cluster, registry, replica, connect, group, moons
):
    hookop.index(moons, id="taken")(lambda spec: {spec["orbit"]: 1})

    @hookop.on.validate(moons, operation="CREATE")
    def free(spec, taken):
        if spec["orbit"] == 0 or spec["orbit"] in taken:
            raise hookop.AdmissionError("no room")

    replica(registry, webhook=True)
    standby = connect(replica(registry, wait=False))
    wait_until(lambda: standby.get("/readyz").is_success, "the standby")
    cluster.apply(crd("Moon", group=group))
    with pytest.raises(ApiError, match="no room"):
        cluster.create(moons, "first", spec={"orbit": 0})
    cluster.create(moons, "io", spec={"orbit": 1})

    resource = {"group": group, "version": "v1", "resource": "moons"}
    moon = {"metadata": {"name": "twin", "namespace": cluster.namespace}, "spec": {"orbit": 1}}
    review = {"request": {"uid": "1", "operation": "CREATE", "resource": resource, "object": moon}}
    wait_until(lambda: not standby.post("/admission/validate", json=review).json()["response"]["allowed"], "a refusal")


def test_a_validator_that_could_not_be_registered_in_advance_says_so(cluster, registry, run_operator, group, caplog):
    @hookop.on.validate(group=group, kind="Moon", id="never")
    def never():
        raise hookop.AdmissionError("no moons")

    def is_refused():
        try:
            cluster.request("POST", cluster.url(f"moons.{group}"), moon, query={"dryRun": "All"})
        except ApiError as error:
            return "no moons" in error.message
        return False

    moon = {"apiVersion": f"{group}/v1", "kind": "Moon", "metadata": {"name": "io"}}
    run_operator(registry)
    cluster.apply(crd("Moon", group=group))
    logged(caplog, f"Writes to moons.{group} have passed without 'never' until now")
    wait_until(is_refused, "the webhook")


def test_a_kind_that_comes_without_permissions_waits_for_them_and_stops_nothing(
    cluster, control_plane, registry, run_operator, tmp_path, group, moons, caplog
):
    for resource in ("widgets", moons):
        hookop.on.create(resource, id="hello")(lambda: "hello")
    rules = [rule("widgets widgets/status", "*")]
    token = token_for(cluster, "operator", rules)
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "config", {"token": token})
    run_operator(registry, webhook=False, kubeconfig=str(kubeconfig))

    cluster.apply(crd("Moon", group=group))
    cluster.create(moons, "io", spec={})
    assert f"list, watch, get, patch {moons}" in logged(caplog, f"{moons} is served, but")
    cluster.create("widgets", "w", spec={})
    cluster.wait_converged("widgets", "w")
    grant(cluster, "operator", [*rules, rule("moons moons/status", "*", group)])
    assert cluster.wait_converged(moons, "io")["status"] == {"hello": "hello"}


def test_a_stream_of_every_kind_ends_so_that_its_client_asks_again(
    cluster, control_plane, registry, run_operator, connect, group, moons
):
    for resource in ("widgets", moons):
        hookop.on.create(resource, id="hello")(lambda: "hello")
    http = connect(run_operator(registry, webhook=False), control_plane.token)
    with http.stream("GET", "/v1/watch") as stream:
        cluster.apply(crd("Moon", group=group))
        assert any("taken up another kind" in line for line in stream.iter_lines())


def test_a_new_kind_that_makes_a_name_ambiguous_is_left_out(cluster, registry, run_operator, group, caplog):
    word = f"Comet{cluster.namespace.rpartition('-')[2]}"
    plural = f"{word.lower()}s"
    hookop.on.create(plural, id="hello")(lambda: "hello")
    hookop.on.create(f"never.{group}", id="never")(lambda: None)
    cluster.apply(crd(word, group=group))
    run_operator(registry, webhook=False)
    cluster.apply(crd(word, group=f"other.{group}"))
    assert "name the group" in logged(caplog, f"{plural}.other.{group} is served, but")
    cluster.create(f"{plural}.{group}", "c", spec={})
    cluster.wait_converged(f"{plural}.{group}", "c")
