"""`patch.conditions` merges by type when it is written."""

import pytest

import hookop
from hookop.controller.writer import Writer
from hookop.testing import wait_until
from tests.status.test_condition import conditions

LONG_AGO = "2020-01-01T00:00:00Z"


def set_by_another(cluster, resource, name, status="True"):
    present = conditions(cluster.get(resource, "w"))
    present[name] = {"type": name, "status": status, "lastTransitionTime": LONG_AGO}
    apart = "status" if resource == "widgets" else None
    cluster.patch(resource, "w", subresource=apart, status={"conditions": list(present.values())})


@pytest.mark.parametrize("resource", ["widgets", "gadgets"], ids=["status subresource", "none"])
def test_every_kind_of_handler_sets_its_own_and_repeating_it_writes_nothing(
    cluster, registry, run_operator, audit, calls, resource
):
    def setting(name):
        def handler(patch):
            calls.add(name)
            patch.conditions.set(name, True, reason="Done")

        return handler

    hookop.on.create(resource, id="create")(setting("Created"))
    hookop.on.sync(resource, id="sync", children=["configmaps"])(setting("Synced"))
    hookop.on.sync(resource, id="second", children=["configmaps"])(setting("SyncedToo"))
    hookop.on.event(resource, id="event")(setting("Heard"))
    hookop.timer(resource, id="timer", interval=0.05)(setting("Timed"))
    hookop.daemon(resource, id="daemon")(setting("Ran"))
    run_operator(registry)
    cluster.create(resource, "w", spec={})
    wanted = {"Created", "Synced", "SyncedToo", "Heard", "Timed", "Ran"}
    cluster.wait_for(resource, "w", lambda body: set(conditions(body)) == wanted)
    cluster.wait_for(resource, "w", lambda body: not body.meta.get("finalizers"))  # the daemon has ended
    body = cluster.wait_converged(resource, "w")
    assert set(body["status"]) == {"conditions"}

    writes, before = audit.writes(resource), len(calls)
    set_by_another(cluster, resource, "Foreign")
    wait_until(lambda: len(calls) > before + 10, "more calls")
    assert set(conditions(cluster.get(resource, "w"))) == {*wanted, "Foreign"}
    assert audit.writes(resource) == writes


@pytest.mark.parametrize("split", [False, True], ids=["run", "serve-and-watch"])
def test_what_others_set_meanwhile_is_kept_and_the_time_moves_only_with_the_status(
    cluster, registry, run_operator, services, gate, calls, split
):
    @hookop.on.create("widgets")
    async def first(patch):
        patch.conditions.set("Same", True, reason="Checked", message="all is well")
        patch.conditions.set("Flipped", False)
        patch["status"] = {"phase": "done"}
        await gate.hold()

    @hookop.on.create("widgets")
    def second(status):
        calls.add("second", status=status)

    if split:
        services.serve(registry)
        services.watch()
    else:
        run_operator(registry)
    cluster.create("widgets", "w", spec={})
    gate.wait_reached()
    for name in ("Foreign", "Same", "Flipped"):
        set_by_another(cluster, "widgets", name)
    gate.open()
    body = cluster.wait_converged("widgets", "w")
    foreign, same, flipped = body["status"]["conditions"]
    assert foreign == {"type": "Foreign", "status": "True", "lastTransitionTime": LONG_AGO}
    assert same == foreign | {"type": "Same", "reason": "Checked", "message": "all is well"}
    assert flipped["status"] == "False" and flipped["lastTransitionTime"] > LONG_AGO and "reason" not in flipped
    assert set(calls[0].status) == set(body["status"]) == {"phase", "conditions"}


def test_one_that_another_sets_just_before_the_write_is_kept(cluster, registry, run_operator, monkeypatch):
    store, others = Writer.store, iter(["First", "Second"])

    async def overtaken(writer, reply):
        if reply.orders.changes and (name := next(others, None)):
            set_by_another(cluster, "widgets", name)
        await store(writer, reply)

    monkeypatch.setattr(Writer, "store", overtaken)
    hookop.on.create("widgets", id="create")(lambda patch: patch.conditions.set("Mine", "Unknown"))
    run_operator(registry)
    cluster.create("widgets", "w", spec={})
    assert list(conditions(cluster.wait_converged("widgets", "w"))) == ["First", "Second", "Mine"]


def test_a_repeat_that_sets_the_same_writes_nothing(cluster, registry, run_operator, audit, calls):
    @hookop.on.change("widgets", every=0.05)
    def check(patch):
        calls.add("check")
        patch.conditions.set("Checked", True)

    run_operator(registry)
    cluster.create("widgets", "w", spec={})
    assert list(conditions(cluster.wait_converged("widgets", "w"))) == ["Checked"]
    writes, before = audit.writes("widgets"), len(calls)
    wait_until(lambda: len(calls) > before + 1, "two repeats")
    assert audit.writes("widgets") == writes


@pytest.mark.parametrize("arguments", [("Ready", "yes"), ("Ready", None), ("Ready", 1), ("", True), (3, True)])
def test_a_wrong_condition_is_refused_where_it_is_set(arguments):
    with pytest.raises(ValueError, match="a condition"):
        hookop.Patch().conditions.set(*arguments)
