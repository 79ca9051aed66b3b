"""An argument is what its annotation says."""

import dataclasses
import datetime
import enum

import pytest
from kubernetes_asyncio import client as models
from pydantic import BaseModel, ConfigDict

import hookop
from hookop.testing import ApiError


class Tier(enum.Enum):
    SLOW, FAST = "slow", "fast"


class Spec(BaseModel):
    model_config = ConfigDict(strict=True)

    size: int
    tier: Tier = Tier.SLOW
    since: datetime.date | None = None


@dataclasses.dataclass
class Plain:
    size: int


@dataclasses.dataclass
class Results:
    first: Plain


class Essence(BaseModel):
    spec: Spec


def edit(cluster, **spec):
    cluster.patch("widgets", "w", spec=spec)
    return cluster.wait_converged("widgets", "w")


def error_of(cluster, text):
    cluster.wait_for("widgets", "w", lambda body: text in body.meta["annotations"]["hookop.dev/progress"])


def test_spec_status_old_and_new_come_as_models_dataclasses_and_enums(cluster, registry, run_operator, calls):
    @hookop.on.change("widgets", id="first")
    def first(spec: Plain, old: Spec | None, new: "Essence"):
        calls.add("first", values=(spec, old, new))
        return spec

    @hookop.on.change("widgets", after=[first], when=hookop.all_([lambda spec: spec["size"], is_small]))
    def second(status: Results, body: Essence):
        calls.add("second", values=(status, body.spec.since))

    @hookop.on.field("widgets", field="spec.tier")
    def retier(old: Tier | None, new: Tier):
        calls.add("retier", values=(old, new))

    run_operator(registry)
    cluster.create("widgets", "w", spec={"size": 1})
    cluster.wait_converged("widgets", "w")
    edit(cluster, size=2, tier="fast", since="2030-01-02")
    one, two = Spec(size=1), Spec(size=2, tier=Tier.FAST, since=datetime.date(2030, 1, 2))
    assert [c.values for c in calls.of("first")] == [
        (Plain(1), None, Essence(spec=one)),
        (Plain(2), one, Essence(spec=two)),
    ]
    assert [c.values for c in calls.of("second")] == [(Results(Plain(1)), None), (Results(Plain(2)), two.since)]
    assert [c.values for c in calls.of("retier")] == [(None, Tier.FAST)]


def is_small(spec: Plain):
    return spec.size < 10


@pytest.mark.parametrize("why", ["misfit", "redacted"])
def test_an_old_value_that_cannot_be_had_is_none_and_holds_nothing_up(cluster, registry, run_operator, calls, why):
    @hookop.on.update("widgets")
    def resize(old: Plain | None, new: Plain):
        calls.add("resize", values=(old, new))

    settings = hookop.OperatorSettings()
    settings.persistence.redact = ["spec.size"] if why == "redacted" else []
    run_operator(registry, settings=settings)
    cluster.create("widgets", "w", spec={"size": "large" if why == "misfit" else 1})
    cluster.wait_converged("widgets", "w")
    edit(cluster, size=2)
    assert [call.values for call in calls] == [(None, Plain(2))]


def test_a_value_that_the_annotation_rules_out_fails_the_handler_and_says_what_to_do(cluster, registry, run_operator):
    @hookop.on.change("widgets")
    def needs_old(old: Spec): ...

    @hookop.on.change("widgets")
    def needs_status(status: Results): ...

    @hookop.on.change("widgets", id="may_lack_status")
    def may_lack_status(status: Results | None):
        return status is None

    hookop.set_default_registry(others := hookop.OperatorRegistry())
    hookop.on.change("widgets", id="dataclass")(is_small)
    run_operator(registry)
    cluster.create("widgets", "w", spec={"size": "large"})
    error_of(cluster, "old is not set. Add `| None` to the annotation of 'old'")
    error_of(cluster, "status.first: Field required")
    assert cluster.wait_for("widgets", "w", lambda body: body.status)["status"] == {"may_lack_status": True}
    run_operator(others, name="other")
    cluster.wait_for(
        "widgets",
        "w",
        lambda body: "spec.size: Input should be" in body.meta["annotations"]["other.hookop.dev/progress"],
    )


def test_a_validator_gets_old_and_new_as_models(cluster, registry, run_operator):
    @hookop.on.mutate("widgets")
    def never_shrinks(old: Plain | None, new: Plain):
        if old and new.size < old.size:
            raise hookop.AdmissionError("it cannot shrink")

    run_operator(registry)
    cluster.create("widgets", "w", spec={"size": 2})
    for size, message in ((1, "it cannot shrink"), ("large", "new.spec.size: Input should be")):
        with pytest.raises(ApiError, match=message):
            cluster.patch("widgets", "w", spec={"size": size})


def test_a_sync_handler_may_return_a_kubernetes_clients_models(cluster, registry, run_operator):
    @hookop.on.sync("widgets", children=["configmaps", "services"])
    def children(name):
        port = models.V1ServicePort(port=80, target_port="http")
        adopted = models.V1ConfigMap(api_version="v1", kind="ConfigMap", binary_data={"a": "YQ=="})
        hookop.adopt(adopted, strict=True)
        mixed = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": models.V1ObjectMeta(name="mixed")}
        return [adopted, mixed, models.V1Service(metadata={"name": name}, spec=models.V1ServiceSpec(ports=[port]))]

    run_operator(registry)
    cluster.create("widgets", "w")
    cluster.wait_converged("widgets", "w")
    assert cluster.get("services", "w")["spec"]["ports"][0]["targetPort"] == "http"
    assert cluster.get("configmaps", "w")["binaryData"] == {"a": "YQ=="} and cluster.get("configmaps", "mixed")
