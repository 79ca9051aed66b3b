"""What people do to objects, and what kinds of object there are."""

import base64
import json
import logging
import random

import pytest

import hookop
from hookop.core import storage
from hookop.testing import Cluster, ControlPlane, RunningOperator, wait_until
from tests.support.objects import FINALIZER, PROGRESS, SEQ, annotations, logged, pass_a_marker, wait_for_state


def record_changes(resource, calls, **options):
    for decorator in (hookop.on.create, hookop.on.update):

        @decorator(resource, id=decorator.__name__, **options)
        def handler(reason, name, old, new, diff):
            calls.add(reason, name=name, old=old, new=new, diff=diff)


@pytest.mark.parametrize("resource", ["widgets", "gadgets"])
def test_a_result_for_a_deleted_object_does_not_land_on_its_namesake(
    cluster, registry, run_operator, calls, gate, webhook, resource
):
    @hookop.on.create(resource, id="create")
    async def create(spec, patch):
        if spec["which"] == "old":
            await gate.hold()
        patch.metadata.labels["made-for"] = spec["which"]
        calls.add("create", which=spec["which"])
        return {spec["which"]: True}

    @hookop.on.update(resource, field="spec")
    def update():
        calls.add("update")

    run_operator(registry, webhook=webhook)
    cluster.create(resource, "w", spec={"which": "old"})
    gate.wait_reached()
    cluster.delete(resource, "w")
    cluster.create(resource, "w", spec={"which": "new"})
    pass_a_marker(cluster, resource, spec={"which": "marker"})
    gate.open()
    body = cluster.wait_converged(resource, "w")
    assert [call.which for call in calls.of("create")] == ["marker", "old", "new"]
    assert body["status"] == {"create": {"new": True}}
    assert body["metadata"]["labels"] == {"made-for": "new"}
    assert not calls.of("update")


def test_a_copy_of_a_handled_object_is_created(cluster, registry, run_operator, calls, webhook):
    record_changes("widgets", calls)
    run_operator(registry, webhook=webhook)
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.patch("widgets", "w", spec={"size": 2})
    original = cluster.wait_converged("widgets", "w")
    cluster.create("widgets", "copy", metadata={"annotations": annotations(original)}, spec=original["spec"])
    copy = cluster.wait_converged("widgets", "copy")
    assert [call.handler for call in calls if call.name == "copy"] == ["create"]
    assert annotations(copy).get(SEQ) == ("1" if webhook else None)


def replace(kubectl, spec):
    manifest = {"apiVersion": "test.example/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": spec}
    return kubectl("replace", "-f", "-", stdin=json.dumps(manifest))


def test_kubectl_replace_is_one_update_and_keeps_the_finalizer(cluster, registry, run_operator, calls, kubectl):
    record_changes("widgets", calls)
    hookop.on.delete("widgets")(lambda: None)
    run_operator(registry)
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.wait_converged("widgets", "w")
    warnings = replace(kubectl, {"size": 2}).stderr
    body = cluster.wait_converged("widgets", "w")
    assert [call.handler for call in calls] == ["create", "update"]
    assert calls[1].diff == (("change", ("spec", "size"), 1, 2),)
    assert body["metadata"]["finalizers"] == [FINALIZER]
    assert f"put back the annotation {PROGRESS}" in warnings and "put back the finalizer" in warnings


def test_the_stated_limit_unstamped_kubectl_replace_creates_again(cluster, registry, run_operator, calls, kubectl):
    record_changes("widgets", calls)
    hookop.on.delete("widgets")(lambda: None)
    run_operator(registry, webhook=False)
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.wait_converged("widgets", "w")
    pass_a_marker(cluster)
    replace(kubectl, {"size": 2})
    body = cluster.wait_converged("widgets", "w")
    assert [(call.handler, call.new["spec"]) for call in calls if call.name == "w"] == [
        ("create", {"size": 1}),
        ("create", {"size": 2}),
    ]
    assert body["metadata"]["finalizers"] == [FINALIZER]


