"""A sync handler returns what should exist, and the loop makes it so."""

import base64
import itertools

import httpx
import pytest

import hookop
from hookop.controller.controller import Controller
from hookop.core.annotations import Identity
from hookop.core.verdict import status_of
from hookop.testing import wait_until
from tests.support.accounts import rule, token_for
from tests.support.children import config_map, from_spec, uid_of, values, wait_for_error


def declare(children=("configmaps",), **options):
    hookop.on.sync("widgets", children=children, id="maps", **options)(from_spec)


def converge(cluster, **spec):
    if cluster.get("widgets", "w"):
        cluster.patch("widgets", "w", spec=spec)
    else:
        cluster.create("widgets", "w", spec=spec)
    return cluster.wait_converged("widgets", "w")


@pytest.mark.parametrize("webhook", [True, False])
def test_children_are_made_updated_and_pruned_by_the_time_the_parent_converges(
    cluster, registry, run_operator, audit, webhook
):
    declare()
    run_operator(registry, webhook=webhook)
    parent = converge(cluster, maps={"a": "1", "b": "1"})
    assert values(cluster) == {"a": "1", "b": "1"}
    (owner,) = cluster.get("configmaps", "a")["metadata"]["ownerReferences"]
    assert (owner["uid"], owner["controller"], owner["blockOwnerDeletion"]) == (parent["metadata"]["uid"], True, True)

    converge(cluster, maps={"a": "2", "b": None, "c": "1"})
    assert values(cluster) == {"a": "2", "c": "1"}
    writes = {name: audit.writes("configmaps", name) for name in "abc"}
    assert writes == {"a": ["patch", "patch"], "b": ["patch", "delete"], "c": ["patch"]}


def test_drift_and_deletion_are_repaired_and_others_fields_are_left(cluster, registry, run_operator):
    declare()
    run_operator(registry)
    converge(cluster, maps={"a": "1"})
    damages = [
        {"data": {"value": "drifted", "theirs": "kept"}},
        {"data": {"value": None}},
        {"metadata": {"labels": {"hookop.dev/child": None}}, "data": {"value": "unseen"}},
    ]
    for damage in damages:
        cluster.patch("configmaps", "a", **damage)
        wait_until(lambda: cluster.get("configmaps", "a")["data"] == {"value": "1", "theirs": "kept"}, str(damage))
    cluster.delete("configmaps", "a")
    wait_until(lambda: values(cluster) == {"a": "1"}, "the child to be made again")


def test_a_child_that_matches_costs_no_write_though_the_server_respells_it(
    cluster, registry, run_operator, audit, calls
):
    @hookop.on.sync("widgets", children=["deployments.apps", "secrets"])
    def workload(name, children):
        calls.add("workload", seen=sum(map(len, children.values())))
        limits = {"cpu": "1000m", "memory": 1024}
        container = {"name": "c", "image": "i", "ports": [{"containerPort": 80}], "resources": {"limits": limits}}
        pod = {"hostNetwork": False, "nodeSelector": {"a": "b"}, "volumes": [], "containers": [container]}
        template = {"metadata": {"labels": {"a": "b"}, "creationTimestamp": None}, "spec": pod}
        spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
        return [
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec},
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"key": "text"}},
        ]

    first = run_operator(registry)
    converge(cluster, size=1)
    cluster.patch("deployments", "w", spec={"replicas": 5})  # not the handler's field
    converge(cluster, size=2)
    first.stop()
    calls.clear()
    run_operator(registry)
    assert calls[0].seen == 2
    assert audit.writes("deployments") == audit.writes("secrets") == ["patch"]
    assert cluster.get("deployments", "w")["spec"]["replicas"] == 5

    cluster.patch("secrets", "w", stringData={"key": "drifted"})
    wait_until(lambda: base64.b64decode(cluster.get("secrets", "w")["data"]["key"]) == b"text", "the Secret's repair")
    cluster.patch("deployments", "w", spec={"template": {"spec": {"nodeSelector": {"extra": "key"}}}})
    pod = lambda: cluster.get("deployments", "w")["spec"]["template"]["spec"]  # noqa: E731
    wait_until(lambda: pod()["nodeSelector"] == {"a": "b"}, "the repair of a map that is owned whole")


def test_only_children_are_cached(cluster, registry, run_operator):
    declare()
    cluster.create("configmaps", "stranger")
    operator = run_operator(registry)
    converge(cluster, maps={"a": "1"})
    (watch,) = [w for w in operator._manager.replica.context.informers.reflectors if w.resource.plural == "configmaps"]
    assert [key.name for key, _ in watch.handler.store.entries()] == ["a"]


