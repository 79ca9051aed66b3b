"""`call` for sync, background and admission handlers, and beside a real API server."""

import pydantic
import pytest

import hookop
from hookop.testing import ApiError, NotCalledError, call, wait_until


def manifest(api_version, kind, name, **content):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **content}


def placed(child, namespace="default"):
    return child | {"metadata": child["metadata"] | {"namespace": namespace}}


def test_a_sync_handler_sees_its_children_and_its_manifests_come_without_marks():
    @hookop.on.sync("widgets", children=["cm", "deployments.apps"], related={"configmaps": lambda spec: spec["from"]})
    def sync(name, children, related, patch, uid):
        for child in children["deployments.apps"].values():
            assert child.meta["ownerReferences"][0]["uid"] == uid
            patch.status["ready"] = child.status["readyReplicas"]
        yield manifest("v1", "ConfigMap", name, data=related["configmaps"]["base"]["data"])
        yield hookop.WHEN_READY
        yield manifest("apps/v1", "Deployment", name)

    base = manifest("v1", "ConfigMap", "base", data={"a": "b"})
    running = manifest("apps/v1", "Deployment", "w", status={"readyReplicas": 2})
    called = call(sync, name="w", spec={"from": "base"}, objects=[base], children=[running])
    expected = [manifest("v1", "ConfigMap", "w", data={"a": "b"}), manifest("apps/v1", "Deployment", "w")]
    assert called.children == list(map(placed, expected))
    assert called.patch == {"status": {"ready": 2}} and called.body.status == {"ready": 2}


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ([manifest("v1", "Secret", "a")], "is not among its children="),
        ([manifest("v1", "ConfigMap", "a")] * 2, "is returned twice"),
        ([placed(manifest("v1", "ConfigMap", "a"), "other")], "in another namespace"),
        ([manifest("other.io/v1", "ClusterIssuer", "a")], "is not among its children="),
        (manifest("v1", "ConfigMap", "a"), "must return a list"),
    ],
)
def test_manifests_are_checked_as_the_operator_checks_them(returned, message):
    sync = hookop.on.sync("widgets", children=["configmaps", "clusterissuers.acme.io"])(lambda: returned)
    with pytest.raises(hookop.PermanentError, match=message):
        call(sync)


def test_a_child_of_a_custom_kind_needs_no_discovery():
    child = manifest("acme.io/v2beta1", "ServiceMonitor", "a")

    @hookop.on.sync("planets", children=["servicemonitors.acme.io"])
    async def sync(children, patch):
        patch.status["had"] = list(children["servicemonitors.acme.io"])
        return [child]

    assert call(sync).children == [placed(child)]
    assert call(sync, children=[child]).patch == {"status": {"had": ["a"]}}
    assert call(sync, namespace=None).children == [child]


