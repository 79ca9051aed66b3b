"""Related objects are read, never owned, and a change to one reconciles the parents that refer to it."""

import base64
import logging

import pytest

import hookop
from hookop.controller.controller import Controller
from hookop.protocol import RelatedRule
from hookop.testing import wait_until
from tests.support.children import config_map, uid_of, values, wait_for_error
from tests.support.secrets import secret


def test_a_change_reaches_the_parents_that_refer_to_it_and_no_others(cluster, registry, run_operator, calls):
    @hookop.on.sync("widgets", children=["configmaps"], related={"secrets": lambda spec: spec.get("secret")})
    def copy(name, related):
        calls.add(name)
        texts = [base64.b64decode(each["data"]["k"]).decode() for each in related["secrets"].values()]
        return [config_map(name, value=",".join(texts))]

    secret(cluster, "one", "1")
    for name, spec in {"a": {"secret": "one"}, "b": {"secret": "two"}, "c": {}}.items():
        cluster.create("widgets", name, spec=spec)
    operator = run_operator(registry)
    assert values(cluster) == {"a": "1", "b": "", "c": ""}
    controller = operator._manager.replica.find(Controller)
    wait_until(lambda: not controller.working and not controller.queue, "the loop to rest")
    calls.clear()

    def expect(**wanted):
        wait_until(lambda: wanted.items() <= values(cluster).items(), lambda: f"{wanted}, having {values(cluster)}")

    secret(cluster, "two", "2")
    expect(b="2")
    secret(cluster, "one", "changed")
    expect(a="changed")
    cluster.patch("widgets", "a", spec={"secret": "two"})
    expect(a="2")
    cluster.delete("secrets", "two")
    expect(a="", b="")
    assert not calls.of("c")
    assert "ownerReferences" not in cluster.get("secrets", "one")["metadata"]


def test_a_selector_follows_objects_into_and_out_of_its_set(cluster, registry, run_operator):
    def chosen(namespace):
        unless = {"key": "skip", "operator": "DoesNotExist"}
        return {"labelSelector": {"matchLabels": {"team": namespace}, "matchExpressions": [unless]}}

    @hookop.on.sync("widgets", related={"namespaces": chosen})
    def count(related, patch):
        patch.status["namespaces"] = sorted(related["namespaces"])

    run_operator(registry)
    cluster.create("widgets", "w")
    here = cluster.namespace
    for labels, wanted in (({"other": "x"}, []), ({"team": here}, [here]), ({"skip": "yes"}, [])):
        cluster.patch("namespaces", here, metadata={"labels": labels})
        wait_until(lambda w=wanted: cluster.get("widgets", "w").get("status") == {"namespaces": w}, f"{wanted}")


def test_a_bad_reference_fails_its_handler_and_no_other(cluster, registry, run_operator, calls):
    hookop.on.create("widgets", id="create")(lambda: calls.add("create"))
    hookop.on.sync("widgets", id="read", related={"secrets": lambda spec: spec["pick"]})(list)
    run_operator(registry)
    cluster.create("widgets", "w", spec={})
    wait_for_error(cluster, "read: KeyError: 'pick'")
    calls.wait_for("create")
    mistakes = {
        "name Extra inputs are not permitted": [{"name": "s"}],
        "does not watch the namespace default": [{"names": ["s"], "namespace": "default"}],
        "give names or labelSelector, not both": [{"names": ["s"], "labelSelector": {}}],
        "give a name or a mapping, not int": 7,
    }
    for message, pick in mistakes.items():
        cluster.patch("widgets", "w", spec={"pick": pick})
        wait_for_error(cluster, message)


def test_no_value_of_a_related_or_child_secret_gets_out(cluster, registry, run_operator, caplog):
    caplog.set_level(logging.DEBUG, "hookop")

    @hookop.on.sync("widgets", children=["secrets"], related={"secrets": lambda: "source"})
    def leak(spec, related, logger):
        text = base64.b64decode(related["secrets"]["source"]["data"]["k"]).decode()
        logger.info("Using %s", text)
        if spec["how"] == "raise":
            raise ValueError(f"cannot use {text}")
        return [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "copy"}, "data": {"k": [text]}}]

    secret(cluster, "source", "hunter-two")
    run_operator(registry)
    cluster.create("widgets", "w", spec={"how": "raise"})
    wait_for_error(cluster, "cannot use [redacted]")
    cluster.patch("widgets", "w", spec={"how": "invalid"})
    assert "hunter-two" not in wait_for_error(cluster, "Secret copy cannot be applied").error
    assert "Using [redacted]" in caplog.text and "hunter-two" not in caplog.text


