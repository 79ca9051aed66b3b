"""What `hookop.kind` makes of its arguments, and what it says to those that cannot work."""

import copy
import dataclasses
import decimal
import re
from collections.abc import Callable
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, SecretStr, create_model

import hookop
from hookop.errors import DeclarationError
from hookop.handlers import registry as registries


class Spec(BaseModel):
    size: int = 1


class Other(BaseModel):
    gib: int


class Tree(BaseModel):
    branches: list["Tree"] = []


class File(BaseModel):
    source: Literal["file"]
    where: str


class Port(BaseModel):
    source: Literal["port"]
    where: int


def fields_of(model, **options):
    crd = hookop.kind("example.com", "Thing", {"v1": model}, **options).crd()
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (Tree, "spec.inner.field.branches[]: a CRD cannot express a type that holds itself, as Tree does"),
        (str | list[str], "spec.inner.field: a CRD cannot express a union of array and string"),
        (decimal.Decimal, "spec.inner.field: a CRD cannot express a union of number and string"),
        (list[tuple[int, str]], "spec.inner.field[]: a CRD cannot express a tuple of several types"),
        (dict[int, str], "spec.inner.field: a CRD cannot express a mapping whose keys are not strings"),
        (
            dict[Annotated[str, Field(pattern="^a")], str],
            "spec.inner.field: a CRD cannot express limits on a mapping's",
        ),
        (Callable[[], None], "spec.inner.field: a CRD cannot express a type that JSON does not have"),
        (None, "spec.inner.field: a CRD cannot express a value that can only be null"),
        (
            Annotated[str, Field(pattern=re.compile("^(?!a)"))],
            "spec.inner.field: a CRD cannot express (?! in a pattern",
        ),
        (
            create_model("A", __config__={"extra": "allow"}) | create_model("B", __config__={"extra": "forbid"}),
            "spec.inner.field: a CRD cannot express a union of models of which one allows extra fields",
        ),
        (File | Port, "spec.inner.field.where: a CRD cannot express a field that has another type"),
        (Annotated[int, hookop.rule("self > 0")] | str, "spec.inner.field: a CRD cannot express a rule on one choice"),
    ],
)
def test_what_a_crd_cannot_express_is_an_error_that_names_the_field(annotation, message):
    model = create_model("Outer", inner=(create_model("Inner", field=(annotation, ...)), ...))
    with pytest.raises(DeclarationError, match=re.escape(f"hookop.kind('Thing'): {message}")):
        fields_of(model)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"group": "example"}, "a domain name with a dot"),
        ({"kind": "thing"}, "one capitalized word"),
        ({"versions": Spec}, "give a group, a kind and its versions"),
        ({"versions": {"1.0": Spec}}, "'1.0' is no version"),
        ({"versions": {"v1": dict}}, "must be a pydantic model or a dataclass"),
        ({"plural": "Things"}, "'Things' cannot be a plural"),
        ({"storage": "v2"}, "storage= must be one of v1"),
        ({"status": dict}, "status= must be"),
        ({"columns": {"Size": "spec.szie"}}, "the column 'Size' shows spec.szie, which is no field"),
        ({"columns": {"Size": "size"}}, "'size' is no path"),
        ({"columns": ["spec.size"]}, "columns= maps headings to paths"),
        ({"scale": "spec.size"}, "scale= takes"),
        ({"scale": ("spec.replicas", "status.replicas")}, "needs spec.replicas to be an integer in v1"),
        ({"rules": ["self.a"]}, "rules= takes a list of hookop.rule"),
        (
            {"versions": {"v1": Spec, "v2": create_model("M", a=(int, Field(validation_alias="b")))}},
            "in v2, spec.b: a conversion would lose it",
        ),
    ],
)
def test_a_wrong_argument_is_named(changed, message):
    with pytest.raises(DeclarationError, match=re.escape(message)):
        hookop.kind(**{"group": "example.com", "kind": "Thing", "versions": {"v1": Spec}} | changed)


def test_descriptions_defaults_and_kubernetes_own_keywords_reach_the_schema():
    class Inner(BaseModel):
        """The model's own."""

        token: SecretStr = SecretStr("unsaid")
        tier: str = "small"

    class Outer(BaseModel):
        plain: Inner = Inner(tier="large")
        described: Inner | None = Field(None, description="The field's.", examples=[{}])
        ports: list[Port] = Field(
            json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["where"]}
        )
        word: str = Field(pattern=re.compile("^a", re.IGNORECASE))

    fields = fields_of(Outer)
    assert (fields["plain"]["description"], fields["plain"]["default"]) == ("The model's own.", {"tier": "large"})
    assert (fields["described"]["description"], fields["described"]["example"]) == ("The field's.", {})
    assert fields["ports"]["x-kubernetes-list-map-keys"] == ["where"]
    assert fields["word"]["pattern"] == "(?i)^a"
    assert "*" not in str(fields) and "$ref" not in str(fields)


def test_a_dataclass_gives_the_schema_that_a_model_does():
    @dataclasses.dataclass
    class Plain:
        size: Annotated[int, Field(gt=0)]
        tier: str = "small"

    assert fields_of(Plain) == fields_of(create_model("M", size=(int, Field(gt=0)), tier=(str, "small")))


@pytest.mark.parametrize(
    ("kind", "plural"), [("Policy", "policies"), ("Gateway", "gateways"), ("Ingress", "ingresses")]
)
def test_a_kind_is_the_word_for_its_resource(kind, plural):
    defined = hookop.kind("example.com", kind, {"v1alpha1": Other, "v1": Spec})
    assert (defined, defined.at("v1alpha1")) == (f"{plural}.v1.example.com", f"{plural}.v1alpha1.example.com")
    assert (defined.api_version, defined.kind, copy.deepcopy(defined).model) == ("example.com/v1", kind, Spec)


def test_a_column_shows_in_the_versions_that_have_its_field():
    crd = hookop.kind("example.com", "Thing", {"v1": Other, "v2": Spec}, columns={"Size": "spec.size"}).crd()
    shown = [[(c["name"], c["type"]) for c in each["additionalPrinterColumns"]] for each in crd["spec"]["versions"]]
    usual = [("Ready", "string"), ("Age", "date")]
    assert shown == [usual, [("Size", "integer"), *usual]]


def test_mistakes_in_naming_a_kind_are_found_at_start_up(registry):
    thing = hookop.kind("example.com", "Thing", {"v1alpha1": Other, "v1": Spec})
    with pytest.raises(DeclarationError, match="Spec is a model: name the resource by what"):
        hookop.on.change(Spec, registry=hookop.OperatorRegistry())(lambda: None)
    with pytest.raises(DeclarationError, match=r"Thing has no version 'v2'\. It has: v1alpha1, v1"):
        hookop.on.convert(thing, "v1", "v2")
    with pytest.raises(DeclarationError, match="takes one argument"):
        hookop.on.convert(thing, "v1", "v1alpha1")(lambda spec, name: None)

    @hookop.on.change(thing)
    def left_behind(spec: Other): ...

    hookop.on.convert(thing, "v1alpha1", "v1")(lambda spec: {})
    with pytest.raises(DeclarationError, match="Nothing converts Thing from v1 to v1alpha1"):
        registries.check(registry)
    hookop.on.convert(thing, "v1", "v1alpha1")(lambda spec: {})
    with pytest.raises(DeclarationError, match="takes 'spec' as Other, which is v1alpha1, but handles v1"):
        registries.check(registry)
    hookop.kind("example.com", "Thing", {"v1": Spec})
    with pytest.raises(DeclarationError, match="twice, and differently"):
        registries.check(registry)
