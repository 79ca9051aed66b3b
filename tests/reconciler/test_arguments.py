"""What handlers are given, and what becomes of what they return."""

import logging

import pytest

import hookop
from hookop.testing import wait_until
from tests.support.crds import crd
from tests.support.objects import (
    FINALIZER,
    wait_for_state,
)


def test_a_handler_gets_the_arguments_that_it_names(cluster, registry, run_operator, calls, edit):
    @hookop.on.startup()
    def startup(memo):
        memo.pool = "shared"

    @hookop.on.update("test.example", "v1", "widgets", param="p")
    def everything(**kwargs):
        calls.add("everything", **kwargs)

    @hookop.on.update("widx")
    async def vandal(spec, new, memo, extra="default"):
        spec["size"] = new["spec"]["size"] = "spoiled"
        memo.extra = extra

    @hookop.on.update("Widget")
    def after(spec, new, memo):
        calls.add("after", sizes=(spec["size"], new["spec"]["size"]), memo=dict(memo))

    run_operator(registry)
    edit(size=1)
    uid = edit(size=2)["metadata"]["uid"]
    got = calls.of("everything")[0]
    assert (got.name, got.namespace, got.uid, got.seq) == ("w", cluster.namespace, uid, 2)
    assert (got.reason, got.retry, got.param, got.resource.plural) == ("update", 0, "p", "widgets")
    assert (got.old, got.new, got.spec) == ({"spec": {"size": 1}}, {"spec": {"size": 2}}, {"size": 2})
    assert got.body.metadata.name == got.meta["name"] == "w" and got.annotations == {} == got.status
    assert got.started.tzinfo and got.runtime.total_seconds() >= 0
    assert vars(calls.of("after")[0]) == {
        "handler": "after",
        "sizes": (2, 2),
        "memo": {"pool": "shared", "extra": "default"},
    }


def test_a_handler_sees_in_status_what_those_before_it_returned(registry, run_operator, edit):
    @hookop.on.create("widgets", id="first")
    def first(patch):
        patch.status["phase"] = "Going"
        return {"address": "a"}

    @hookop.on.create("widgets", id="second")
    def second(status):
        return f"{status['phase']} to {status['first']['address']}"

    run_operator(registry)
    assert edit()["status"]["second"] == "Going to a"


def test_status_written_with_another_client_is_read_again_if_asked(cluster, registry, run_operator, edit):
    @hookop.on.create("widgets")
    def first():
        cluster.patch("widgets", "w", subresource="status", status={"own": "client"})

    hookop.on.create("widgets", id="second")(lambda status: status["own"])
    settings = hookop.OperatorSettings()
    settings.execution.reread_status = True
    run_operator(registry, settings=settings)
    assert edit()["status"]["second"] == "client"


@pytest.mark.parametrize(
    ("misbehave", "error"),
    [
        (lambda patch: {"when": object()}, "its result is not JSON: Type is not JSON serializable: object"),
        (lambda patch: patch.status.update(tags={1}), "its patch is not JSON: Type is not JSON serializable: set"),
    ],
    ids=["result", "patch"],
)
def test_what_is_not_json_fails_that_handler_alone(cluster, registry, run_operator, misbehave, error):
    hookop.on.create("widgets", id="bad")(misbehave)
    hookop.on.create("widgets", id="good")(lambda: "fine")
    run_operator(registry)
    cluster.create("widgets", "w")
    assert wait_for_state(cluster, "bad", "failed").attempts.error == error
    wait_for_state(cluster, "good", "succeeded")
    assert cluster.get("widgets", "w")["status"] == {"good": "fine"}


@pytest.mark.parametrize("subresource", [True, False])
def test_a_result_that_the_schema_rejects_fails_that_handler_alone(cluster, registry, run_operator, subresource):
    kind = "Strict" if subresource else "Stern"
    schema = {"type": "object", "properties": {"bad": {"type": "integer"}, "good": {"type": "string"}}}
    cluster.apply(crd(kind, status=subresource, status_schema=schema))
    resource = f"{kind.lower()}s"
    hookop.on.create(resource, id="bad")(lambda spec: spec["value"])
    hookop.on.create(resource, id="good")(lambda: "fine")
    run_operator(registry)
    cluster.create(resource, "w", spec={"value": "text"})
    error = wait_for_state(cluster, "bad", "retrying", resource).attempts.error
    assert "rejected its result" in error and "must be of type integer" in error
    cluster.patch(resource, "w", spec={"value": 1})
    assert cluster.wait_converged(resource, "w")["status"] == {"bad": 1, "good": "fine"}


def test_a_handler_that_exits_fails_like_any_other(cluster, registry, run_operator, caplog):
    caplog.set_level(logging.INFO)

    @hookop.on.create("widgets", id="async")
    async def leave():
        raise SystemExit(3)

    hookop.on.create("widgets", id="plain")(lambda: next(iter(())))
    run_operator(registry)
    cluster.create("widgets", "w")
    assert wait_for_state(cluster, "async", "retrying").attempts.error == "SystemExit: 3"
    assert "StopIteration" in wait_for_state(cluster, "plain", "retrying").attempts.error


@pytest.mark.parametrize(
    ("patch", "reason"),
    [
        ({"spec": {"resources": {"requests": {"storage": "2Gi"}}}}, "only dynamically provisioned pvc can be resized"),
        ({"metadata": {"resourceVersion": "1"}}, "the object has been modified"),
    ],
    ids=["403", "409"],
)
def test_a_patch_that_can_never_be_stored_does_not_hold_up_the_object(cluster, registry, run_operator, patch, reason):
    claims = "persistentvolumeclaims"
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    cluster.create(claims, "w", spec=spec)
    cluster.patch(claims, "w", subresource="status", status={"phase": "Bound"})
    hookop.on.create(claims, id="grow", param=patch)(lambda patch, param: patch.update(param))
    hookop.on.delete(claims)(lambda: None)
    run_operator(registry)
    assert reason in wait_for_state(cluster, "grow", "retrying", claims).attempts.error
    cluster.delete(claims, "w")
    wait_until(lambda: FINALIZER not in cluster.get(claims, "w")["metadata"]["finalizers"])