@pytest.mark.parametrize("cause", ["a result changes the pick", "the picker fails once"])
def test_a_handler_is_never_asked_with_objects_picked_by_other_rules(cluster, registry, run_operator, calls, cause):
    failures = []

    @hookop.on.create("widgets", id="chosen")
    @hookop.on.update("widgets", id="chosen")
    def chosen(spec):
        return spec["source"]

    def pick(spec, status):
        if spec["source"] == "two" and cause == "the picker fails once" and not failures:
            failures.append(True)
            raise RuntimeError("just once")
        return status.get("chosen") if cause == "a result changes the pick" else spec["source"]

    @hookop.on.sync("widgets", children=["configmaps"], related={"secrets": pick})
    def derived(related):
        calls.add("derived", found=list(related["secrets"]))
        return [config_map("a", value=name) for name in related["secrets"]]

    secret(cluster, "one", "1")
    secret(cluster, "two", "2")
    run_operator(registry)
    cluster.create("widgets", "w", spec={"source": "one"})
    cluster.wait_converged("widgets", "w")
    assert values(cluster) == {"a": "one"}
    first = uid_of(cluster, "configmaps", "a")
    calls.clear()
    cluster.patch("widgets", "w", spec={"source": "two"})
    cluster.wait_converged("widgets", "w")
    assert values(cluster) == {"a": "two"} and uid_of(cluster, "configmaps", "a") == first
    assert all(call.found for call in calls)


@pytest.mark.parametrize("source", ["related", "redacted"])
def test_a_refusal_of_any_child_quotes_no_secret_value(cluster, registry, run_operator, caplog, source):
    text, settings = "hunter two!", hookop.OperatorSettings()
    settings.persistence.redact = ["spec.password"] if source == "redacted" else []

    @hookop.on.sync("widgets", children=["configmaps"], related={"secrets": lambda: "s"} if source == "related" else {})
    def leak(spec, related):
        value = spec.get("password") or base64.b64decode(related["secrets"]["s"]["data"]["k"]).decode()
        return [config_map("a") | {"metadata": {"name": "a", "labels": {"user": value}}}]

    secret(cluster, "s", text)
    run_operator(registry, settings=settings)
    cluster.create("widgets", "w", spec={"password": text} if source == "redacted" else {})
    error = wait_for_error(cluster, "ConfigMap a cannot be applied: 422 Invalid in metadata.labels").error
    assert "cannot be applied" in caplog.text and text not in error + caplog.text


def test_a_kind_that_is_both_handled_and_related_is_watched_once_and_own_writes_wake_its_readers(
    cluster, registry, run_operator
):
    hookop.on.create("gadgets", id="provision")(lambda: "done")

    @hookop.on.sync("widgets", children=["configmaps"], related={"gadgets": lambda: "g"})
    def maps(related):
        return [config_map("a", value=str(related["gadgets"].get("g", {}).get("status")))]

    operator = run_operator(registry)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    cluster.create("gadgets", "g")
    wait_until(lambda: values(cluster) == {"a": "{'provision': 'done'}"}, "the gadget's result")
    watched = [each.resource.plural for each in operator._manager.replica.context.informers.reflectors]
    assert sorted(watched) == ["configmaps", "gadgets", "widgets"]


def test_a_pick_by_label_looks_only_at_objects_and_parents_with_that_label(
    cluster, registry, run_operator, monkeypatch
):
    def pick(name):
        tenant = {"key": "tenant", "operator": "In", "values": [name, "shared"]}
        return {"labelSelector": {"matchLabels": {"app": "web"}, "matchExpressions": [tenant]}}

    @hookop.on.sync("widgets", children=["configmaps"], related={"secrets": pick})
    def maps(name, related):
        return [config_map(name, value=",".join(related["secrets"]))]

    def label(name, tenant):
        metadata = {"name": name, "labels": {"app": "web", "tenant": tenant}}
        cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})

    for number in range(40):
        label(f"other-{number}", f"other-{number}")
    looked_at, selects = set(), RelatedRule.selects
    monkeypatch.setattr(
        RelatedRule, "selects", lambda rule, found: looked_at.add(found["name"]) or selects(rule, found)
    )
    for name in "ab":
        label(f"of-{name}", name)
        cluster.create("widgets", name)
    run_operator(registry)
    assert values(cluster) == {"a": "of-a", "b": "of-b"} and looked_at == {"of-a", "of-b"}
    label("of-a", "shared")
    wait_until(lambda: values(cluster) == {"a": "of-a", "b": "of-a,of-b"}, "the Secret to join")
    label("of-a", "nobody")
    wait_until(lambda: values(cluster) == {"a": "", "b": "of-b"}, "the Secret to leave")