def test_recreate_replaces_a_child_only_for_a_real_and_valid_change(cluster, registry, run_operator):
    @hookop.on.sync("widgets", children={"configmaps": "Recreate"})
    def frozen(spec):
        return [config_map("a", **{spec["key"]: spec["value"]}) | {"immutable": True} | spec.get("extra", {})]

    run_operator(registry)
    converge(cluster, key="value", value="1")
    first = uid_of(cluster, "configmaps", "a")
    converge(cluster, value="2")
    second = uid_of(cluster, "configmaps", "a")
    assert values(cluster) == {"a": "2"} and second != first

    converge(cluster, extra={"metadata": {"name": "a", "finalizers": []}})
    assert uid_of(cluster, "configmaps", "a") == second
    cluster.patch("widgets", "w", spec={"key": "not a key"})
    wait_for_error(cluster, "ConfigMap a cannot be applied: 422")
    assert uid_of(cluster, "configmaps", "a") == second


def test_a_child_that_is_slow_to_go_is_awaited(cluster, registry, run_operator):
    declare({"configmaps": "Recreate"})
    run_operator(registry)
    converge(cluster, maps={"a": "1"})
    cluster.patch("configmaps", "a", metadata={"finalizers": ["test.example/hold"]})
    cluster.patch("widgets", "w", spec={"maps": {"a": "2"}})
    assert wait_for_error(cluster, "ConfigMap a is being deleted").state == "behind"
    cluster.patch("configmaps", "a", metadata={"finalizers": None})
    cluster.wait_converged("widgets", "w")
    assert values(cluster) == {"a": "2"}


def test_on_delete_updates_a_child_only_once_it_is_deleted(cluster, registry, run_operator):
    declare({"configmaps": "OnDelete"})
    run_operator(registry)
    converge(cluster, maps={"a": "1"})
    converge(cluster, maps={"a": "2"})
    cluster.patch("configmaps", "a", metadata={"labels": None})
    wait_until(lambda: cluster.get("configmaps", "a")["metadata"].get("labels"), "its label to be put back")
    assert values(cluster) == {"a": "1"}
    cluster.delete("configmaps", "a")
    wait_until(lambda: values(cluster) == {"a": "2"}, "the child to be made again")


def test_a_handler_that_raises_or_returns_none_prunes_nothing_of_its_own(cluster, registry, run_operator):
    @hookop.on.sync("widgets", children=["configmaps"], id="moody")
    def moody(spec):
        if spec["mood"] == "raise":
            raise RuntimeError("out of luck")
        return {"fine": [config_map("mine", value="1")], "none": None, "empty": []}[spec["mood"]]

    declare()
    run_operator(registry)
    converge(cluster, mood="fine", maps={"a": "1", "b": "1"})
    cluster.patch("widgets", "w", spec={"mood": "raise", "maps": {"a": None}})
    assert wait_for_error(cluster, "moody: RuntimeError: out of luck").state == "retrying"
    assert values(cluster) == {"mine": "1", "b": "1"}
    converge(cluster, mood="none")
    assert values(cluster) == {"mine": "1", "b": "1"}
    converge(cluster, mood="empty")
    assert values(cluster) == {"b": "1"}


def test_a_failing_handler_is_retried_with_a_count(cluster, registry, run_operator, calls):
    @hookop.on.sync("widgets", children=["configmaps"], backoff=0.1)
    def flaky(retry):
        calls.add("flaky", retry=retry)
        if len({call.retry for call in calls}) < 3:
            raise RuntimeError("not yet")
        return [config_map("a", value="1")]

    run_operator(registry)
    converge(cluster)
    assert values(cluster) == {"a": "1"}
    assert {call.retry for call in calls} == {0, 1, 2}


def test_anothers_object_is_never_taken_or_deleted(cluster, registry, run_operator):
    declare()
    cluster.create("configmaps", "plain", data={"value": "theirs"})
    run_operator(registry)
    cluster.create("widgets", "rival", spec={"maps": {"owned": "theirs"}})
    cluster.wait_converged("widgets", "rival")
    theirs = cluster.list("configmaps")

    cluster.create("widgets", "w", spec={"maps": {"plain": "1", "owned": "1", "z": "1"}})
    error = wait_for_error(cluster, "ConfigMap plain cannot be applied: an object of that name exists").error
    assert "ConfigMap owned cannot be applied: an object of that name belongs to Widget rival" in error
    assert values(cluster)["z"] == "1"
    converge(cluster, maps=None)
    assert cluster.list("configmaps") == theirs

    cluster.patch("widgets", "w", spec={"maps": {"plain": "1"}})
    wait_for_error(cluster, "ConfigMap plain")
    cluster.delete("configmaps", "plain")
    cluster.wait_converged("widgets", "w")
    assert values(cluster)["plain"] == "1"


