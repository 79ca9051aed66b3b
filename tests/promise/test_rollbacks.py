"""Progress is trusted only if the loop wrote it."""

import json

import pytest

import hookop
from hookop.controller.writer import GoneError
from hookop.core.annotations import Identity
from hookop.core.verdict import status_of
from tests.support.objects import FINALIZER, PROGRESS, annotations, logged, pass_a_marker, wait_for_state


def state(cluster, resource="widgets"):
    return status_of(cluster.get(resource, "w"), Identity()).state


def replace(kubectl, export):
    metadata = {key: value for key, value in export["metadata"].items() if key != "resourceVersion"}
    kubectl("replace", "-f", "-", stdin=json.dumps(export | {"metadata": metadata}))


@pytest.fixture
def world(gate):
    applied = []

    @hookop.on.create("widgets")
    @hookop.on.update("widgets")
    async def apply(spec, name):
        applied.extend([spec["value"]] * (name == "w"))
        if spec["value"] == "held":
            await gate.hold()

    return applied


def test_a_replace_from_an_old_export_while_the_operator_is_down_is_handled(cluster, start, kubectl, world, caplog):
    operator = start()
    cluster.create("widgets", "w", spec={"value": "A"})
    export = cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"value": "B"})
    cluster.wait_converged("widgets", "w")
    operator.stop()

    replace(kubectl, export)
    assert state(cluster) == "behind"
    start()
    cluster.wait_converged("widgets", "w")
    pass_a_marker(cluster, spec={"value": "-"})
    assert world == ["A", "B", "A"]
    assert "kubectl-replace" in logged(caplog, "rolled back or edited")


def test_a_rollback_of_the_seq_alone_is_noticed(cluster, run_operator, registry, kubectl, world, gate, monkeypatch):
    """The higher seq was all that showed the interrupted attempt."""
    monkeypatch.setattr("hookop.reconciler.reconciler.PATIENCE", 600)
    hookop.on.startup()(lambda settings: setattr(settings.execution, "shutdown_grace", 0))
    operator = run_operator(registry)
    cluster.create("widgets", "w", spec={"value": "A"})
    export = cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"value": "held"})
    gate.wait_reached()
    with pytest.MonkeyPatch.context() as crash:
        crash.setattr("hookop.controller.writer.Writer._write", _lost)
        operator.stop()
    assert annotations(cluster.get("widgets", "w"))[PROGRESS] == annotations(export)[PROGRESS]

    replace(kubectl, export)
    assert state(cluster) == "behind"
    run_operator(registry)
    cluster.wait_converged("widgets", "w")
    assert world == ["A", "held", "A"]


async def _lost(*_, **__):
    raise GoneError


def test_what_the_stamp_has_put_back_is_trusted(cluster, run_operator, registry, kubectl, world):
    run_operator(registry)
    cluster.create("widgets", "w", spec={"value": "A"})
    export = cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"value": "B"})
    cluster.wait_converged("widgets", "w")
    replace(kubectl, export | {"spec": {"value": "B"}})
    assert state(cluster) == "converged"
    pass_a_marker(cluster, spec={"value": "-"})
    assert world == ["A", "B"]


def test_a_stamped_replace_does_not_make_rolled_back_progress_trusted(cluster, services, registry, kubectl, world):
    server, loop = services.serve(registry), services.watch().wait_ready()
    server.wait_ready()
    cluster.create("widgets", "w", spec={"value": "A"})
    export = cluster.wait_converged("widgets", "w")
    loop.stop()
    edited = json.loads(annotations(export)[PROGRESS]) | {"writes": 99}
    cluster.patch("widgets", "w", metadata={"annotations": {PROGRESS: json.dumps(edited)}})
    assert state(cluster) == "behind"
    replace(kubectl, export | {"metadata": {"name": "w"}})
    assert json.loads(annotations(cluster.get("widgets", "w"))[PROGRESS]) == edited
    assert state(cluster) == "behind"


def test_a_rollback_past_a_filter_on_the_value_is_handled(cluster, run_operator, registry, kubectl, calls):
    hookop.on.update("widgets", field="spec.access", value="public", id="door")(lambda new: calls.add("door", new=new))
    operator = run_operator(registry)
    cluster.create("widgets", "w", spec={"access": "private"})
    export = cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"access": "public"})
    cluster.wait_converged("widgets", "w")
    operator.stop()
    replace(kubectl, export)
    run_operator(registry)
    cluster.wait_converged("widgets", "w")
    assert [call.new for call in calls] == ["public", "private"]


def test_cleanup_runs_though_someone_has_written_that_it_is_done(cluster, start, calls):
    @hookop.on.delete("widgets", id="cleanup")
    def cleanup():
        calls.add("cleanup")
        if len(calls) == 1:
            raise hookop.TemporaryError("not yet", delay=3600)

    start()
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    cluster.delete("widgets", "w")
    wait_for_state(cluster, "cleanup", "retrying")
    progress = json.loads(annotations(cluster.get("widgets", "w"))[PROGRESS])
    progress["deletion"]["cleanup"]["state"], progress["writes"] = "succeeded", 99
    cluster.patch("widgets", "w", metadata={"annotations": {PROGRESS: json.dumps(progress)}})
    cluster.wait_gone("widgets", "w")
    assert len(calls) == 2


