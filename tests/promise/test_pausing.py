"""Nothing starts for a paused object, and unpausing runs what is behind and nothing else."""

import json

import pytest

import hookop
from hookop.core.annotations import Identity
from hookop.core.verdict import status_of
from hookop.testing import wait_until
from tests.support.children import config_map, from_spec, uid_of, values
from tests.support.objects import FINALIZER, PROGRESS, SEQ, annotations, pass_a_marker, wait_for_state
from tests.support.pausing import PAUSED, pause, pause_until_seen, unpause


def ran(calls, name="w"):
    return [(call.handler, call.size) for call in calls if call.name == name]


def declare(calls, *kinds):
    for kind in kinds:

        def handler(name, spec, param):
            calls.add(param, name=name, size=spec.get("size"))

        getattr(hookop.on, kind)("widgets", id=kind, param=kind)(handler)


def test_edits_triggers_a_restart_and_a_deletion_wait_for_the_end_of_a_pause(cluster, start, mode, calls, audit):
    declare(calls, "create", "update", "resume", "delete")
    hookop.on.sync("widgets", children=["configmaps"])(from_spec)
    first = start()
    cluster.create("widgets", "w", spec={"size": 1, "maps": {"a": "1", "b": "1"}})
    cluster.create("widgets", "born", spec={"size": 1, "maps": {"c": "1"}}, metadata={"annotations": {PAUSED: ""}})
    for name in ("reverted", "triggered"):
        cluster.create("widgets", name, spec={"size": 1})
        cluster.wait_converged("widgets", name)
        pause(cluster, name)
    before = cluster.wait_converged("widgets", "w")

    writes = audit.writes("widgets", "w")
    pause(cluster)
    pass_a_marker(cluster, spec={})
    unpause(cluster)
    pass_a_marker(cluster, spec={})
    assert annotations(cluster.wait_converged("widgets", "w")) == annotations(before)
    assert (ran(calls), audit.writes("widgets", "w")) == ([("create", 1)], writes)

    calls.clear()
    pause(cluster)
    for name, size in (("w", 2), ("w", 3), ("born", 2), ("reverted", 2), ("reverted", 1)):
        cluster.patch("widgets", name, spec={"size": size})
    cluster.patch("widgets", "triggered", metadata={"annotations": {"hookop.dev/rerun": "1"}})
    cluster.patch("widgets", "w", spec={"maps": {"a": "2", "b": None}})
    pass_a_marker(cluster, spec={})
    cluster.patch("configmaps", "a", data={"value": "by hand"})
    first.stop()
    start()
    pass_a_marker(cluster, spec={})
    assert [call for call in calls if not call.name.startswith("marker")] == []
    assert values(cluster) == {"a": "by hand", "b": "1"}
    assert (audit.writes("widgets", "w"), audit.writes("widgets", "born")) == (writes, [])

    for name in ("w", "born", "reverted", "triggered"):
        unpause(cluster, name)
        cluster.wait_converged("widgets", name)
        wait_until(lambda: "resume" in dict(ran(calls, name)), "the resume handler")  # noqa: B023
    assert values(cluster) == {"a": "2", "c": "1"}
    assert ran(calls) == [("update", 3), ("resume", 3)]
    assert ran(calls, "born") == [("create", 2), ("resume", 2)]
    assert ran(calls, "triggered") == [("update", 1), ("resume", 1)]
    assert ran(calls, "reverted") == [("update", 1)] * (mode != "no-webhook") + [("resume", 1)]

    pause(cluster)
    cluster.delete("widgets", "w")
    pass_a_marker(cluster, spec={})
    assert cluster.get("widgets", "w")["metadata"]["finalizers"] == [FINALIZER] and not calls.of("delete")
    unpause(cluster)
    cluster.wait_gone("widgets", "w")
    assert len(calls.of("delete")) == 1


