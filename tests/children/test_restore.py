"""A child outlives a restore, a rename and lost results, with its content."""

import asyncio
import base64
import secrets
import threading

import pytest

import hookop
from hookop.children import middleware
from hookop.testing import wait_until
from tests.support.children import config_map, from_spec, uid_of, values, wait_for_error

MARK = "hookop.dev/parent"


def declare(calls, strategy="InPlace", parent="widgets", namespace=None, **options):
    """A password that is generated once, and read back from then on."""

    @hookop.on.sync(parent, children={"secrets": strategy}, id="login", **options)
    def login(spec, children):
        found = next(iter(children["secrets"].values()), None)
        calls.add("login", saw=found is not None)
        data = {"password": found["data"]["password"] if found else secrets.token_hex(8)} | spec.get("more", {})
        metadata = {"name": "login", "namespace": namespace}
        return [{"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}]


def password(cluster):
    return cluster.get("secrets", "login")["data"]["password"]


def owners(cluster, resource="secrets", name="login"):
    return [each["uid"] for each in cluster.get(resource, name)["metadata"].get("ownerReferences", ())]


def lose(cluster, *objects):
    """Deletes them, the parent first, and returns their backups."""
    backups = [cluster.get(*each) for each in objects]
    cluster.delete(*objects[0])
    cluster.wait_gone(*objects[0])
    for each in objects[1:]:  # not left to the garbage collector, which may not know the parent's kind yet
        cluster.request("DELETE", cluster.url(each[0]), query={"fieldSelector": f"metadata.name={each[1]}"})
    return backups


def restore(cluster, backup, **metadata):
    """As a backup tool does: labels and annotations are kept; the uid, the owners and the status are not."""
    kept = {key: backup["metadata"].get(key) for key in ("labels", "annotations")}
    content = {key: value for key, value in backup.items() if key not in ("metadata", "status")}
    return cluster.create(f"{backup['kind'].lower()}s", backup["metadata"]["name"], metadata=kept | metadata, **content)


def stale_reference(backup):
    """At a version that is not served, which keeps the garbage collector from deleting the child first."""
    return [owner | {"apiVersion": "test.example/v0"} for owner in backup["metadata"]["ownerReferences"]]


def backed_up(cluster, parent=("widgets", "w"), **fields):
    cluster.create(*parent, **({"spec": {}} | fields))
    cluster.wait_converged(*parent)
    return lose(cluster, parent, ("secrets", "login"))


def assert_taken_back(cluster, backup, restored, parent=("widgets", "w")):
    assert [cluster.wait_converged(*parent)["metadata"]["uid"]] == owners(cluster)
    assert password(cluster) == backup["data"]["password"]
    assert uid_of(cluster, "secrets", "login") == restored["metadata"]["uid"]


@pytest.mark.parametrize("strategy", ["InPlace", "Recreate", "OnDelete"])
def test_a_restored_child_is_seen_in_the_first_call_and_taken_back(
    cluster, registry, run_operator, calls, audit, strategy
):
    declare(calls, strategy)
    first = run_operator(registry)
    parent, child = backed_up(cluster)
    first.stop()
    calls.clear()
    restore(cluster, parent)
    restored = restore(cluster, child)
    second = run_operator(registry)
    assert_taken_back(cluster, child, restored)
    assert all(call.saw for call in calls)

    second.stop()
    writes = audit.writes("secrets")
    run_operator(registry).stop()
    assert audit.writes("secrets") == writes


def test_a_running_operator_takes_back_what_was_restored_or_orphaned(cluster, registry, run_operator, calls):
    declare(calls)
    run_operator(registry)
    for metadata in (lambda child: {}, lambda child: {"ownerReferences": stale_reference(child)}):
        parent, child = backed_up(cluster, spec={"more": {"user": "YQ=="}})
        restored = restore(cluster, child, **metadata(child))
        restore(cluster, parent)
        assert_taken_back(cluster, child, restored)

        cluster.patch("widgets", "w", spec={"more": None})  # whoever restored it does not keep the field alive
        cluster.wait_converged("widgets", "w")
        assert list(cluster.get("secrets", "login")["data"]) == ["password"]

        cluster.request("DELETE", cluster.url("widgets", "w"), {"propagationPolicy": "Orphan"})
        cluster.wait_gone("widgets", "w")
        assert owners(cluster) == []
        cluster.create("widgets", "w", spec={})
        assert_taken_back(cluster, child, restored)
        lose(cluster, ("widgets", "w"), ("secrets", "login"))


@pytest.mark.parametrize("webhook", [True, False])
def test_a_restored_object_is_created_again_and_keeps_its_finalizer(cluster, registry, run_operator, calls, webhook):
    for reason in ("create", "update", "delete"):
        getattr(hookop.on, reason)("gadgets", id=reason)(
            lambda reason, status: calls.add(reason, status=dict(status)) or len(calls)
        )
    run_operator(registry, webhook=webhook)
    cluster.create("gadgets", "g", spec={"size": 1})
    cluster.wait_converged("gadgets", "g")
    (backup,) = lose(cluster, ("gadgets", "g"))
    kept = {key: backup["metadata"][key] for key in ("annotations", "finalizers")}
    for status in ({}, backup["status"]):
        calls.clear()
        cluster.create("gadgets", "g", metadata=kept, spec=backup["spec"], status=status)
        assert cluster.wait_converged("gadgets", "g")["metadata"]["finalizers"] == kept["finalizers"]
        lose(cluster, ("gadgets", "g"))
        assert [call.handler for call in calls] == ["create", "delete"] and calls[0].status == status


def test_a_backup_written_over_a_new_child_is_kept(cluster, registry, run_operator, calls):
    declare(calls)
    run_operator(registry)
    parent, child = backed_up(cluster)
    uid = restore(cluster, parent)["metadata"]["uid"]
    cluster.wait_converged("widgets", "w")
    assert password(cluster) != child["data"]["password"]
    metadata = {key: child["metadata"][key] for key in ("name", "labels", "annotations")}
    restored = cluster.request("PUT", cluster.url("secrets", "login"), child | {"metadata": metadata})
    wait_until(lambda: owners(cluster) == [uid], "the child to be taken back")
    assert_taken_back(cluster, child, restored)


def test_a_cluster_scoped_parent_takes_its_child_back_through_serve_and_watch(cluster, registry, services, calls):
    name = cluster.namespace
    declare(calls, parent="planets", namespace=name, labels={"test": name})
    services.serve(registry)
    services.watch().wait_ready()
    parent, child = backed_up(cluster, ("planets", name), metadata={"labels": {"test": name}})
    restored = restore(cluster, child)
    restore(cluster, parent)
    assert_taken_back(cluster, child, restored, ("planets", name))
    cluster.delete("planets", name)


@pytest.mark.parametrize("slow", [False, True])
def test_a_manifest_is_not_applied_over_a_child_that_its_handler_has_not_seen(
    cluster, registry, run_operator, monkeypatch, slow
):
    arriving, restored, seen = [], [], threading.Event()
    monkeypatch.setattr(middleware, "_PATIENCE", 0.01 if slow else 60)

    @hookop.on.sync("widgets", children=["secrets"])
    def login(children):
        if arriving:
            restored.append(restore(cluster, arriving.pop()))
            seen.wait(0.3 * slow)  # so that a later call, which has the child, collects this answer
        data = children["secrets"].get("login", {"data": {"password": secrets.token_hex(8)}})["data"]
        return [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "data": data}]

    run_operator(registry)
    parent, child = backed_up(cluster)
    arriving.append(child)
    restore(cluster, parent)
    cluster.wait_converged("widgets", "w")
    assert_taken_back(cluster, child, restored[0])

    cluster.patch("secrets", "login", metadata={"labels": None})  # by which it is watched
    cluster.wait_for("secrets", "login", lambda body: body["metadata"]["labels"])
    assert_taken_back(cluster, child, restored[0])


def test_a_child_that_changes_while_its_handler_runs_is_read_again(cluster, registry, run_operator):
    rotated, done = base64.b64encode(b"rotated").decode(), []

    @hookop.on.sync("widgets", children=["secrets"])
    def login(spec, children):
        found = children["secrets"].get("login", {"data": {"password": "YQ=="}})["data"]["password"]
        if "user" in spec and not done:
            done.append(cluster.patch("secrets", "login", data={"password": rotated}))
        data = {"password": found, **spec}
        return [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "data": data}]

    run_operator(registry)
    first = cluster.create("widgets", "w", spec={})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"user": "YQ=="})
    cluster.wait_converged("widgets", "w")
    assert password(cluster) == rotated and owners(cluster) == [first["metadata"]["uid"]]


