"""A secret value stays out of logs, errors, Events and progress, also where a tool keeps a copy of an earlier one."""

import base64
import json

import pytest

import hookop
from hookop.core.redaction import redacted_paths, scrubbed, secret_texts
from hookop.testing import wait_until
from tests.support.objects import PROGRESS, annotations, logged, wait_for_state

pytestmark = pytest.mark.usefixtures("info_logs")

AWKWARD = "first<&>'\"\\\né-word"
METACONTROLLER = "metacontroller.k8s.io/last-applied-configuration"


@pytest.fixture
def settings():
    settings = hookop.OperatorSettings()
    settings.persistence.redact = ["spec.password"]
    return settings


@pytest.mark.parametrize(
    ("resource", "manifest", "section"),
    [
        ("widgets", {"apiVersion": "test.example/v1", "kind": "Widget"}, "spec"),
        ("secrets", {"apiVersion": "v1", "kind": "Secret"}, "stringData"),
    ],
)
def test_the_value_that_kubectl_last_applied_is_secret_too(
    cluster, kubectl, registry, run_operator, settings, caplog, resource, manifest, section
):
    @hookop.on.create(resource, id="tell")
    def tell(body, logger):
        logger.info("body: %s, as JSON: %s", body, json.dumps(body))
        hookop.info(body, reason="Told", message=str(body.meta.annotations))
        raise hookop.PermanentError(repr(ValueError(str(body.meta.annotations))))

    applied = manifest | {"metadata": {"name": "w"}, section: {"password": AWKWARD}}
    kubectl("apply", "--validate=false", "-f", "-", stdin=json.dumps(applied))
    cluster.patch(resource, "w", **{section: {"password": "second-word"}})
    run_operator(registry, settings=settings, webhook=False)
    wait_for_state(cluster, "tell", "failed", resource)
    events = wait_until(lambda: [each for each in cluster.list("events") if each["reason"] == "Told"])
    for said in (logged(caplog, "body: "), events[0]["message"], annotations(cluster.get(resource, "w"))[PROGRESS]):
        assert "[redacted]" in said and "-word" not in said
    assert "-word" not in caplog.text


@pytest.mark.parametrize(
    "field", [None, "metadata", "metadata.annotations", ("metadata", "annotations", METACONTROLLER)]
)
def test_a_copy_that_counts_as_a_change_is_kept_only_as_a_digest(
    cluster, registry, run_operator, settings, calls, field
):
    def copy(password):
        return {"annotations": {METACONTROLLER: json.dumps({"spec": {"password": password}})}}

    hookop.on.update("widgets", id="see", field=field)(lambda old: calls.add("see", old=old))
    run_operator(registry, settings=settings, webhook=False)
    cluster.create("widgets", "w", metadata=copy("first-word"), spec={})
    assert "-word" not in annotations(cluster.wait_converged("widgets", "w"))[PROGRESS]
    cluster.patch("widgets", "w", metadata=copy("second-word"))
    assert "hookop.UNKNOWN" in repr(calls.wait_for("see").old)


def test_a_daemon_does_not_log_a_value_that_was_set_after_it_started(cluster, registry, run_operator, settings, caplog):
    @hookop.daemon("widgets")
    async def tell(spec, logger, stopped):
        while not stopped:
            logger.info("size %s: %s", spec["size"], spec)
            await stopped.wait(0.02)

    run_operator(registry, settings=settings, webhook=False)
    cluster.create("widgets", "w", spec={"size": 1, "password": "first-word"})
    logged(caplog, "size 1: ")
    cluster.patch("widgets", "w", spec={"size": 2, "password": "second-word"})
    logged(caplog, "size 2: ")
    assert "-word" not in caplog.text


@pytest.mark.parametrize("show", [str, json.dumps, lambda body: repr(KeyError(str(body)))])
@pytest.mark.parametrize("password", [AWKWARD, "it's-a-word", base64.b64encode(b"\xff\x00-word").decode()])
def test_every_quoting_of_a_copy_within_a_copy_is_taken_out(show, password):
    inner = {"metadata": {"annotations": {METACONTROLLER: json.dumps({"data": {"key": password}})}}}
    outer = json.dumps(inner, ensure_ascii=False)
    for place in (
        {"metadata": {"annotations": {"kopf.zalando.org/last-handled-configuration": outer, "broken": "{"}}},
        {"status": {"kopf": {"last-handled-configuration": outer}}},
    ):
        body = {"apiVersion": "v1", "kind": "Secret"} | place
        said = scrubbed(show(body), secret_texts(body, redacted_paths(body, ())))
        assert "[redacted]" in said and password[-4:] not in said


def test_a_copy_of_any_depth_can_be_searched():
    deep = '{"spec": {"password": ' + "[" * 1000 + '"first-word"' + "]" * 1000 + "}}"
    assert "first-word" in secret_texts({"metadata": {"annotations": {"copy": deep}}}, [("spec", "password")])


def test_a_long_value_is_taken_out_with_a_bounded_number_of_spellings():
    body = {"metadata": {"annotations": {"copy": json.dumps({"spec": {"password": AWKWARD * 7000}})}}}
    texts = secret_texts(body, [("spec", "password")])
    assert len(texts) < 20
    assert "-word" not in scrubbed(f"{body} {json.dumps(body)}", texts)
