"""Objects with kopf's state written by hand, for cases that are hard to get kopf into."""

import base64
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from kubernetes_asyncio.client import Configuration

import hookop
from hookop.compat import kopf
from hookop.compat.dialect import Kopf
from hookop.manager.manager import Manager
from hookop.testing import wait_until
from tests.support.accounts import rule, token_for
from tests.support.rest import metric

LAST_HANDLED = "kopf.zalando.org/last-handled-configuration"
FINALIZER = "kopf.zalando.org/KopfFinalizerMarker"


@pytest.fixture
def settings():
    return kopf.OperatorSettings()


@pytest.fixture
def start(run_operator, registry, settings):
    manager = partial(Manager, dialect=Kopf(registry, settings))
    return lambda **options: run_operator(registry, settings=settings, _manager=manager, **options)


@pytest.fixture
def noting(calls):
    def declare(resource, **filters):
        @kopf.on.create(resource, **filters)
        @kopf.on.update(resource, **filters)
        def handle(name, reason, old, new, **_):
            calls.add(reason, name=name, old=old, new=new)

    return declare


def handled(essence, **more):
    return {"annotations": {LAST_HANDLED: json.dumps(essence), **more}}


def annotations(cluster, resource, name):
    return cluster.get(resource, name)["metadata"].get("annotations", {})


def test_an_unchanged_object_runs_nothing_whatever_its_seq_and_the_next_edit_is_an_update(
    cluster, start, noting, calls
):
    noting("widgets")
    cluster.create("widgets", "w", metadata=handled({"spec": {"a": 1}}, **{"hookop.dev/seq": "7"}), spec={"a": 1})
    start()
    cluster.wait_converged("widgets", "w")
    assert calls == []
    cluster.patch("widgets", "w", spec={"a": 2})
    cluster.wait_converged("widgets", "w")
    assert [(call.handler, call.old, call.new) for call in calls] == [
        ("update", {"spec": {"a": 1}}, {"spec": {"a": 2}})
    ]
    assert json.loads(annotations(cluster, "widgets", "w")[LAST_HANDLED]) == {"spec": {"a": 2}}
    assert annotations(cluster, "widgets", "w")["hookop.dev/kopf-managed"] == "yes"


@pytest.mark.parametrize(
    ("was", "labels", "spec"),
    [
        ({"spec": {"a": 1}}, {"new": "label"}, {"a": 1}),
        ({"spec": {"a": 1}, "metadata": {"labels": {"gone": "label"}}}, None, {"a": 1}),
        ({"spec": {"a": {"b": [1]}}}, None, {"c": {"d": 2}}),
        ({}, None, {"a": 1}),
    ],
)
def test_old_is_exactly_what_kopf_last_handled(cluster, start, noting, calls, was, labels, spec):
    noting("widgets")
    cluster.create("widgets", "w", metadata=handled(was) | {"labels": labels}, spec=spec)
    start(webhook=False)
    cluster.wait_converged("widgets", "w")
    assert [(call.handler, call.old) for call in calls] == [("update", was)]


def test_a_field_that_kopf_ignored_is_no_change_at_the_takeover(cluster, start, settings, noting, calls):
    noting("widgets")
    settings.persistence.diffbase_storage = kopf.AnnotationsDiffBaseStorage(ignored_fields=["spec.noise"])
    cluster.create("widgets", "w", metadata=handled({"spec": {"a": 1}}), spec={"a": 1, "noise": 5})
    start(webhook=False)
    cluster.wait_converged("widgets", "w")
    assert calls == []


def test_a_copy_of_a_handled_object_is_created(cluster, start, noting, calls):
    noting("widgets")
    start()
    cluster.create("widgets", "w", spec={"a": 1})
    original = cluster.wait_converged("widgets", "w")["metadata"]["annotations"]
    assert LAST_HANDLED in original
    cluster.create("widgets", "copy", metadata={"annotations": original}, spec={"a": 1})
    assert calls.wait_for("create", 2).name == "copy"


def test_an_edit_during_kopfs_unfinished_creation_reaches_a_function_that_had_finished(cluster, start, calls):
    @kopf.on.create("widgets", id="both")
    @kopf.on.update("widgets", id="both")
    def both(name, reason, spec, **_):
        calls.add(reason, name=name, spec=spec)

    done = {"kopf.zalando.org/both": json.dumps({"purpose": "create", "retries": 1, "success": True})}
    for name in ("edited", "unedited"):
        cluster.create("widgets", name, metadata={"annotations": done}, spec={"a": 1})
    cluster.patch("widgets", "edited", spec={"a": 2})
    start(webhook=False)
    for name in ("edited", "unedited"):
        assert "kopf.zalando.org/both" not in cluster.wait_converged("widgets", name)["metadata"]["annotations"]
    assert [(call.handler, call.name, call.spec) for call in calls] == [("update", "edited", {"a": 2})]


