"""The wire format, as Metacontroller speaks it. These tests need no Metacontroller."""

import json

import pytest

import hookop
from hookop.core.annotations import Identity
from hookop.core.documents import merged
from hookop.core.resources import Resource
from hookop.core.verdict import status_of
from hookop.errors import OperatorError
from hookop.reconciler.reconciler import Reconciler
from hookop.remote.decorator_controllers import Hooks, decorator_controllers
from hookop.testing import wait_until
from tests.support.children import config_map, from_spec

# Hook version v2 refuses a reply with any other.
REPLY_FIELDS = {"labels", "annotations", "status", "attachments", "resyncAfterSeconds", "finalized"}
LAST_APPLIED = "metacontroller.k8s.io/last-applied-configuration"
SERVED = [
    Resource("test.example", "v1", "widgets", kind="Widget"),
    Resource("a-rather-long-name.test.example", "v1", "gadgets", kind="Gadget"),
    Resource("", "v1", "configmaps", kind="ConfigMap"),
]
HOOKS = Hooks(url="https://op.ops.svc/", token=("ops", "op-token", "token"), ca="PEM")


@pytest.fixture
def client(cluster, registry, services, calls):
    @hookop.on.sync("widgets", children=["configmaps"], related={"secrets": lambda spec: spec.get("secret")}, id="maps")
    def maps(spec, children, related, patch):
        calls.add("maps", children=list(children["configmaps"]), related=list(related["secrets"]))
        patch.update(spec.get("patch", {}))
        if spec.get("fail"):
            raise hookop.TemporaryError("not yet", delay=30)
        return from_spec(spec)

    hookop.on.create("widgets", id="create")(lambda: calls.add("create"))
    hookop.on.delete("widgets", id="delete")(lambda: calls.add("delete"))
    settings = hookop.OperatorSettings()
    settings.execution.shutdown_grace = 0  # these tests leave outcomes unstored, which a server would wait for
    return services.client(services.serve(registry, webhook=False, settings=settings))


def hook(client, parent, children=(), related=(), *, version="v1", finalizing=False):
    def by_name(bodies):
        keys = ("name",) if version == "v1" else ("namespace", "name")
        return {"/".join(body["metadata"][key] for key in keys): body for body in bodies}

    request = {
        "controller": {"kind": "DecoratorController"},
        "object": parent,
        "attachments": {"ConfigMap.v1": by_name(children)},
        "related": {"Secret.v1": by_name(related)} if related else None,
        "finalizing": finalizing,
    }
    (response := client.post("/reconcile", json=request)).raise_for_status()
    reply = response.json()
    assert reply.keys() <= REPLY_FIELDS
    return reply


def stored(parent, reply):
    return merged(parent, {"metadata": {"annotations": reply.get("annotations", {})}})


def created(manifest):
    metadata = {"uid": manifest["metadata"]["name"], "annotations": {LAST_APPLIED: json.dumps(manifest)}}
    return merged(manifest, {"metadata": metadata, "data": {"added": "by someone else"}})


def settle(client, parent, children=()):
    for _ in range(5):
        reply = hook(client, parent, children)
        parent, children = stored(parent, reply), [created(each) for each in reply["attachments"]]
    assert status_of(parent, Identity()).converged
    return parent, children


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_both_hook_versions_give_handlers_the_same_arguments(cluster, client, calls, version):
    parent = cluster.create("widgets", "w", spec={"secret": "s"})
    child = created(config_map("a", cluster.namespace))
    hook(client, parent, [child], [cluster.create("secrets", "s")], version=version)
    assert (calls.of("maps")[0].children, calls.of("maps")[0].related) == (["a"], ["s"])