def test_a_300_kb_config_map_is_created_once_and_updated_three_times(cluster, registry, run_operator, calls, webhook):
    record_changes("configmaps", calls)
    run_operator(registry, webhook=webhook)
    noise = random.Random(1)
    cluster.create("configmaps", "big", data={"blob": noise.randbytes(150_000).hex(), "note": "0"})
    cluster.wait_converged("configmaps", "big")
    for edit in ({"note": "1"}, {"blob": noise.randbytes(150_000).hex()}, {"note": "3"}):
        cluster.patch("configmaps", "big", data=edit)
        body = cluster.wait_converged("configmaps", "big")
    assert [call.handler for call in calls] == ["create", "update", "update", "update"]
    assert calls[1].diff == (("change", ("data", "note"), "0", "1"),)
    assert [(item.field, item.old) for item in calls[2].diff] == [(("data", "blob"), hookop.UNKNOWN)]
    assert len(annotations(body)[PROGRESS]) < 64 * 1024


def test_a_secrets_values_are_neither_stored_nor_logged(cluster, registry, run_operator, calls, caplog, webhook):
    caplog.set_level(logging.DEBUG)
    values = ["hunter-one", "hunter-two", "left-alone"]
    encoded = [base64.b64encode(value.encode()).decode() for value in values]
    record_changes("secrets", calls)

    @hookop.on.update("secrets", field="data.password", id="careless")
    def careless(new, logger):
        logger.info("The password is %s", new)
        raise ValueError(f"weak: {base64.b64decode(new).decode()}")

    run_operator(registry, webhook=webhook)
    cluster.create("secrets", "s", data={"password": encoded[0], "user": encoded[2]})
    cluster.wait_converged("secrets", "s")
    cluster.patch("secrets", "s", data={"password": encoded[1]})
    failing = wait_for_state(cluster, "careless/data.password", "retrying", "secrets", "s")
    stored = annotations(cluster.get("secrets", "s"))
    everything = f"{stored} {storage.load(stored[PROGRESS])} {caplog.text}"
    assert [secret for secret in values + encoded if secret in everything] == []
    assert failing.attempts.error == "ValueError: weak: [redacted]"
    assert calls.of("update")[0].old["data"] == {"password": hookop.UNKNOWN, "user": encoded[2]}


def test_a_value_that_a_handler_fails_to_put_in_a_secret_is_not_quoted(cluster, registry, run_operator, caplog):
    hookop.on.create("secrets", id="generate")(lambda patch: patch.update(data={"password": "not-base64!"}))
    run_operator(registry)
    cluster.create("secrets", "s")
    error = wait_for_state(cluster, "generate", "retrying", "secrets", "s").attempts.error
    assert "illegal base64 data" in error
    assert "not-base64" not in error + caplog.text and "apiVersion" not in error


def test_redacted_paths_are_stored_only_as_digests(cluster, registry, run_operator, calls):
    @hookop.on.startup()
    def configure(settings):
        settings.persistence.redact = ["spec.users.*.token"]

    record_changes("widgets", calls)
    run_operator(registry)
    cluster.create("widgets", "w", spec={"users": {"ann": {"token": "first-token", "role": "reader"}}})
    stored = annotations(cluster.wait_converged("widgets", "w"))[PROGRESS]
    assert "first-token" not in stored and "reader" in stored


def test_kubectl_scale_is_handled_though_no_webhook_sees_it(cluster, registry, run_operator, calls, kubectl, webhook):
    record_changes("widgets", calls)
    run_operator(registry, webhook=webhook)
    cluster.create("widgets", "w", spec={"replicas": 1})
    before = cluster.wait_converged("widgets", "w")
    kubectl("scale", "widgets/w", "--replicas=3")
    after = cluster.wait_converged("widgets", "w")
    assert [call.diff for call in calls.of("update")] == [(("change", ("spec", "replicas"), 1, 3),)]
    assert annotations(after).get(SEQ) == annotations(before).get(SEQ)