def test_a_child_that_cannot_be_applied_shows_over_rest_and_holds_pruning(
    cluster, registry, run_operator, control_plane
):

    declare()
    hookop.on.update("widgets", id="other")(lambda: None)
    operator = run_operator(registry)
    converge(cluster, maps={"old": "1"})
    cluster.patch("widgets", "w", spec={"maps": {"old": None, "Not_A_Name": "1"}})
    wait_for_error(cluster, "Not_A_Name")
    shown = httpx.get(
        f"{operator.url}/v1/objects/widgets.test.example/{cluster.namespace}/w",
        headers={"Authorization": f"Bearer {control_plane.token}"},
        verify=operator.ssl_context(),
    ).json()
    assert (shown["converged"], shown["state"]) == (False, "retrying")
    assert "ConfigMap Not_A_Name cannot be applied: 422" in shown["error"]
    assert values(cluster) == {"old": "1"}


def test_what_cannot_be_a_child_is_an_error_that_names_it(cluster, registry, run_operator):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
    mistakes = {
        "Secret s of v1 is not among its children=": [secret],
        "ConfigMap default/far is in another namespace": [config_map("far", "default")],
        "ConfigMap a is returned twice": [config_map("a"), config_map("a")],
        "needs an apiVersion, a kind and a metadata.name": [config_map("")],
        "must be a mapping with metadata": ["a"],
        "must return a list of manifests or None, not dict": config_map("a"),
        "is not JSON": [config_map("a", value=object())],
    }
    hookop.on.sync("widgets", children=["configmaps"], id="sync")(
        lambda spec: mistakes.get(spec["case"], [config_map("kept", value="1")])
    )
    run_operator(registry)
    converge(cluster, case="none")
    for case in mistakes:
        cluster.patch("widgets", "w", spec={"case": case})
        assert wait_for_error(cluster, case).state == "failed"
        assert values(cluster) == {"kept": "1"}


def test_a_cluster_scoped_parent_has_children_in_the_watched_namespaces(cluster, registry, run_operator):
    @hookop.on.sync("planets", children=["configmaps"], labels={"test": cluster.namespace})
    def spread(spec, children, patch):
        patch.status["children"] = list(children["configmaps"])
        return [config_map("a", spec.get("where"), value="1")]

    run_operator(registry)
    name = cluster.namespace
    cluster.create("planets", name, metadata={"labels": {"test": name}}, spec={})
    wait_for_error(cluster, "ConfigMap a needs a metadata.namespace", "planets", name)
    cluster.patch("planets", name, spec={"where": "default"})
    wait_for_error(cluster, "default/a is in a namespace that the operator does not watch", "planets", name)
    cluster.patch("planets", name, spec={"where": cluster.namespace})
    wait_until(lambda: cluster.get("planets", name)["status"] == {"children": [f"{name}/a"]}, "the child in status")
    cluster.delete("planets", name)


def test_an_object_that_leaves_the_filter_keeps_its_children_and_one_outside_gets_no_write(
    cluster, registry, run_operator, audit
):
    declare(when=lambda spec: spec["on"])
    cluster.create("widgets", "outside", spec={"on": False})
    run_operator(registry)
    converge(cluster, on=True, maps={"a": "1"})
    cluster.patch("widgets", "w", spec={"on": False})
    wait_until(lambda: status_of(cluster.get("widgets", "w"), Identity()).state == "unhandled", "it to be let go")
    assert values(cluster) == {"a": "1"}
    assert audit.writes("widgets", "outside") == []


def test_a_renamed_handler_takes_over_and_a_removed_one_leaves_no_mark(cluster, registry, run_operator):
    def restart_with(declare_in):
        declare_in(other := hookop.OperatorRegistry())
        return run_operator(other)

    kinds = {"configmaps": "Recreate"}
    first = restart_with(lambda r: hookop.on.sync("widgets", children=kinds, id="old", registry=r)(from_spec))
    converge(cluster, maps={"a": "1", "b": "1"})
    first.stop()
    uid = uid_of(cluster, "configmaps", "a")
    cluster.patch("widgets", "w", spec={"maps": {"b": None}})
    restart_with(lambda r: hookop.on.sync("widgets", children=kinds, id="new", registry=r)(from_spec)).stop()
    assert values(cluster) == {"a": "1"} and uid_of(cluster, "configmaps", "a") == uid

    restart_with(lambda r: hookop.on.update("widgets", id="plain", registry=r)(lambda: None))
    assert "hookop.dev/sync" not in converge(cluster, size=2)["metadata"]["annotations"]
    assert values(cluster) == {"a": "1"}