@pytest.mark.parametrize("mode", ["webhook", "split"])
def test_a_pass_under_way_stores_the_running_step_and_starts_no_other(cluster, start, calls, gate, caplog, info_logs):
    @hookop.on.create("widgets", id="steps")
    async def steps():
        async def slow():
            calls.add("slow")
            await gate.hold()
            return "done"

        await hookop.execute(fns={"slow": slow, "next": lambda: calls.add("next")})

    hookop.on.create("widgets", id="last")(lambda: calls.add("last"))
    hookop.on.sync("widgets", children=["configmaps"], id="maps")(lambda status: from_spec(status))
    start()
    cluster.create("widgets", "w", spec={})
    gate.wait_reached()
    pause_until_seen(cluster, caplog)
    gate.open()
    cluster.wait_for("widgets", "w", lambda body: body["status"]["steps/slow"] and PROGRESS in annotations(body))
    assert [call.handler for call in calls] == ["slow"]
    unpause(cluster)
    cluster.wait_converged("widgets", "w")
    assert [call.handler for call in calls] == ["slow", "next", "last"]


def test_the_finalizer_outlasts_a_last_delete_handler_that_was_running(
    cluster, registry, run_operator, calls, gate, caplog, info_logs
):
    @hookop.on.delete("widgets", id="drop")
    async def drop():
        calls.add("drop")
        await gate.hold()

    run_operator(registry)
    cluster.create("widgets", "w", spec={})
    cluster.wait_converged("widgets", "w")
    cluster.delete("widgets", "w")
    gate.wait_reached()
    pause_until_seen(cluster, caplog)
    gate.open()
    wait_for_state(cluster, "drop", "succeeded")
    pass_a_marker(cluster, spec={})
    assert cluster.get("widgets", "w")["metadata"]["finalizers"] == [FINALIZER]
    unpause(cluster)
    cluster.wait_gone("widgets", "w")
    assert len(calls) == 1


@pytest.mark.parametrize("held", ["create", "first", "second"])
def test_a_pause_during_the_first_reconcile_writes_no_child_and_leaves_them_owed(
    cluster, registry, run_operator, calls, gate, caplog, info_logs, held
):
    async def handler(param):
        calls.add(param)
        if param == held:
            await gate.hold()
        return [config_map(param, value="1")]

    hookop.on.create("widgets", id="create", param="create")(handler)
    for name in ("first", "second"):
        hookop.on.sync("widgets", children=["configmaps"], id=name, param=name)(handler)
    operator = run_operator(registry)
    cluster.create("widgets", "w", spec={})
    gate.wait_reached()
    pause_until_seen(cluster, caplog)
    gate.open()
    wait_for_state(cluster, "create", "succeeded")
    operator.stop()
    assert (calls[-1].handler, values(cluster)) == (held, {})
    assert status_of(unpause(cluster), Identity()).state == "behind"
    run_operator(registry)
    cluster.wait_converged("widgets", "w")
    assert values(cluster) == {"first": "1", "second": "1"}


def test_a_pause_between_two_child_writes_leaves_the_rest_owed(
    cluster, registry, run_operator, gate, caplog, info_logs
):
    hookop.on.sync("widgets", children=["configmaps"])(from_spec)
    hookop.on.validate("configmaps", id="hold", operations=["CREATE"])(gate.hold)
    operator = run_operator(registry)
    cluster.create("widgets", "w", spec={"maps": {"a": "1", "b": "1"}})
    gate.wait_reached()
    pause_until_seen(cluster, caplog)
    gate.open()
    cluster.wait_for("widgets", "w", lambda body: "hookop.dev/sync" in annotations(body))
    operator.stop()
    assert values(cluster) == {"a": "1"}
    assert status_of(unpause(cluster), Identity()).state == "behind"


