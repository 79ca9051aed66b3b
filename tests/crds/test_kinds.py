"""A kind that is defined by models, in a cluster."""

import itertools
from typing import Annotated, Literal

import pytest
import yaml
from pydantic import BaseModel, Field, field_validator

import hookop
from hookop.core import kstatus
from hookop.testing import ApiError, wait_until
from tests.support.processes import run_hookop


@hookop.rule("self.low <= self.high", "low is above high")
class Range(BaseModel):
    low: int = 0
    high: int = 9


@hookop.rule("self.bucket != 'root'", "not that bucket")
class Bucket(BaseModel):
    type: Literal["bucket"]
    bucket: str


class Nowhere(BaseModel):
    type: Literal["nowhere"]


class Spec(BaseModel):
    size: int = Field(gt=0)
    engine: Annotated[str, hookop.rule("self == oldSelf", "the engine stays")] = "postgres"
    range: Range = Range()
    backup: Annotated[Bucket | Nowhere, Field(discriminator="type")] | None = None
    admin_secret: str = Field("admin", alias="adminSecret")

    @field_validator("size")
    @classmethod
    def is_not_13(cls, size):
        if size == 13:
            raise ValueError("unlucky")
        return size


class Status(BaseModel):
    replicas: int
    phase: Literal["up", "down"] | None = None


@pytest.fixture
def database(group):
    return hookop.kind(
        group,
        "Database",
        {"v1": Spec},
        short_names=[group[:9]],
        status=Status,
        columns={"Size": "spec.size", "Phase": {"jsonPath": "status.phase", "priority": 1}},
        scale=("spec.size", "status.replicas"),
        rules=[hookop.rule("size(self.metadata.name) < 9", "the name is too long")],
    )


def test_the_spec_is_its_model_in_handlers_filters_picks_and_subhandlers(cluster, database, registry, run_operator):
    large = hookop.all_([lambda spec: spec.size > 1, hookop.not_(lambda spec, **_: spec.engine == "none")])

    @hookop.on.change(database, id="provision", when=large, related={"secrets": lambda spec: spec.admin_secret})
    def provision(spec, related):
        hookop.register(lambda spec: spec.range.high, id="sub")
        return [type(spec).__name__, *related["secrets"]]

    @hookop.on.change(database, id="annotated", labels={"tier": lambda value, spec: spec.size > 1})
    def annotated(spec: hookop.Spec):
        return spec["size"]

    hookop.on.change(str(database), id="by_string")(lambda spec: spec["size"])
    cluster.create("secrets", "admin")
    run_operator(registry)
    cluster.create(database, "db", spec={"size": 2})
    results = {"provision": ["Spec", "admin"], "provision/sub": 9, "annotated": 2, "by_string": 2}
    assert cluster.wait_converged(database, "db")["status"].items() >= results.items()


def test_an_object_is_in_progress_until_it_is_handled_and_kubectl_shows_it(
    cluster, database, registry, run_operator, kubectl, group
):
    hookop.on.change(database, id="scale")(lambda spec, patch: patch.status.update(replicas=spec.size, phase="up"))
    cluster.apply(database)
    assert kstatus.compute(cluster.create(database, "db", spec={"size": 1})).status is kstatus.Status.IN_PROGRESS
    run_operator(registry)
    kubectl("scale", f"{group[:9]}/db", "--replicas=3")
    cluster.wait_for(database, "db", lambda body: kstatus.compute(body).status is kstatus.Status.CURRENT)
    heading, row = (line.split() for line in kubectl("get", database, "-o", "wide").stdout.splitlines())
    assert (heading, row[:4]) == (["NAME", "SIZE", "PHASE", "READY", "AGE"], ["db", "3", "up", "True"])
    with pytest.raises(ApiError, match=r"phase"):
        cluster.patch(database, "db", subresource="status", status={"phase": "sideways"})