def test_a_timer_gets_related_objects_and_its_result_is_stored():
    @hookop.on.timer("widgets", interval=600, id="check", related={"configmaps": lambda name: name})
    def check(related, stopped):
        return [list(related["configmaps"]), bool(stopped)]

    called = call(check, name="a", objects=[manifest("v1", "ConfigMap", name) for name in "ab"])
    assert called.body.status == {"check": [["a"], False]}
    with pytest.raises(NotCalledError, match="is being deleted"):
        call(check, body={"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})


def test_an_event_handler_gets_its_event_and_is_not_retried():
    @hookop.on.event(hookop.EVERYTHING)
    def seen(event, type):  # noqa: A002
        return [type, event["type"], event["object"]["data"]["a"]]

    body = manifest("v1", "ConfigMap", "a", data={"a": "b"})
    assert call(seen, body=body).result == ["ADDED", "ADDED", "b"]
    assert [call(seen, body=body, type=each).result[0] for each in ("DELETED", None)] == ["DELETED", None]
    failed = call(seen, resource="configmaps", raises=False)
    assert (type(failed.error), failed.delay) == (KeyError, None)


def test_admission_handlers_patch_warn_and_refuse():
    @hookop.on.mutate("widgets", operations=["CREATE"])
    def defaults(userinfo, patch, uid, dryrun):
        patch.spec.update(by=userinfo["username"], uid=uid or "none", dry=dryrun)

    @hookop.on.validate("widgets", operations=["UPDATE", "DELETE"])
    def guard(old, new, warnings, operation):
        if new is None or new.spec["size"] < old.spec["size"]:
            raise hookop.AdmissionError(f"no {operation}", code=422)
        warnings.append("slow")

    called = call(defaults, spec={"size": 1}, userinfo={"username": "ci"}, dryrun=True)
    assert called.body.spec == {"size": 1, "by": "ci", "uid": "none", "dry": True} == {"size": 1} | called.patch["spec"]
    assert call(guard, spec={"size": 2}, old={"size": 1}).warnings == ["slow"]
    with pytest.raises(hookop.AdmissionError, match="no UPDATE"):
        call(guard, spec={"size": 1}, old={"size": 2})
    assert call(guard, operation="DELETE", raises=False).error.code == 422
    with pytest.raises(NotCalledError, match="for this UPDATE: it is only for CREATE"):
        call(defaults, old={})
    with pytest.raises(hookop.PermanentError, match=r"only on\.mutate can patch"):
        call(hookop.on.validate("widgets")(lambda patch: patch.spec.update(a=1)))


class Spec(pydantic.BaseModel):
    size: int
    tier: str = "small"
    note: str | None = None


def test_the_same_handlers_do_the_same_on_a_real_api_server(cluster, registry, run_operator):
    crate = hookop.kind("calls.test.example", "Crate", {"v1": Spec}, health=False)
    related = {"secrets": lambda name: name}

    @hookop.on.change(crate, id="size", related=related)
    def size(spec, body, reason, old, diff, seq, related, patch):
        patch.status["tier"] = spec.tier
        hookop.info(body, reason="Sized", message=f"to {spec.size}")
        hookop.register(lambda spec: spec.size * 2, id="double")
        found = {name: each["data"] for name, each in related["secrets"].items()}
        return {"saw": [reason, seq, body["spec"], old, diff, found, body.meta["generation"], body.meta.labels]}

    @hookop.on.sync(crate, children=["secrets", "configmaps"], related=related)
    def contents(name, spec, related, patch):
        patch.status["copied"] = len(related["secrets"])
        copy = manifest("v1", "Secret", f"{name}-copy", stringData={"tier": spec.tier})
        return [copy, manifest("v1", "ConfigMap", name, data={"size": str(spec.size)})]

    @hookop.on.validate(crate, operations=["UPDATE"])
    def never_shrink(old: Spec, spec):
        if spec.size < old.size:
            raise hookop.AdmissionError(f"not from {old.size} to {spec.size}", code=422)

    objects = [manifest("v1", "Secret", name, stringData={"key": name}) for name in ("c", "other")]
    cluster.apply(*objects)
    run_operator(registry)
    given = {"name": "c", "namespace": cluster.namespace, "labels": {"a": "b"}, "objects": objects}

    def compare(spec, **old):
        real, here = cluster.wait_converged(crate, "c"), call(size, spec=spec, **given, **old)
        synced = call(contents, spec=spec, status=here.body.status, **given)
        assert (real["spec"], real["status"]) == (synced.body.spec, synced.body.status)
        assert real["status"].items() >= (here.patch["status"] | synced.patch["status"]).items()
        assert len(synced.children) == 2
        for child in synced.children:
            live = cluster.get(child["kind"], child["metadata"]["name"])
            assert live["metadata"].items() >= child["metadata"].items()
            assert live | {"metadata": None} == {**live, **child, "metadata": None} and "data" in child
        (event,) = here.events
        wait_until(lambda: event in [(e["type"], e["reason"], e["message"]) for e in cluster.list("events")])

    cluster.create(crate, "c", spec=(first := {"size": 1, "note": None, "x": 1}), metadata={"labels": {"a": "b"}})
    compare(first)
    cluster.patch(crate, "c", spec={"size": 3})
    compare({"size": 3, "note": None}, old=first)
    with pytest.raises(ApiError) as refused:
        cluster.patch(crate, "c", spec={"size": 2})
    error = call(never_shrink, spec={"size": 2}, old={"size": 3}, raises=False).error
    assert refused.value.code == error.code and refused.value.message.endswith(str(error))