@pytest.mark.parametrize("resource", ["widgets", "gadgets", "planets"], ids=["subresource", "plain", "cluster-scoped"])
def test_results_are_merged_into_status_and_cause_no_update(cluster, registry, run_operator, calls, webhook, resource):
    @hookop.on.create(resource, id="sized")
    @hookop.on.update(resource, id="sized")
    def sized(spec, reason):
        calls.add(reason)
        return {"size": spec["size"], reason: True}

    run_operator(registry, webhook=webhook)
    cluster.create(resource, "w", spec={"size": 1})
    cluster.wait_converged(resource, "w")
    cluster.patch(resource, "w", subresource=None if resource == "gadgets" else "status", status={"theirs": "<kept>"})
    cluster.patch(resource, "w", spec={"size": 2})
    body = cluster.wait_converged(resource, "w")
    cluster.delete(resource, "w")
    assert body["status"] == {"theirs": "<kept>", "sized": {"size": 2, "create": True, "update": True}}
    assert [call.handler for call in calls] == ["create", "update"]


def test_two_operators_share_an_object_without_waking_each_other(cluster, run_operator, calls):
    for name in ("default", "acme"):
        registry = hookop.OperatorRegistry()

        @hookop.on.create("widgets", registry=registry, param=name)
        @hookop.on.update("widgets", registry=registry, param=name)
        def handler(param, seq, annotations):
            calls.add(param, seq=seq, annotations=annotations)

        hookop.on.delete("widgets", registry=registry)(lambda: None)
        run_operator(registry, name=name)

    cluster.create("widgets", "w", spec={"size": 1})
    for size in (2, 3):
        for name in ("default", "acme"):
            body = cluster.wait_converged("widgets", "w", operator=name)
        cluster.patch("widgets", "w", spec={"size": size})
    for name in ("default", "acme"):
        cluster.wait_converged("widgets", "w", operator=name)
        assert [(call.seq, call.annotations) for call in calls.of(name)] == [(1, {}), (2, {}), (3, {})]
    assert sorted(body["metadata"]["finalizers"]) == ["acme.hookop.dev/finalizer", FINALIZER]
    cluster.delete("widgets", "w")
    cluster.wait_gone("widgets", "w")


def test_two_operators_of_one_name_are_told_so(cluster, run_operator, caplog):
    for handler_id in ("ours", "theirs"):
        hookop.on.update("widgets", id=handler_id, registry=(registry := hookop.OperatorRegistry()))(lambda: None)
        run_operator(registry, webhook=False)
    cluster.create("widgets", "w")
    assert "--name" in logged(caplog, "Another operator of the same name")


def test_an_operator_that_only_watches_a_kind_leaves_its_objects_alone(cluster, run_operator, registry):
    hookop.on.delete("widgets")(lambda: None)
    owner = run_operator(registry)
    cluster.create("widgets", "w")
    before = cluster.wait_converged("widgets", "w")
    owner.stop()
    hookop.on.event("widgets", registry=(watcher := hookop.OperatorRegistry()))(lambda: None)
    run_operator(watcher, webhook=False)
    assert cluster.get("widgets", "w") == before


def test_a_deployments_annotations_do_not_disturb_its_replica_sets(registry, calls):
    record_changes("deployments", calls)
    record_changes("replicasets", calls, field="spec")
    labels = {"app": "web"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web"}]}}
    with (
        ControlPlane(controllers=["deployment"]) as plane,
        Cluster(plane.kubeconfig) as cluster,
        RunningOperator(cluster, registry),
    ):
        cluster.create("deployments", "web", spec={"selector": {"matchLabels": labels}, "template": template})
        name = wait_until(lambda: cluster.list("replicasets"))[0]["metadata"]["name"]
        cluster.wait_converged("replicasets", name)
        cluster.patch("deployments", "web", metadata={"labels": {"edited": "yes"}})

        def copied():
            progress = annotations(cluster.wait_converged("deployments", "web"))[PROGRESS]
            return annotations(cluster.get("replicasets", name)).get(PROGRESS) == progress

        wait_until(copied, "Kubernetes to copy the annotations")
        cluster.wait_converged("replicasets", name)
    assert [call.handler for call in calls if call.name == name] == ["create"]


def test_a_namespace_with_handled_objects_can_be_deleted(cluster, registry, run_operator, calls):
    hookop.on.delete("widgets")(lambda name: calls.add("delete", name=name))
    run_operator(registry)
    for name in "abc":
        cluster.create("widgets", name)
        cluster.wait_converged("widgets", name)
    cluster.delete("namespaces", cluster.namespace)
    cluster.wait_gone("namespaces", cluster.namespace, timeout=120)
    assert sorted(call.name for call in calls) == ["a", "b", "c"]
