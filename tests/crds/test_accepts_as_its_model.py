"""On the real API server, a generated CRD accepts what its model accepts and refuses what it refuses."""

import datetime
import json
import os
from collections import Counter
from typing import Annotated, Literal

import pydantic
import pytest

import hookop
from hookop.models.structure import as_stored
from tests.crds.random_models import Shapes

MODELS, VALUES = 12, 25
SEEDS = range(int(os.environ.get("SCHEMA_SEEDS", 4)))


def parsed(model, value, *, strict):
    """Strictly, a model takes only JSON of the right type, and no "7" for 7."""
    try:
        return model.model_validate_json(json.dumps(value), strict=strict).model_dump()
    except pydantic.ValidationError:
        return None


def disagreements(cluster, kind, specs, counts):
    schema = kind.crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    for spec in specs:
        body = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": "x"}, "spec": spec}
        meant, stored, why = parsed(kind.model, spec, strict=True), None, ""
        try:
            stored = cluster.request("POST", cluster.url(kind), body, query={"dryRun": "All"})["spec"]
        except hookop.ApiError as error:
            if error.code not in (400, 422):
                raise
            why = error.message
        counts[meant is not None, stored is not None] += 1
        if meant is not None and stored is None:
            yield f"{spec} is refused: {why}"
        elif stored is not None and (understood := parsed(kind.model, stored, strict=True)) is None:
            yield f"{spec} is stored as {stored}, which the model refuses"
        elif meant is not None and meant != understood:
            yield f"{spec} is stored as {stored}, which means something else"
        elif stored is not None and as_stored(spec, schema) != stored:
            yield f"{spec} is stored as {stored}, not as {as_stored(spec, schema)}"


@pytest.mark.parametrize("seed", SEEDS)
def test_random_models(cluster, group, seed):
    shapes, counts = Shapes(seed), Counter()
    cases = {f"case{n}": shapes.model(2) for n in range(MODELS)}
    model = pydantic.create_model("Spec", **{key: (each.annotation | None, None) for key, each in cases.items()})
    cluster.apply(kind := hookop.kind(group, "Case", {"v1": model}))
    specs = [{key: each.sample()} for key, each in cases.items() for _ in range(VALUES)]
    assert list(disagreements(cluster, kind, specs, counts)) == []
    assert min(counts[True, True], counts[False, False]) > len(specs) / 20, counts


def test_a_model_as_it_is_dumped_can_be_applied_nulls_and_all(cluster, group):
    shapes = Shapes(0)
    fields = {f"field{n}": (shapes.any(2).annotation | None, None) for n in range(40)}
    cluster.apply(kind := hookop.kind(group, "Case", {"v1": pydantic.create_model("Spec", **fields)}))
    spec = kind.model().model_dump()
    [applied] = cluster.apply({"apiVersion": kind.api_version, "kind": "Case", "metadata": {"name": "x"}, "spec": spec})
    assert kind.model(**applied["spec"]) == kind.model()


def test_a_crd_that_is_looser_or_stricter_than_its_model_is_found_out(cluster, group):
    kind = hookop.kind(group, "Case", {"v1": pydantic.create_model("Spec", size=(int, pydantic.Field(gt=0)))})
    crd = kind.crd()
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["size"] = {
        "type": "integer",
        "maximum": 5,
    }
    cluster.apply(crd)
    found = list(disagreements(cluster, kind, [{"size": size} for size in (0, 1, 6)], Counter()))
    assert len(found) == 2 and "the model refuses" in found[0] and "is refused" in found[1]


class Cat(pydantic.BaseModel):
    says: Literal["meow"] = "meow"


class Dog(pydantic.BaseModel):
    says: Literal["woof"] = "woof"


def test_a_default_that_a_crd_cannot_hold_is_left_to_the_model(cluster, group):
    class Spec(pydantic.BaseModel):
        name: str = pydantic.Field("", min_length=1)
        zone: str = pydantic.Field("", pattern="^[a-z]+$")
        port: int = pydantic.Field(0, gt=0)
        hosts: list[str] = pydantic.Field([], min_length=1)
        timeout: datetime.timedelta = 300
        since: datetime.datetime = datetime.datetime.min
        tagged: Annotated[Cat | Dog, pydantic.Field(discriminator="says")] = Dog()
        untagged: list[Cat | Dog] = [Dog()]
        fitting: str = pydantic.Field("a", pattern="^[a-z]+$")

    cluster.apply(kind := hookop.kind(group, "Case", {"v1": Spec}))
    assert cluster.create(kind, "x")["spec"] == {"fitting": "a"}


def test_limits_hold_on_unions_after_validators_and_at_the_edges(cluster, group):
    unchanged = pydantic.AfterValidator(lambda value: value)

    class Spec(pydantic.BaseModel):
        either: int | float = pydantic.Field(1, gt=0)
        checked: Annotated[int, unchanged, pydantic.Field(le=5)] = 1
        few: Annotated[list[int] | None, unchanged, pydantic.Field(max_length=1)] = None
        wide: int = pydantic.Field(1, le=2**63 - 1)
        local: pydantic.NaiveDatetime | None = None
        sparse: set[str | None] = set()

    cluster.apply(kind := hookop.kind(group, "Case", {"v1": Spec}))
    good = {"either": 0.5, "checked": 5, "few": [1], "wide": 5, "local": "2030-01-02T03:04:05", "sparse": [None]}
    specs = [good, {"either": 0}, {"checked": 6}, {"few": [1, 2]}]
    assert list(disagreements(cluster, kind, specs, Counter())) == []
