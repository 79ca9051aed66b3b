"""Health that kstatus reads."""

import pytest

import hookop
from hookop.core import health, kstatus
from hookop.core.status import ObjectState, ObjectStatus
from hookop.core.steady import HEALTH, steady_status
from hookop.handlers.settings import OperatorSettings
from hookop.testing import wait_until
from tests.status.test_condition import conditions
from tests.support.children import config_map
from tests.support.crds import ANYTHING, crd

NUMBER, TEXT = {"type": "integer"}, {"type": "string"}
DEFAULTED = ANYTHING | {"default": {"observedGeneration": -1}}


def schema(*fields, **others):
    """Of a status whose conditions have only these fields."""
    item = {"type": "object", "properties": {key: NUMBER if key == "observedGeneration" else TEXT for key in fields}}
    listed = {"conditions": {"type": "array", "items": item}} if fields else {}
    return {"type": "object", "properties": listed | others}


WHOLE = ("type", "status", "reason", "message", "observedGeneration", "lastTransitionTime")
REFUSING = schema(*WHOLE)
REFUSING["properties"]["conditions"]["items"]["properties"]["type"] = TEXT | {"enum": ["Other"]}
PRUNING = {
    "Bare": (True, schema()),
    "Counted": (True, schema(observedGeneration=NUMBER)),
    "Typeless": (True, schema("status", "lastTransitionTime")),
    "Terse": (True, schema("type", "status")),
    "Uncounted": (False, schema(*WHOLE)),
    "Refusing": (False, REFUSING),
}


@pytest.fixture
def settings():
    settings = OperatorSettings()
    settings.persistence.health = True
    return settings


def read(cluster, resource="widgets"):
    return kstatus.compute(cluster.get(resource, "w")).status


def wait_reason(cluster, resource, reason, name="w"):
    """The object, once its health says so of the present generation."""

    def says(body):
        fresh = body["status"]["observedGeneration"] == body["metadata"]["generation"]
        return fresh and conditions(body)["Ready"]["reason"] == reason

    return cluster.wait_for(resource, name, says)


@pytest.mark.parametrize("mode", ["widgets", "gadgets", "serve-and-watch"])
def test_kstatus_reads_each_state(cluster, registry, run_operator, services, settings, gate, mode):
    resource = "gadgets" if mode == "gadgets" else "widgets"

    @hookop.on.create(resource, id="provision")
    @hookop.on.update(resource, id="provision")
    async def provision(spec):
        await gate.hold()
        if error := {"retry": hookop.TemporaryError, "fail": hookop.PermanentError}.get(spec["do"]):
            raise error("no room")
        return spec["do"]

    def after(reason, **patch):
        cluster.patch(resource, "w", **patch)
        return kstatus.compute(wait_reason(cluster, resource, reason)).status

    if mode == "serve-and-watch":
        services.serve(registry, settings=settings)
        services.watch()
    else:
        run_operator(registry, settings=settings)
    cluster.create(resource, "w", spec={"do": "work"})
    gate.wait_reached()
    assert read(cluster, resource) == "InProgress"
    gate.open()
    body = wait_reason(cluster, resource, "Converged")
    assert (kstatus.compute(body).status, body["status"]["provision"]) == ("Current", "work")
    assert kstatus.compute(cluster.patch(resource, "w", spec={"do": "more"})).status == "InProgress"
    assert after("Retrying", spec={"do": "retry"}) == "InProgress"
    assert after("Failed", spec={"do": "fail"}) == "Failed"
    assert conditions(cluster.get(resource, "w"))["Stalled"]["message"] == "provision: no room"
    assert after("Converged", spec={"do": "work"}) == "Current"
    assert after("Paused", metadata={"annotations": {"hookop.dev/paused": "for a test"}}) == "InProgress"
    assert after("Converged", metadata={"annotations": {"hookop.dev/paused": None}}) == "Current"


@pytest.mark.parametrize("outcome", ["Converged", "Failed"])
def test_a_trigger_takes_the_last_outcome_back_before_the_handler_starts(
    cluster, registry, run_operator, settings, gate, outcome
):
    @hookop.on.create("widgets", id="provision")
    @hookop.on.update("widgets", id="provision")
    async def provision(labels):
        if labels:
            await gate.hold()
        elif outcome == "Failed":
            raise hookop.PermanentError("no room")

    run_operator(registry, settings=settings)
    cluster.create("widgets", "w", spec={})
    wait_reason(cluster, "widgets", outcome)
    cluster.patch("widgets", "w", metadata={"labels": {"a": "b"}})
    gate.wait_reached()
    assert read(cluster) == "InProgress"
    gate.open()