def test_only_what_was_marked_for_this_parent_and_has_no_owner_is_taken_and_none_of_it_is_pruned(
    cluster, registry, run_operator
):
    hookop.on.sync("widgets", children=["configmaps"])(from_spec)
    run_operator(registry)
    keeper = cluster.create("gadgets", "keeper")
    cluster.create("widgets", "w", spec={"maps": {"a": "old"}})
    cluster.wait_converged("widgets", "w")
    parent, child = lose(cluster, ("widgets", "w"), ("configmaps", "a"))
    annotations = child["metadata"]["annotations"]
    legacy = {key: value for key, value in annotations.items() if key != MARK}
    refused = {
        "other-name": {"annotations": annotations | {MARK: "Widget.test.example/v"}},
        "other-kind": {"annotations": annotations | {MARK: "Gadget.test.example/w"}},
        "controlled": {"ownerReferences": [hookop.build_owner_reference(keeper)]},
        "owned": {"ownerReferences": [hookop.build_owner_reference(keeper, controller=False)]},
        "unmarked": {"annotations": legacy},
    }
    others = {"unwanted": {}, "referenced": {"annotations": legacy, "ownerReferences": stale_reference(child)}}
    before = {
        name: restore(cluster, child | {"metadata": child["metadata"] | {"name": name}}, **metadata)
        for name, metadata in (refused | others).items()
    }
    restore(cluster, parent | {"spec": {"maps": dict.fromkeys([*refused, "referenced"], "new")}})
    error = wait_for_error(cluster, "ConfigMap unmarked").error
    assert f"annotate it with {MARK}=Widget.test.example/w" in error and "delete" not in error

    cluster.patch("configmaps", "unmarked", metadata={"annotations": {MARK: "Widget.test.example/w"}})
    cluster.patch("widgets", "w", spec={"maps": dict.fromkeys(refused.keys() - {"unmarked"})})
    uid = cluster.wait_converged("widgets", "w")["metadata"]["uid"]
    for name in ("unmarked", "referenced"):
        del before[name]
        assert (values(cluster)[name], owners(cluster, "configmaps", name)) == ("new", [uid])
    assert {name: cluster.get("configmaps", name) for name in before} == before


