"""The Reconciled condition."""

import pytest

import hookop
from hookop.handlers.settings import OperatorSettings
from hookop.status.condition import Conditions
from hookop.testing import wait_until


@pytest.fixture
def start(registry, run_operator):
    settings = OperatorSettings()
    settings.persistence.condition = True
    return lambda: run_operator(registry, settings=settings)


def conditions(body):
    return {each["type"]: each for each in body.get("status", {}).get("conditions", [])}


def wait_condition(cluster, resource, status):
    """The condition, once it says so of the present generation."""

    def current():
        body = cluster.get(resource, "w")
        found = conditions(body).get("Reconciled", {})
        fresh = found.get("observedGeneration") == body["metadata"]["generation"]
        return found if fresh and found["status"] == status else None

    return wait_until(current, f"Reconciled={status}")


@pytest.mark.parametrize("resource", ["widgets", "gadgets"], ids=["status subresource", "none"])
def test_kubectl_wait_returns_only_when_the_latest_spec_is_handled(cluster, start, kubectl, audit, gate, resource):
    hookop.on.update(resource, id="slow")(gate.hold)
    operator = start()
    cluster.create(resource, "w", spec={"size": 1})
    wait = ["wait", "--for=condition=Reconciled", f"{resource}/w"]
    kubectl(*wait, "--timeout=60s")

    cluster.patch(resource, "w", spec={"size": 2})
    gate.wait_reached()
    with pytest.raises(AssertionError, match=r"timed out|not satisfied|not met"):
        kubectl(*wait, "--timeout=0")
    gate.open()
    kubectl(*wait, "--timeout=60s")

    # It comes to rest: another object gets all the way through, and this one is not written again.
    writes = audit.writes(resource, "w")
    cluster.create(resource, "later", spec={})
    kubectl("wait", "--for=condition=Reconciled", f"{resource}/later", "--timeout=60s")
    operator.stop()
    assert audit.writes(resource, "w") == writes


def test_a_trigger_turns_it_false_before_the_handler_starts(cluster, start, gate):
    hookop.on.update("widgets", id="slow")(gate.hold)
    start()
    cluster.create("widgets", "w", spec={})
    wait_condition(cluster, "widgets", "True")
    cluster.patch("widgets", "w", metadata={"annotations": {"hookop.dev/rerun": "1"}})
    gate.wait_reached()
    assert conditions(cluster.get("widgets", "w"))["Reconciled"]["reason"] == "Behind"
    gate.open()
    wait_condition(cluster, "widgets", "True")


def test_it_carries_the_error(cluster, start, provision):
    start()
    cluster.create("widgets", "w", spec={"retry": "the pool is full"})
    found = wait_condition(cluster, "widgets", "False")
    assert (found["reason"], found["message"]) == ("Retrying", "provision: the pool is full")


def test_a_condition_that_another_sets_at_the_same_moment_is_kept(cluster, start, provision, monkeypatch):
    write, others = Conditions._write, iter(["First", "Second"])

    async def overtaken(*arguments):
        if name := next(others, None):
            present = list(conditions(cluster.get("widgets", "w")).values())
            status = {"conditions": [*present, {"type": name, "status": "True"}]}
            cluster.patch("widgets", "w", subresource="status", status=status)
        return await write(*arguments)

    monkeypatch.setattr(Conditions, "_write", overtaken)
    cluster.create("widgets", "w", spec={})
    cluster.patch("widgets", "w", subresource="status", status={"conditions": [{"type": "Early", "status": "True"}]})
    start()
    wait_condition(cluster, "widgets", "True")
    assert list(conditions(cluster.get("widgets", "w"))) == ["Early", "First", "Second", "Reconciled"]


def test_a_sync_handler_that_sets_the_whole_list_starts_no_fight(cluster, start, audit):
    @hookop.on.sync("widgets", children=["configmaps"])
    def children(patch):
        patch.status["conditions"] = [{"type": "Available", "status": "True"}]
        return []

    operator = start()
    cluster.create("widgets", "w", spec={})
    wait_condition(cluster, "widgets", "True")
    cluster.patch("widgets", "w", spec={"size": 2})
    wait_condition(cluster, "widgets", "True")
    operator.stop()
    assert list(conditions(cluster.get("widgets", "w"))) == ["Available", "Reconciled"]
    writes = audit.writes("widgets")
    start().stop()
    assert audit.writes("widgets") == writes


def test_there_is_none_where_it_would_wake_a_handler_or_no_handler_matches(cluster, start, audit, caplog):
    hookop.on.field("widgets", field="status", id="observe")(lambda: None)
    hookop.on.create("gadgets", id="picky", labels={"wanted": "yes"})(lambda: None)
    for resource in ("widgets", "gadgets"):
        cluster.create(resource, "w", spec={})
    start().stop()
    assert "would wake the handler of status" in caplog.text
    assert (audit.writes("widgets"), audit.writes("gadgets")) == (["patch"], [])


def test_there_is_none_unless_asked_for(cluster, registry, run_operator, provision):
    cluster.create("widgets", "w", spec={})
    run_operator(registry).stop()
    assert "status" not in cluster.wait_converged("widgets", "w")