def test_the_api_server_keeps_to_the_rules_with_no_operator(cluster, database):
    cluster.apply(database)
    cluster.create(database, "db", spec={"size": 1, "backup": {"type": "nowhere"}})
    for change, message in (
        ({"range": {"low": 10}}, "low is above high"),
        ({"engine": "mysql"}, "the engine stays"),
        ({"backup": {"type": "bucket", "bucket": "root"}}, "not that bucket"),
    ):
        with pytest.raises(ApiError, match=message):
            cluster.patch(database, "db", spec=change)
    with pytest.raises(ApiError, match="the name is too long"):
        cluster.create(database, "much-too-long", spec={"size": 1})


def test_one_line_enforces_validators_and_strands_no_older_object(cluster, database, registry, run_operator):
    hookop.on.validate(database, operations=["CREATE", "UPDATE"])(database.check)
    cluster.apply(database)
    cluster.create(database, "older", spec={"size": 13})
    run_operator(registry)
    highs = itertools.count(10)

    def refusal():  # a new webhook takes a moment
        try:
            cluster.patch(database, "older", spec={"range": {"high": next(highs)}})
        except ApiError as error:
            return error.code, error.message.partition("denied the request: ")[2]
        return None

    assert wait_until(refusal) == (422, "spec.size: Value error, unlucky")
    cluster.patch(database, "older", metadata={"labels": {"still": "writable"}})
    cluster.delete(database, "older")


def test_a_kind_names_children_related_objects_and_what_a_client_reads(
    cluster, group, database, registry, run_operator
):
    pool = hookop.kind(group, "Pool", {"v1": Range}, namespaced=False, health=False)
    hookop.needs(database, "get")

    @hookop.on.sync(pool, children=[database], related={pool: lambda: "other"})
    def databases(spec, children: hookop.Children, related: hookop.Related, patch, client, cache):
        assert isinstance(children, hookop.Children) and isinstance(related, hookop.Related)
        seen = client.get(database, "db", cluster.namespace), cache.get(database, "db", cluster.namespace)
        patch.status["seen"] = [len(children[database]), len(related[pool]), all(seen)]
        metadata = {"name": "db", "namespace": cluster.namespace}
        return [
            {
                "apiVersion": database.api_version,
                "kind": database.kind,
                "metadata": metadata,
                "spec": Spec(size=spec.high),
            }
        ]

    run_operator(registry)
    cluster.create(pool, "pool", spec={})
    found = cluster.wait_for(pool, "pool", lambda body: body.status["seen"] == [1, 0, True])
    cluster.wait_converged(pool, "pool")
    assert cluster.get(database, "db")["spec"]["size"] == 9 and "conditions" not in found["status"]


def test_at_start_up_the_operator_says_where_the_crd_differs(
    cluster, database, registry, run_operator, caplog, monkeypatch
):
    hookop.on.change(database, id="h")(lambda: None)
    run_operator(registry).stop()
    assert "differs" not in caplog.text
    crd = database.crd()
    fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    fields["colour"], fields["size"]["minimum"] = fields.pop("adminSecret"), 5
    cluster.apply(crd)
    monkeypatch.setattr(cluster, "apply", lambda *kinds: None)
    run_operator(registry)
    assert (
        "differs from the models: in v1, spec.size has another minimum; "
        "in v1, spec.adminSecret is missing, so it is dropped; in v1, spec.colour is in no model."
    ) in caplog.text


def test_hookop_crds_needs_no_cluster_and_kubectl_takes_what_it_prints(cluster, group, kubectl, tmp_path):
    (file := tmp_path / "models.py").write_text(f"""
import dataclasses, typing, hookop
print("not YAML")

@dataclasses.dataclass
class Spec:
    word: typing.Literal["y", "no", "1e3", "22:22"] = "y"

hookop.kind({group!r}, "Word", {{"v1": Spec}})
hookop.kind({group!r}, "Phrase", {{"v1": Spec, "v2": Spec}})
""")
    printed = run_hookop("crds", file, env={"KUBECONFIG": str(tmp_path / "none")}).stdout
    kubectl("apply", "-f", "-", stdin=printed)
    for crd in yaml.safe_load_all(printed):
        served = cluster.get("customresourcedefinitions", crd["metadata"]["name"])["spec"]
        assert (served["versions"], served["conversion"]) == (crd["spec"]["versions"], {"strategy": "None"})
    file.write_text("")
    assert "hookop.kind is not called in" in run_hookop("crds", file).stderr