def test_a_child_from_before_the_mark_gets_it_with_its_next_update_and_is_not_recreated_for_it(
    cluster, run_operator, audit
):
    def start(handler_id):
        registry = hookop.OperatorRegistry()
        hookop.on.sync("widgets", children={"configmaps": "Recreate"}, id=handler_id, registry=registry)(from_spec)
        run_operator(registry).stop()

    cluster.create("widgets", "w", spec={"maps": {"a": "1"}})
    start("old")
    uid = cluster.patch("configmaps", "a", metadata={"annotations": {MARK: None}})["metadata"]["uid"]
    start("old")
    assert audit.writes("configmaps") == ["patch"]
    start("new")
    metadata = cluster.get("configmaps", "a")["metadata"]
    assert metadata["uid"] == uid and metadata["annotations"][MARK].startswith("Widget.test.example/w/")


def test_the_children_of_a_handler_that_is_renamed_while_its_filter_leaves_the_object_out_stay(cluster, run_operator):
    def start(handler_id):
        options = {"children": ["configmaps"], "registry": hookop.OperatorRegistry()}
        hookop.on.sync("widgets", id=handler_id, when=lambda spec: spec["on"], **options)(from_spec)
        hookop.on.sync("widgets", id="sibling", **options)(lambda: [config_map("sibling")])
        return run_operator(options["registry"])

    cluster.create("widgets", "w", spec={"on": True, "maps": {"a": "1", "b": "1"}})
    start("old").stop()
    cluster.patch("widgets", "w", spec={"on": False})
    start("new")
    cluster.wait_converged("widgets", "w")
    assert values(cluster) == {"a": "1", "b": "1", "sibling": None}
    cluster.patch("widgets", "w", spec={"on": True, "maps": {"b": None}})
    cluster.wait_converged("widgets", "w")
    assert values(cluster) == {"a": "1", "sibling": None}


