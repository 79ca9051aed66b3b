"""No filter makes an object read as converged while a handler is owed."""

import pytest

import hookop
from hookop.core.annotations import Identity
from hookop.core.verdict import status_of
from tests.support.objects import handler_of, pass_a_marker, wait_for_state


def verdict(cluster):
    return status_of(cluster.get("widgets", "w"), Identity())


def test_a_step_that_is_gated_on_a_result_is_waited_for(cluster, start, gate, monkeypatch):
    monkeypatch.setattr("hookop.reconciler.reconciler.PATIENCE", 8)  # nothing is saved while it runs
    hookop.on.create("widgets", id="provision")(lambda: "done")

    @hookop.on.create("widgets", id="migrate", when=lambda status: "provision" in status)
    async def migrate():
        await gate.hold()

    start()
    cluster.create("widgets", "w")
    gate.wait_reached()
    assert verdict(cluster).state == "behind"
    gate.open()
    cluster.wait_converged("widgets", "w")
    assert handler_of(cluster, "migrate").state == "succeeded"


@pytest.mark.parametrize(
    "gated",
    [
        {"when": lambda status: status.get("ready")},
        {"when": hookop.all_([lambda body, **_: body.status.get("ready")])},
        {"field": "status.ready", "value": True},
    ],
    ids=["status", "combined", "field"],
)
@pytest.mark.parametrize("beside", ["create", "sync"])
def test_a_change_of_status_is_behind_until_the_filters_have_seen_it(
    cluster, run_operator, registry, calls, gated, beside
):
    getattr(hookop.on, beside)("widgets", id="other")(lambda: None)
    hookop.on.create("widgets", id="gated", **gated)(lambda: calls.add("gated"))
    operator = run_operator(registry)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    operator.stop()
    cluster.patch("widgets", "w", subresource="status", status={"ready": True})
    assert verdict(cluster).state == "behind"
    run_operator(registry)
    cluster.wait_converged("widgets", "w")
    assert len(calls) == 1


def test_status_costs_no_write_where_no_filter_reads_it(cluster, run_operator, registry, audit):
    hookop.on.create("widgets", id="other")(lambda: None)
    hookop.on.create("widgets", id="a", when=hookop.not_(lambda name, **_: name))(lambda: None)
    hookop.on.create("widgets", id="b", labels={"gold": "yes"}, when=lambda status: status)(lambda: None)
    run_operator(registry)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", subresource="status", status={"ready": True})
    assert verdict(cluster).converged
    pass_a_marker(cluster)
    assert audit.writes("widgets", "w") == ["patch"]


def test_the_verdict_says_that_it_cannot_check_a_filter_that_reads_an_index(cluster, run_operator, registry):
    hookop.index("gadgets", id="known")(lambda name: {name: True})
    hookop.on.create("widgets", id="other")(lambda: None)
    hookop.on.create("widgets", id="gated", when=lambda known: "g" in known)(lambda: None)
    run_operator(registry)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    assert verdict(cluster).unchecked == ("Whether the filters of gated still leave it out: they read known.",)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"value": "public"}, [("private", "public"), ("public", "private")]),
        ({"when": lambda old, new: old != new}, [("private", "public"), ("public", "private")]),
        ({"new": "public"}, [("private", "public")]),
    ],
    ids=["value", "when", "new"],
)
def test_an_attempt_that_may_have_acted_counts_as_applied(cluster, start, calls, rule, expected):
    @hookop.on.update("widgets", field="spec.access", id="door", **rule)
    def door(old, new):
        calls.add("door", change=(old, new))
        if new == "public":
            raise hookop.TemporaryError("half open", delay=3600)

    start()
    cluster.create("widgets", "w", spec={"access": "private"})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"access": "public"})
    wait_for_state(cluster, "door/spec.access", "retrying")
    cluster.patch("widgets", "w", spec={"access": "private"})
    cluster.wait_converged("widgets", "w")
    assert [call.change for call in calls] == expected


def test_a_delete_handler_that_another_enables_runs(cluster, start, calls):
    hookop.on.delete("widgets", id="drop", when=lambda status: "backup" in status)(lambda: calls.add("drop"))
    hookop.on.delete("widgets", id="backup")(lambda: calls.add("backup") or "done")
    hookop.on.delete("widgets", id="never", when=lambda: False)(lambda: calls.add("never"))
    start()
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    cluster.delete("widgets", "w")
    cluster.wait_gone("widgets", "w")
    assert [call.handler for call in calls] == ["backup", "drop"]


def test_cleanup_waits_for_a_sync_handler_that_is_running(cluster, start, calls, gate):
    hookop.on.delete("widgets", id="cleanup")(lambda name: calls.add("cleanup", name=name))

    @hookop.on.sync("widgets")
    def slow(spec):
        if spec.get("slow"):
            gate.hold_sync()
            calls.add("sync")

    start()
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"slow": True})
    gate.wait_reached()
    cluster.delete("widgets", "w")
    with pytest.raises(TimeoutError):
        cluster.wait_gone("widgets", "w", timeout=3)
    gate.open()
    cluster.wait_gone("widgets", "w")
    assert [call.handler for call in calls] == ["sync", "cleanup"]