@pytest.mark.parametrize("file", ["clean", "empty status", "old export"])
def test_results_and_children_outlast_a_replace_without_a_status_subresource(
    cluster, run_operator, registry, kubectl, calls, file
):
    @hookop.on.create("gadgets", id="provision")
    @hookop.on.update("gadgets", id="provision")
    def provision(spec, patch):
        calls.add("provision")
        patch.status["port"] = 1
        return {"host": spec["host"]}

    @hookop.on.sync("gadgets", children=["configmaps"])
    def config(status):
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}}
        return [manifest | {"data": status["provision"]}] if "provision" in status else []

    run_operator(registry)
    cluster.create("gadgets", "w", spec={"host": "a"})
    export = cluster.wait_converged("gadgets", "w")
    cluster.patch("gadgets", "w", spec={"host": "b"})
    cluster.wait_converged("gadgets", "w")
    child = cluster.get("configmaps", "c")
    if file != "old export":
        export = {"apiVersion": export["apiVersion"], "kind": "Gadget", "metadata": {"name": "w"}}
        export |= {"status": {}} if file == "empty status" else {}
    replace(kubectl, export | {"spec": {"host": "b"}})
    assert cluster.wait_converged("gadgets", "w")["status"] == {"provision": {"host": "b"}, "port": 1}
    assert (cluster.get("configmaps", "c"), len(calls)) == (child, 2)


@pytest.mark.parametrize("names", [(None, "a.example/x"), ("a.example/x", "b.example/x"), ("a.example/x", None)])
def test_objects_can_be_deleted_after_the_finalizer_has_been_renamed(cluster, run_operator, registry, calls, names):
    name = names[0]
    hookop.on.delete("widgets", id="cleanup")(lambda name: calls.add(name))

    @hookop.on.startup()
    def configure(settings):
        if name:
            settings.persistence.finalizer = name

    operator = run_operator(registry)
    for each in ("early", "late"):
        cluster.create("widgets", each, metadata={"finalizers": ["other.example/x"] * (each == "late")})
        cluster.wait_converged("widgets", each)
    operator.stop()
    cluster.delete("widgets", "early")
    name = names[1]
    run_operator(registry)
    cluster.wait_gone("widgets", "early")
    cluster.wait_for("widgets", "late", lambda body: body["metadata"]["finalizers"][1:] == [name or FINALIZER])
    cluster.delete("widgets", "late")
    cluster.wait_for("widgets", "late", lambda body: body["metadata"]["finalizers"] == ["other.example/x"])
    assert [call.handler for call in calls] == ["early", "late"]


@pytest.mark.parametrize("came_with", ["a replace", "a restore"])
def test_a_renamed_finalizer_goes_though_the_loop_did_not_write_it(cluster, run_operator, registry, kubectl, came_with):
    name = "a.example/x"
    hookop.on.delete("widgets", id="cleanup")(lambda: None)

    @hookop.on.startup()
    def configure(settings):
        settings.persistence.finalizer = name

    operator = run_operator(registry)
    cluster.create("widgets", "w", spec={}, metadata={"finalizers": [name] * (came_with == "a restore")})
    body = cluster.wait_converged("widgets", "w")
    if came_with == "a replace":
        replace(kubectl, {"apiVersion": body["apiVersion"], "kind": "Widget", "metadata": {"name": "w"}, "spec": {}})
    operator.stop()
    name = "b.example/x"
    run_operator(registry)
    cluster.delete("widgets", "w")
    cluster.wait_gone("widgets", "w")


def test_rollbacks_that_keep_coming_are_slowed_down(cluster, run_operator, registry, caplog):
    hookop.on.update("widgets", id="apply")(lambda: None)
    run_operator(registry, webhook=False)
    cluster.create("widgets", "w", spec={})
    copy = {PROGRESS: annotations(cluster.wait_converged("widgets", "w"))[PROGRESS]}
    cluster.patch("widgets", "w", spec={"size": 2})
    for _ in range(6):
        cluster.wait_converged("widgets", "w")
        cluster.patch("widgets", "w", metadata={"annotations": copy})
    assert "the next time waits 0.25s" in logged(caplog, "5 times in a row")
    cluster.wait_converged("widgets", "w")


def test_a_handler_whose_patch_keeps_giving_way_is_slowed_down(cluster, run_operator, registry, calls, caplog):
    @hookop.on.create("widgets")
    def both_ways(patch):
        calls.add("both ways")
        body = cluster.patch("widgets", "w", spec={"phase": len(calls)})
        patch.spec["phase"] = -body["spec"]["phase"]

    run_operator(registry)
    cluster.create("widgets", "w", spec={})
    assert "but not with both" in logged(caplog, "the next pass waits 0.5s")