@pytest.mark.parametrize("how", ["replace", "restore"])
def test_no_child_is_lost_while_create_handlers_have_yet_to_give_their_results_again(
    cluster, registry, run_operator, how
):
    trouble = []

    @hookop.on.create("gadgets", id="first")
    def first():
        return "done"

    @hookop.on.create("gadgets", id="allocate", when=lambda status: "first" in status)
    def allocate():
        if trouble:
            raise trouble[0]
        return "10"

    @hookop.on.sync("gadgets", children={"configmaps": "Recreate"})
    def publish(spec, status):
        made = [config_map(name, value=status["allocate"]) for name in spec["names"] if "allocate" in status]
        return [*made, *([config_map("always", value=status.get("allocate", "none"))] if how == "restore" else [])]

    operator = run_operator(registry, webhook=False)
    cluster.create("gadgets", "g", spec={"names": ["a", "b"]})
    cluster.wait_for("gadgets", "g", lambda body: body.status["allocate"])
    operator.stop()
    parent = cluster.wait_converged("gadgets", "g")
    trouble.append(hookop.TemporaryError("not yet", delay=600))
    if how == "replace":
        metadata = {"name": "g", "resourceVersion": parent["metadata"]["resourceVersion"]}
        before = cluster.list("configmaps")
        cluster.request("PUT", cluster.url("gadgets", "g"), parent | {"metadata": metadata, "status": None})
    else:
        parent, *children = lose(cluster, ("gadgets", "g"), *(("configmaps", name) for name in values(cluster)))
        before = [restore(cluster, child) for child in children]
        restore(cluster, parent)

    def contents(children):
        return {each["metadata"]["uid"]: each["data"] for each in children}

    run_operator(registry, webhook=False)
    wait_for_error(cluster, "not yet", "gadgets", "g")
    assert contents(cluster.list("configmaps")) == contents(before)
    trouble[0] = hookop.PermanentError("never")
    cluster.patch("gadgets", "g", spec={"try": 2})
    wait_for_error(cluster, "never", "gadgets", "g")
    trouble.clear()
    cluster.patch("gadgets", "g", spec={"try": 3})
    cluster.wait_converged("gadgets", "g")
    assert contents(cluster.list("configmaps")) == contents(before)
    cluster.patch("gadgets", "g", spec={"names": ["a"]})
    cluster.wait_converged("gadgets", "g")
    assert "b" not in values(cluster)


def test_a_create_handler_whose_filter_does_not_match_holds_no_pruning(cluster, registry, run_operator):
    hookop.on.create("widgets", id="never", when=lambda: False)(lambda: None)
    hookop.on.create("gadgets", id="never", when=lambda: False)(lambda: None)
    hookop.on.create("gadgets", id="always")(lambda: None)
    for kind in ("widgets", "gadgets"):
        hookop.on.sync(kind, children=["configmaps"])(from_spec)
    run_operator(registry)
    for kind in ("widgets", "gadgets"):
        cluster.create(kind, "p", spec={"maps": {kind: "1"}})
        cluster.wait_converged(kind, "p")
        cluster.patch(kind, "p", spec={"maps": None})
        cluster.wait_converged(kind, "p")
    assert values(cluster) == {}


def test_a_generator_runs_like_any_handler_and_has_its_patch_written(cluster, registry, run_operator):
    @hookop.on.sync("widgets", children=["configmaps"], id="plain")
    def plain(patch):
        hookop.label(child := config_map("plain"))  # which needs to know the running handler
        yield child
        patch.status["plain"] = threading.current_thread().name.startswith("hookop-handler")

    @hookop.on.sync("widgets", children=["configmaps"], id="waiting")
    async def waiting(patch):
        hookop.label(child := config_map("waiting"))
        yield child
        await asyncio.sleep(0)
        patch.status["waiting"] = True

    run_operator(registry)
    cluster.create("widgets", "w", metadata={"labels": {"a": "b"}})
    assert cluster.wait_converged("widgets", "w", timeout=20)["status"] == {"plain": True, "waiting": True}
    assert [each["metadata"]["labels"]["a"] for each in cluster.list("configmaps")] == ["b", "b"]


def test_a_childs_text_is_stored_as_it_is(cluster, registry, run_operator, audit):
    texts = ["a\x85b", "a \u2028 b", "a \u2029 b", "a\x7fb", "it\x92s", "\ufeffa", "\uffff", "\x00\x1b", "\U0001f600"]
    data = {f"key{number}": text for number, text in enumerate([*texts, "\\\x85", "a/b <&>", " a\r\n\tb "])}
    hookop.on.sync("widgets", children=["configmaps"])(lambda: [config_map("a", **data)])
    run_operator(registry)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    assert cluster.get("configmaps", "a")["data"] == data and audit.writes("configmaps") == ["patch"]


def test_no_child_is_deleted_for_a_parent_that_has_begun_to_go_meanwhile(cluster, registry, run_operator):
    @hookop.on.sync("widgets", children=["configmaps"])
    def maps(spec):
        if not spec.get("maps"):
            cluster.delete("widgets", "w")
        return from_spec(spec)

    operator = run_operator(registry)
    cluster.create("widgets", "w", metadata={"finalizers": ["test.example/hold"]}, spec={"maps": {"a": "1"}})
    cluster.wait_converged("widgets", "w")
    cluster.patch("widgets", "w", spec={"maps": None})
    cluster.wait_for("widgets", "w", lambda body: body["metadata"]["deletionTimestamp"])
    operator.stop()
    assert values(cluster) == {"a": "1"}
    cluster.patch("widgets", "w", metadata={"finalizers": None})