def test_every_reply_carries_the_whole_desired_set(cluster, client):
    parent, children = settle(client, cluster.create("widgets", "w", spec={"maps": {"a": "1", "b": "1"}}))
    wanted = hook(client, parent, children)["attachments"]
    assert [each["metadata"]["name"] for each in wanted] == ["a", "b"]
    variants = {
        "failing": {"spec": {"fail": True, "maps": None}},
        "stale": {"metadata": {"resourceVersion": "1"}},
        "unreadable": {"metadata": {"annotations": {"hookop.dev/progress": "?"}}},
        "too deep": {"spec": {"deep": json.loads("[" * 150 + "]" * 150)}},
        "paused": {"metadata": {"annotations": {"hookop.dev/paused": ""}}, "spec": {"maps": None}},
        "terminating": {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}},
    }
    for name, variant in variants.items():
        reply = hook(client, merged(parent, variant), children, finalizing=name == "terminating")
        assert reply["attachments"] == wanted, name


def test_a_paused_object_is_not_finalized(cluster, client, calls):
    parent, children = settle(client, cluster.create("widgets", "w", spec={"maps": {"a": "1"}}))
    metadata = {"deletionTimestamp": "2030-01-01T00:00:00Z", "annotations": {"hookop.dev/paused": ""}}
    reply = hook(client, merged(parent, {"metadata": metadata}), children, finalizing=True)
    assert reply.keys() == {"attachments"} and len(reply["attachments"]) == 1 and not calls.of("delete")


def test_an_object_converges_only_once_its_children_are_seen(cluster, client):
    parent, children = settle(client, cluster.create("widgets", "w", spec={"maps": {"a": "1", "b": "1"}}))
    parent = merged(parent, {"spec": {"maps": {"a": "2", "b": None}}})
    found = status_of(stored(parent, hook(client, parent, children)), Identity())
    assert found.state == "behind"
    assert found.error == "Metacontroller has not applied ConfigMap a; Metacontroller has not deleted ConfigMap b"


def test_a_failure_is_a_200_with_a_resync_and_status_is_replaced_whole(cluster, client):
    parent, children = settle(client, cluster.create("widgets", "w", spec={"maps": {"a": "1"}}))
    patch = {"status": {"mine": 1}, "metadata": {"labels": {"a": "b"}}}
    reply = hook(client, merged(parent, {"spec": {"fail": True, "patch": patch}, "status": {"theirs": 1}}), children)
    assert 0 < reply["resyncAfterSeconds"] <= 30
    assert (reply["status"], reply["labels"]) == ({"theirs": 1, "mine": 1}, {"a": "b"})

    parent = merged(parent, {"spec": {"patch": {"spec": {"size": 1}}}})
    error = status_of(stored(parent, hook(client, parent, children)), Identity()).error
    assert "its patch sets spec, but Metacontroller stores only status, labels and annotations" in error


def test_an_object_in_another_namespace_is_left_alone_and_let_go(cluster, client, calls):
    parent = merged(cluster.create("widgets", "w", spec={}), {"metadata": {"namespace": "default"}})
    child = config_map("a", "default")
    assert hook(client, parent, [created(child)]) == {"attachments": [child]}
    assert hook(client, parent, finalizing=True)["finalized"]
    assert not calls


def test_a_deleted_object_is_forgotten_and_a_late_call_for_it_runs_nothing(cluster, registry, services, calls):
    hookop.on.create("widgets", id="create")(lambda: calls.add("create"))
    server = services.serve(registry, webhook=False)
    client, widget = services.client(server), cluster.create("widgets", "w")
    hook(client, widget)
    memories = server._manager.replica.find(Reconciler)._in_flight
    assert memories
    cluster.delete("widgets", "w")
    wait_until(lambda: not memories, "the memory to go")
    hook(client, widget)
    assert len(calls) == 1 and not memories


def test_customize_names_the_related_objects(cluster, client):
    def rules(spec):
        parent = merged(widget, {"spec": spec})
        (response := client.post("/customize", json={"controller": {}, "parent": parent})).raise_for_status()
        return response.json()

    widget = cluster.create("widgets", "w")
    rule = {"apiVersion": "v1", "resource": "secrets", "namespace": cluster.namespace}
    assert rules({"secret": "s"}) == {"relatedResources": [rule | {"names": ["s"]}]}
    selector = {"labelSelector": {"matchLabels": {"a": "b"}}}
    assert rules({"secret": selector}) == {"relatedResources": [rule | selector]}
    assert rules({}) == rules({"secret": {"names": []}}) == rules({"secret": 7}) == {}