def test_children_are_made_from_a_create_handlers_result_before_it_converges(cluster, registry, run_operator):
    hookop.on.create("widgets", id="allocate")(lambda: {"address": "10"})

    @hookop.on.sync("widgets", children=["configmaps"])
    def publish(status):
        return [config_map("a", value=status["allocate"]["address"])] if "allocate" in status else None

    run_operator(registry)
    converge(cluster)
    assert values(cluster) == {"a": "10"}


def test_a_terminating_parent_is_not_synced(cluster, registry, run_operator, gate):
    declare()
    hookop.on.delete("widgets", id="hold")(gate.hold)
    operator = run_operator(registry)
    converge(cluster, maps={"a": "1", "b": "1"})
    cluster.delete("widgets", "w")
    gate.wait_reached()
    cluster.delete("configmaps", "a")
    wait_until(
        lambda: "hold" in cluster.get("widgets", "w")["metadata"]["annotations"]["hookop.dev/progress"], "a reply"
    )
    assert values(cluster) == {"b": "1"}
    gate.open()
    cluster.wait_gone("widgets", "w")
    operator.stop()
    assert "a" not in values(cluster)


def test_a_slow_handler_is_never_called_twice_at_once_and_holds_convergence(
    cluster, registry, run_operator, gate, calls
):
    hookop.on.create("widgets", id="quick")(lambda: None)

    @hookop.on.sync("widgets", children=["configmaps"], id="slow")
    async def slow():
        calls.add("slow")
        await gate.hold()
        return [config_map("a", value="1")]

    run_operator(registry)
    cluster.create("widgets", "w")

    def states():
        return {handler.id: handler.state for handler in status_of(cluster.get("widgets", "w"), Identity()).handlers}

    wait_until(lambda: states() == {"quick": "succeeded", "slow": "pending"}, "the quick handler to be stored")
    assert len(calls) == 1
    gate.open()
    cluster.wait_converged("widgets", "w")
    assert values(cluster) == {"a": "1"}


@pytest.mark.parametrize("where", ["child", "status", "annotation"])
def test_a_handler_that_never_settles_is_slowed_down_and_says_so(cluster, registry, run_operator, where):
    numbers = itertools.count()

    @hookop.on.sync("widgets", children=["configmaps"])
    def restless(spec, patch):
        value = "calm" if spec["calm"] else str(next(numbers))
        patch.status["value"] = value if where == "status" else "same"
        patch.metadata.annotations["example.com/at"] = value if where == "annotation" else "same"
        return [config_map("a", value=value if where == "child" else "same")]

    run_operator(registry)
    cluster.create("widgets", "w", spec={"calm": False})
    wait_for_error(cluster, "never settle")
    converge(cluster, calm=True)


def test_a_status_field_that_the_schema_drops_causes_no_loop(cluster, registry, run_operator, calls):
    @hookop.on.sync("apps.example.com")
    def report(patch):
        calls.add("report")
        patch.status["unknown"] = 1
        return []

    operator = run_operator(registry)
    cluster.create("apps.example.com", "a", spec={"image": "i", "defaults": "d"})
    cluster.wait_converged("apps.example.com", "a")
    controller = operator._manager.replica.find(Controller)
    wait_until(lambda: not controller.working and not controller.queue, "the loop to rest")
    assert len(calls) < 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"children": "configmaps"}, "children= takes a list of kinds"),
        ({"children": {"configmaps": "Inplace"}}, "Did you mean 'InPlace'"),
        ({"children": ["namespaces"]}, "cannot own namespaces"),
        ({"related": lambda: None}, "related= maps kinds to functions"),
        ({"related": {"secrets": lambda spek: None}}, "Did you mean 'spec'"),
    ],
)
def test_a_declaration_that_cannot_work_stops_the_start(cluster, registry, run_operator, options, message):
    def start():
        declare(**options)
        run_operator(registry)

    with pytest.raises(hookop.errors.DeclarationError, match=message):
        start()


def test_an_owned_object_that_no_sync_handler_made_is_not_pruned(cluster, registry, run_operator):
    declare()
    run_operator(registry)
    converge(cluster, maps={"a": "1"})
    copied = {key: cluster.get("configmaps", "a")["metadata"][key] for key in ("labels", "ownerReferences")}
    cluster.create("configmaps", "adopted", metadata=copied, data={"value": "1"})
    cluster.patch("configmaps", "a", data={"value": "drifted"})
    wait_until(lambda: values(cluster)["a"] == "1", "the watch to have brought both")
    converge(cluster, maps=None)
    assert values(cluster) == {"adopted": "1"}


