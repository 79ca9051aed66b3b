"""What would be lost in silence is said: once, with the field's name, and with no secret value."""

import base64
import dataclasses
import math
import secrets

import pydantic
import pytest

import hookop
from hookop.handlers.patches import non_finite_fields
from hookop.logs import Once
from hookop.testing import wait_until
from tests.support.crds import crd
from tests.support.objects import logged


def lines(caplog, text):
    return [message for message in caplog.messages if text in message]


def handle(cluster, resource, *names, **fields):
    for name in names:
        cluster.create(resource, name, **fields)
    return [cluster.wait_converged(resource, name) for name in names]


def test_a_pruned_field_and_a_deprecated_version_are_each_said_once(cluster, registry, run_operator, caplog):
    group, bare = f"g{secrets.token_hex(4)}.example", {"type": "object"}
    definition = crd("Dial", group=group, spec_schema=bare, status_schema=bare)
    definition["spec"]["versions"][0] |= {"deprecated": True, "deprecationWarning": 'v1 is "going"'}
    cluster.apply(definition)

    @hookop.on.create(dials := f"dials.{group}", id="turn")
    def turn(name, patch):
        patch.spec["extra"] = 1
        if name == "many":
            patch.status.update({f"{number:x}": 1 for number in range(300)})
        return {"done": True}

    operator = run_operator(registry, webhook=False)
    assert lines(caplog, "going") == [f'The API server warns about {dials}: v1 is "going"']  # by the list and the watch
    handle(cluster, dials, "one", "two", spec={})
    for text in ("going", f"does not store status.turn of {dials}", "does not store spec.extra"):
        assert len(lines(caplog, text)) == 1, text
    handle(cluster, dials, "many", spec={})  # each field has a header of its own
    operator.stop()
    cluster.delete("customresourcedefinitions", dials)


def test_a_warning_about_children_is_said_once_without_the_secret_that_went_into_them(
    cluster, registry, run_operator, caplog
):
    @hookop.on.validate("configmaps", id="frown")
    def frown(name, body, warnings):
        warnings.append(f"{name} holds {body['data']['url']}")

    @hookop.on.sync("widgets", children=["configmaps"], related={"secrets": lambda: "login"})
    def build(name, related):
        password = base64.b64decode(related["secrets"]["login"]["data"]["password"]).decode()
        data = {"url": f"db://{password}@host"}
        return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}]

    cluster.create("secrets", "login", stringData={"password": "open-sesame"})
    run_operator(registry)
    probe = {"metadata": {"name": "probe"}, "data": {"url": ""}}
    send = lambda: cluster._client.send("POST", cluster.url("configmaps"), probe, {"dryRun": "All"})  # noqa: E731
    wait_until(lambda: cluster._background.run(send()).warnings, "the webhook to be called")
    handle(cluster, "widgets", "one", "two", spec={})
    assert logged(caplog, "warns about configmaps").endswith(" holds db://[redacted]@host")
    assert len(lines(caplog, "warns about")) == 1


def test_nan_and_infinity_are_said_once_and_fail_nothing(cluster, registry, run_operator, caplog):
    @hookop.on.create("widgets", id="measure")
    def measure(patch):
        patch.status["limit"] = math.inf
        return {"mean": math.nan, "samples": [1.5, -math.inf, math.nan], "note": None}

    run_operator(registry, webhook=False)
    for body in handle(cluster, "widgets", "one", "two", spec={}):
        assert body["status"] == {"measure": {"samples": [1.5, None, None]}}
    fields = [line.split()[0] for line in lines(caplog, "NaN or infinite")]
    assert fields == ["status.measure.mean", "status.measure.samples[]", "status.limit"]


class Model(pydantic.BaseModel):
    mean: float


@pytest.mark.parametrize("kind", [Model, dataclasses.make_dataclass("Plain", ["mean"])])
def test_nan_is_found_in_a_model_and_in_a_dataclass(kind):
    assert non_finite_fields({"all": (kind(mean=math.nan), kind(mean=1.0))}, "status") == ["status.all[].mean"]


def test_messages_that_never_repeat_fill_neither_the_log_nor_the_memory(caplog):
    once = Once()
    assert sum(once.is_new("warnings", number) for number in range(1000)) == 100
    assert len(once._said["warnings"]) == 101 and len(caplog.messages) == 1
    assert once.is_new("others", 0)