def test_children_stay_while_metacontroller_holds_other_picks(cluster, client, calls):
    parent, children = settle(client, cluster.create("widgets", "w", spec={"maps": {"a": "1"}, "secret": "s"}))
    client.post("/customize", json={"parent": merged(parent, {"spec": {"secret": 7}})}).raise_for_status()
    calls.clear()
    reply = hook(client, parent, children)
    assert [each["metadata"]["name"] for each in reply["attachments"]] == ["a"]
    assert "keeps its earlier related= picks" in reply["annotations"]["hookop.dev/sync"]
    assert not calls.of("maps")


def test_bad_callers_and_bad_requests_are_refused_before_any_handler(cluster, client, calls):
    parent = cluster.create("widgets", "w")
    for method, path in (("POST", "/reconcile"), ("POST", "/customize"), ("GET", "/watches")):
        assert client.request(method, path, headers={"Authorization": "Bearer wrong"}).status_code == 401
    for attachments in ([], {"ConfigMap.v1": {"a": {}}}, {"ConfigMap.v1": {"a": {"metadata": parent["metadata"]}}}):
        assert client.post("/reconcile", json={"object": parent, "attachments": attachments}).status_code == 422
    assert client.post("/customize", json={"parent": {}}).status_code == 422
    assert client.post("/reconcile", json={"object": parent, "hookop": {"instance": "earlier"}}).status_code == 409
    assert not calls


def test_a_replica_that_does_not_lead_sends_the_caller_on(cluster, registry, services):
    hookop.on.create("widgets", id="create")(lambda: None)
    options = {"name": "replicas", "standalone": False, "webhook": False, "listen": "127.0.0.1:0"}
    leader, standby = services.serve(registry, **options), services.serve(registry, leads=False, **options)
    request = {"object": cluster.create("widgets", "w")}
    client = services.client(standby)
    for response in (client.get("/watches"), client.post("/reconcile", json=request)):
        assert (response.status_code, response.headers["connection"]) == (503, "close")
    leader.stop()
    wait_until(lambda: client.get("/watches").status_code == 200, "the standby to take over")


def test_each_kind_gets_a_decorator_controller_with_only_the_hooks_that_it_needs(registry):
    hookop.on.sync("widgets", children={"configmaps": "Recreate"}, related={"configmaps": lambda: "a"})(from_spec)
    hookop.on.delete("gadgets", id="delete")(lambda: None)
    widgets, gadgets = decorator_controllers(registry, SERVED, Identity(), HOOKS)
    assert widgets["spec"]["attachments"] == [
        {"apiVersion": "v1", "resource": "configmaps", "updateStrategy": {"method": "Recreate"}}
    ]
    assert widgets["spec"]["hooks"]["customize"]["webhook"]["url"] == "https://op.ops.svc/customize"
    assert (list(widgets["spec"]["hooks"]), list(gadgets["spec"]["hooks"])) == (
        ["sync", "customize"],
        ["sync", "finalize"],
    )
    assert len(f"decoratorcontroller-{gadgets['metadata']['name']}") <= 63


def test_a_kind_that_the_cluster_lacks_is_named(registry):
    hookop.on.sync("widgets", children=["nothings"])(from_spec)
    with pytest.raises(OperatorError, match="does not serve nothings"):
        decorator_controllers(registry, SERVED, Identity(), HOOKS)


@pytest.mark.parametrize("use", ["order", "conditions", "neither"])
def test_a_loop_of_an_earlier_release_is_refused_only_what_it_would_get_wrong(cluster, registry, services, use):
    @hookop.on.sync("widgets", children=["configmaps"])
    def maps(patch):
        if use == "conditions":
            patch.conditions.set("Synced", True)
        return [config_map("a"), *[hookop.WHEN_READY] * (use == "order"), config_map("b")]

    client = services.client(services.serve(registry, webhook=False))
    body = cluster.create("widgets", "w")
    older, newer = (client.post("/reconcile", json={"object": body, "hookop": each}) for each in ({}, {"level": 2}))
    assert (older.status_code, newer.status_code) == (200 if use == "neither" else 422, 200)
    assert use == "neither" or "need a `hookop watch` as new as this server" in older.text