def test_a_paused_object_gives_up_its_place_in_the_line_for_a_limit(
    cluster, registry, run_operator, calls, gate, caplog, info_logs, monkeypatch
):
    monkeypatch.setattr("hookop.reconciler.limits._patience", lambda slots: 3600)  # only a wake may move the line

    @hookop.on.change("widgets", id="one", limit=1)
    async def one(name):
        calls.add(name)
        await gate.hold()

    hookop.on.create("gadgets", id="marker")(lambda: None)
    run_operator(registry)
    for name in ("first", "w", "last"):
        cluster.create("widgets", name, spec={})
        pass_a_marker(cluster, "gadgets", spec={})
    pause_until_seen(cluster, caplog)
    gate.open()
    cluster.wait_converged("widgets", "last")
    assert [call.handler for call in calls] == ["first", "last"]


@pytest.mark.parametrize("mode", ["webhook"])
def test_a_related_object_that_changes_during_a_pause_is_read_after_it(cluster, start, calls):
    @hookop.on.change("widgets", id="read", related={"configmaps": lambda name: name})
    def read(name, related):
        calls.add(name, value=related["configmaps"].get(name, {}).get("data"))

    start()
    cluster.create("configmaps", "w", data={"k": "1"})
    cluster.create("widgets", "w", spec={})
    cluster.wait_converged("widgets", "w")
    calls.clear()
    pause(cluster)
    pass_a_marker(cluster, spec={})
    cluster.patch("configmaps", "w", data={"k": "2"})
    pass_a_marker(cluster, spec={})
    assert not calls.of("w")
    unpause(cluster)
    cluster.wait_converged("widgets", "w")
    assert [call.value for call in calls.of("w")] == [{"k": "2"}]


def test_a_pause_passes_neither_to_children_nor_from_them(cluster, registry, run_operator):
    @hookop.on.sync("widgets", children={"gadgets": "Recreate"})
    def child(annotations):
        return [
            {"apiVersion": "test.example/v1", "kind": "Gadget", "metadata": {"name": "g", "annotations": annotations}}
        ]

    hookop.on.create("gadgets", id="create")(lambda: None)
    run_operator(registry)
    cluster.create("widgets", "w", spec={}, metadata={"annotations": {PAUSED: " False ", "team": "a"}})
    cluster.wait_converged("widgets", "w")
    passed_on = annotations(cluster.wait_converged("gadgets", "g"))
    assert passed_on["team"] == "a" and PAUSED not in passed_on

    uid = pause(cluster, "g", "gadgets")["metadata"]["uid"]
    cluster.patch("widgets", "w", spec={"size": 2})
    cluster.wait_converged("widgets", "w")
    assert uid_of(cluster, "gadgets", "g") == uid
    with pytest.raises(RuntimeError, match="gadgets/g will not converge, as it is paused: no reason was given"):
        cluster.wait_converged("gadgets", "g")


def test_kubectl_sets_keeps_and_drops_a_pause_as_any_annotation(cluster, registry, run_operator, kubectl, calls):
    def after(*command, **marks):
        metadata = {"name": "w", "annotations": marks}
        manifest = {"apiVersion": "test.example/v1", "kind": "Widget", "metadata": metadata, "spec": {"size": 1}}
        kubectl(*command, "--validate=false", "-f", "-", stdin=json.dumps(manifest))
        body = cluster.get("widgets", "w")
        assert annotations(body)[SEQ] == "1"
        return annotations(body).get(PAUSED)

    declare(calls, "create", "update", "delete")
    run_operator(registry)
    assert after("apply", **{PAUSED: "born so"}) == "born so"
    assert after("apply") is None
    cluster.wait_converged("widgets", "w")
    kubectl("annotate", "widgets/w", f"{PAUSED}=by hand")
    assert after("apply") == after("apply", "--server-side") == "by hand"
    assert after("replace", **{PAUSED: "from a file"}) == "from a file"
    assert after("replace") is None
    assert cluster.wait_converged("widgets", "w")["metadata"]["finalizers"] == [FINALIZER]
    pass_a_marker(cluster, spec={})
    assert ran(calls) == [("create", 1)]