def test_a_secrets_values_are_stored_nowhere_after_the_takeover(cluster, start, noting, calls):
    noting("secrets")
    before, after = (base64.b64encode(value).decode() for value in (b"first password", b"second password"))
    was = {"type": "Opaque", "data": {"key": before}}
    cluster.create("secrets", "s", metadata=handled(was), data={"key": after})
    start(webhook=False)
    stored = json.dumps(cluster.wait_converged("secrets", "s")["metadata"]["annotations"])
    assert before not in stored and after not in stored
    assert [(call.handler, call.old["data"]) for call in calls] == [("update", {"key": hookop.UNKNOWN})]


def test_an_object_too_large_for_kopfs_copy_is_handled_and_still_reads_as_created(cluster, start, noting, calls):
    noting("configmaps")
    start(webhook=False)
    cluster.create("configmaps", "big", data={"text": "x" * 300_000})
    assert json.loads(cluster.wait_converged("configmaps", "big")["metadata"]["annotations"][LAST_HANDLED]) == {}
    assert [call.handler for call in calls] == ["create"]


def test_an_object_that_no_filter_matches_gets_no_write(cluster, start, noting):
    noting("widgets", labels={"ours": "yes"})
    made = cluster.create("widgets", "w", metadata=handled({"spec": {"a": 1}}), spec={"a": 2})
    start(webhook=False)
    assert cluster.get("widgets", "w") == made


def test_unreadable_state_is_reported_and_kept_and_stops_no_other_object(cluster, start, noting, calls, caplog):
    noting("widgets")
    broken = cluster.create("widgets", "broken", metadata={"annotations": {LAST_HANDLED: "{"}}, spec={})
    cluster.create("widgets", "fine", spec={})
    start(webhook=False)
    assert [call.name for call in calls] == ["fine"]
    assert cluster.get("widgets", "broken") == broken
    assert caplog.text.count("kopf's state is unreadable") == 1
    cluster.patch("widgets", "broken", metadata={"annotations": {LAST_HANDLED: None}})
    assert calls.wait_for("create", 2).name == "broken"


def test_kopfs_finalizer_is_released_where_no_handler_needs_it(cluster, start, noting):
    noting("widgets")
    cluster.create("widgets", "w", metadata=handled({"spec": {}}) | {"finalizers": [FINALIZER, "a.b/c"]}, spec={})
    start(webhook=False)
    wait_until(lambda: cluster.get("widgets", "w")["metadata"]["finalizers"] == ["a.b/c"], "the finalizer to go")


def test_an_operator_that_drops_kopf_and_keeps_the_finalizers_name_carries_on(
    cluster, start, run_operator, registry, noting, calls
):
    noting("widgets")

    @kopf.on.delete("widgets")
    def remove(**_):
        calls.add("delete")

    cluster.create("widgets", "w", metadata=handled({"spec": {}}) | {"finalizers": [FINALIZER]}, spec={})
    start(webhook=False).stop()
    native = hookop.OperatorSettings()
    native.persistence.finalizer = FINALIZER
    run_operator(registry, settings=native, webhook=False)
    cluster.delete("widgets", "w")
    cluster.wait_gone("widgets", "w")
    assert [call.handler for call in calls] == ["delete"]


def test_plain_handlers_run_on_the_executor_in_the_settings(cluster, start, settings, calls):
    @kopf.on.create("widgets")
    def handle(**_):
        calls.add("create", thread=threading.current_thread().name)

    cluster.create("widgets", "w", spec={})
    with ThreadPoolExecutor(1, "theirs") as settings.execution.executor:
        start(webhook=False).stop()
    assert calls.wait_for("create").thread.startswith("theirs")


def test_without_permission_for_a_lease_it_runs_alone_unless_peering_was_asked_for(
    cluster, control_plane, tmp_path, start, settings, noting, caplog
):
    noting("widgets")
    token = token_for(cluster, "operator", [rule("widgets widgets/status", "*")])
    kubeconfig = str(control_plane.write_kubeconfig(tmp_path / "config", {"token": token}))
    with caplog.at_level(logging.WARNING):
        start(webhook=False, standalone=False, kubeconfig=kubeconfig).stop()
    assert "Running standalone" in caplog.text
    settings.peering.mandatory = True
    with pytest.raises(hookop.OperatorError, match=r"lacks permission.*leases"):
        start(webhook=False, standalone=False, kubeconfig=kubeconfig)


def test_handlers_find_the_official_client_configured_as_after_kopfs_login(control_plane, start, noting):
    noting("widgets")
    Configuration.set_default(None)
    start(webhook=False)
    assert Configuration.get_default_copy().host == control_plane.url


def test_metrics_carry_the_name_that_the_prefix_gives(start, settings, noting, connect):
    settings.persistence.progress_storage = kopf.AnnotationsProgressStorage(prefix="db.example.com")
    noting("widgets")
    http = connect(start())
    assert metric(http, "leader_election_master_status", name="hookop-db-example-com") == 1
    assert metric(http, "workqueue_depth", name="db-example-com") == 0