def test_the_condition_follows_the_children(cluster, registry, run_operator):
    def condition():
        return next(iter(cluster.get("widgets", "w").get("status", {}).get("conditions", ())), {})

    declare()
    settings = hookop.OperatorSettings()
    settings.persistence.condition = True
    run_operator(registry, settings=settings)
    converge(cluster, maps={"a": "1"})
    wait_until(lambda: condition().get("status") == "True", "the condition to be true")
    cluster.patch("widgets", "w", spec={"maps": {"Not_A_Name": "1"}})
    wait_until(lambda: "Not_A_Name" in condition()["message"], "the condition to name the child")
    assert condition()["status"] == "False"


def test_missing_permissions_on_children_are_named_at_the_start(
    cluster, registry, run_operator, control_plane, tmp_path
):
    declare(related={"secrets": lambda: None})
    rules = [rule("widgets", "get list watch patch"), rule("configmaps", "get list watch patch", group="")]
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "config", {"token": token_for(cluster, "op", rules)})
    with pytest.raises(hookop.errors.OperatorError, match=r"create, delete configmaps in .*; list, watch secrets in"):
        run_operator(registry, webhook=False, kubeconfig=str(kubeconfig))


def test_a_sync_handler_gives_up_after_its_retries_and_knows_when_it_began(cluster, registry, run_operator, calls):
    @hookop.on.sync("widgets", children=["configmaps"], id="maps", retries=3, backoff=0, when=lambda retry: not retry)
    def maps(spec, retry, started):
        calls.add("maps", retry=retry, started=started)
        return from_spec(spec["wanted"])

    run_operator(registry)
    cluster.create("widgets", "w")
    assert wait_for_error(cluster, "gave up after 3 attempts: KeyError: 'wanted'").state == "failed"
    assert {call.retry for call in calls} >= {0, 1, 2} and len({call.started for call in calls}) == 1
    cluster.patch("widgets", "w", spec={"wanted": {"maps": {"a": "1"}}})
    cluster.wait_converged("widgets", "w")
    assert values(cluster) == {"a": "1"}


def test_a_sync_handler_whose_errors_are_ignored_keeps_its_children(cluster, registry, run_operator, caplog):
    hookop.on.sync("widgets", children=["configmaps"], errors=hookop.ErrorsMode.IGNORED)(from_spec)
    run_operator(registry)
    converge(cluster, maps={"a": "1"})
    converge(cluster, maps="no mapping")
    assert values(cluster) == {"a": "1"} and "Failed, which is ignored: AttributeError" in caplog.text


def test_a_sync_handler_that_is_a_generator_has_its_patch_written(cluster, registry, run_operator):
    @hookop.on.sync("widgets", children=["configmaps"])
    def maps(patch):
        yield config_map("a")
        patch.status["made"] = 1

    run_operator(registry)
    cluster.create("widgets", "w")
    assert cluster.wait_converged("widgets", "w")["status"] == {"made": 1}


def test_a_sync_handlers_field_filter_does_not_see_the_operators_own_annotations(cluster, registry, run_operator):
    hookop.on.sync("widgets", children=["configmaps"], field="metadata.annotations")(lambda name: [config_map(name)])
    cluster.create("widgets", "bare", metadata={"annotations": {"hookop.dev/seq": "1"}})
    cluster.create("widgets", "annotated", metadata={"annotations": {"a": "b"}})
    run_operator(registry)
    assert list(values(cluster)) == ["annotated"]


@pytest.mark.parametrize("reads", [False, True])
def test_a_touch_that_leaves_a_child_as_applied_asks_only_a_handler_that_reads_children(
    cluster, registry, run_operator, calls, reads
):
    def maps(name):
        calls.add(name)
        return [config_map(name, value="1")]

    hookop.on.sync("widgets", children=["configmaps"])((lambda name, children: maps(name)) if reads else maps)
    operator = run_operator(registry)
    for name in ("touched", "drifted"):
        cluster.create("widgets", name)
        cluster.wait_converged("widgets", name)
    controller = operator._manager.replica.find(Controller)
    wait_until(lambda: not controller.working and not controller.queue, "the loop to rest")
    calls.clear()
    cluster.patch("configmaps", "touched", data={"theirs": "x"}, metadata={"annotations": {"seen": "yes"}})
    cluster.patch("configmaps", "drifted", data={"value": "2"})
    wait_until(lambda: values(cluster) == {"touched": "1", "drifted": "1"}, "the repair")
    assert bool(calls.of("touched")) is reads