@pytest.mark.parametrize(
    ("kind", "apart", "writes"), [("Shared", True, ["patch status", "patch"]), ("Single", False, ["patch"])]
)
def test_with_the_default_a_new_object_is_in_progress_and_health_costs_no_write(
    cluster, registry, run_operator, settings, audit, kind, apart, writes
):
    cluster.apply(crd(kind, status=apart, status_schema=DEFAULTED))
    resource = f"{kind.lower()}s"
    hookop.on.create(resource, id="size")(hookop.on.update(resource, id="size")(lambda spec: spec["size"]))
    operator = run_operator(registry, settings=settings)
    assert kstatus.compute(cluster.create(resource, "w", spec={"size": 1})).status == "InProgress"
    cluster.wait_converged(resource, "w")
    cluster.patch(resource, "w", spec={"size": 2})
    assert kstatus.compute(cluster.wait_converged(resource, "w")).status == "Current"
    operator.stop()
    assert audit.writes(resource) == writes * 2


def test_it_is_not_current_while_a_child_cannot_be_applied_though_a_result_is_stored(
    cluster, registry, run_operator, settings
):
    hookop.on.create("widgets", id="result")(lambda: "done")
    hookop.on.sync("widgets", id="maps", children=["configmaps"])(lambda: [config_map("Not A Name")])
    operator = run_operator(registry, settings=settings)
    start = cluster.create("widgets", "w", spec={})["metadata"]["resourceVersion"]
    wait_reason(cluster, "widgets", "Retrying")
    operator.stop()
    states = history(cluster, start)
    assert states and {kstatus.compute(each).status for each in states} == {"InProgress"}


def history(cluster, since):
    """Every state that the widget has had after that version."""
    last, states = int(cluster.get("widgets", "w")["metadata"]["resourceVersion"]), []
    for version in range(int(since) + 1, last + 1):
        query = {"resourceVersion": str(version), "resourceVersionMatch": "Exact"}
        states += cluster.request("GET", cluster.url("widgets"), query=query)["items"]
    return [each for each in states if each["metadata"]["resourceVersion"] != since]


def rests(cluster, audit, resource):
    """Whether another object gets all the way through with no write to this one."""
    before, name = audit.writes(resource, "w"), f"later-{len(cluster.list(resource))}"
    cluster.create(resource, name, spec={})
    cluster.wait_converged(resource, name)
    return audit.writes(resource, "w") == before


def test_handlers_that_read_status_or_write_its_fields_start_no_loop(
    cluster, registry, run_operator, settings, audit, calls, caplog
):
    @hookop.on.sync("widgets", children=["configmaps"])
    def children(status, patch):
        patch.status["observedGeneration"] = 99
        patch.conditions.set("Ready", False, reason="Mine")
        patch.conditions.set("Synced", True)
        return []

    hookop.on.update("widgets", id="never", when=lambda status, **_: "x" in status)(lambda: calls.add("never"))
    run_operator(registry, settings=settings)
    cluster.create("widgets", "w", spec={})
    wait_reason(cluster, "widgets", "Converged")
    cluster.patch("widgets", "w", spec={"size": 2})
    wait_reason(cluster, "widgets", "Converged")
    wait_until(lambda: rests(cluster, audit, "widgets"), "it to rest")
    assert set(conditions(cluster.wait_converged("widgets", "w"))) == {*HEALTH, "Synced"}
    assert caplog.text.count("A handler's Ready condition is left out") == 1
    assert len(audit.writes("widgets", "w")) < 12


def test_a_schema_that_drops_or_refuses_the_fields_starts_no_loop(
    cluster, registry, run_operator, settings, audit, caplog
):
    cluster.apply(*(crd(kind, status=apart, status_schema=status) for kind, (apart, status) in PRUNING.items()))
    resources = [f"{kind.lower()}s" for kind in PRUNING]
    for resource in resources:
        hookop.on.sync(resource, id="reads", children=["configmaps"])(lambda status: [])
    run_operator(registry, settings=settings)
    for resource in resources:
        cluster.create(resource, "w", spec={})
        cluster.wait_converged(resource, "w")
        cluster.patch(resource, "w", spec={"size": 2})
    for resource in resources:
        cluster.wait_converged(resource, "w")
        wait_until(lambda resource=resource: rests(cluster, audit, resource), f"{resource} to rest")
        assert len(audit.writes(resource, "w")) < 14, resource
    assert all(f"The schema of {resource}" in caplog.text for resource in resources[:-1])
    assert "Cannot set its conditions" in caplog.text


@pytest.mark.parametrize("state", ObjectState)
def test_no_digest_covers_hookops_own_health_but_that_of_others_counts(state):
    listed = [health.condition(kind, ObjectStatus(1, state)) for kind in HEALTH]
    assert steady_status({"status": {"observedGeneration": 1, "conditions": listed}}) is None
    foreign = {"observedGeneration": 1, "conditions": [each | {"reason": "Issued"} for each in listed]}
    assert steady_status({"status": foreign}) == foreign
