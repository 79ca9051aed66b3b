"""Conversions lose nothing, and never fail for what an object holds."""

import json
import random
from pathlib import Path

import pytest
from pydantic import BaseModel, Field, SecretStr

import hookop
from hookop.core import converted
from hookop.handlers.registry import converters
from tests.support.disks import disks

VERSIONS = ("v1alpha1", "v1", "v2")
TWO_GIB = {"storage": {"mebibytes": 2048, "tier": "slow"}, "replicas": 1}


def body(version, spec, **annotations):
    metadata = {"name": "d", "uid": "u"} | ({"annotations": annotations} if annotations else {})
    return {
        "apiVersion": f"example.com/{version}",
        "kind": "Disk",
        "metadata": metadata,
        "spec": spec,
        "status": {"a": 1},
    }


@pytest.fixture
def converter(registry):
    def make(**options):
        disks("example.com", *VERSIONS, **options)
        return converters(registry)["disks.example.com"]

    return make


def test_steps_are_chained_and_an_exact_conversion_leaves_no_annotation(converter):
    assert converter().object(body("v1alpha1", {"size": "5Mi"}), "v2") == body("v2", {"mebibytes": 5, "zones": []})


@pytest.mark.parametrize("seed", range(40))
def test_any_way_through_the_versions_leads_back_to_the_same_spec(converter, seed):
    chance, convert = random.Random(seed), converter().object
    version, spec = chance.choice(
        [
            ("v1alpha1", {"size": chance.choice(["2Gi", "7Mi", "0Gi", "huge", "xGi"]), "owner": "ops"}),
            ("v1", {"storage": {"mebibytes": chance.randint(0, 2), "tier": "fast"}, "replicas": 3}),
            ("v2", {"mebibytes": chance.randint(0, 2), "zones": ["a"]}),
        ]
    )
    now = body(version, spec, mine="kept")
    for target in [*chance.choices(VERSIONS, k=5), version]:
        now = convert(now, target)
    assert (now["spec"], now["status"], now["metadata"]["annotations"]["mine"]) == (spec, {"a": 1}, "kept")
    assert converted.why_unconverted(now) is None


def test_an_edit_at_a_version_that_lacks_a_field_keeps_that_field(converter):
    convert = converter().object
    old = convert(body("v1", {"storage": {"mebibytes": 5, "tier": "fast"}, "owner": "ops", "replicas": 3}), "v1alpha1")
    edited = convert(old | {"spec": {"size": "1Gi"}}, "v1")
    assert edited["spec"] == {"storage": {"mebibytes": 1024, "tier": "fast"}, "replicas": 3}
    assert convert(edited, "v1alpha1")["spec"] == {"size": "1Gi"}


@pytest.mark.parametrize(
    ("size", "up", "why"),
    [
        ("huge", None, "spec.size: Value error, give Gi or Mi"),
        ("0Gi", None, "in v1, spec.mebibytes: Input should be greater than 0"),
        ("xGi", None, "up raised ValueError at disks.py:"),
        ("1Gi", lambda spec: spec, "must return a Stable or a dict, not Alpha"),
        ("1Gi", lambda spec: exit(), "raised SystemExit"),
    ],
)
def test_what_cannot_be_converted_gets_a_placeholder_that_no_edit_makes_real(converter, size, up, why):
    convert = converter(**({"up": up} if up else {})).object
    shown = convert(body("v1alpha1", {"size": size}), "v1")
    assert shown["spec"] == {"replicas": 1} and why in converted.why_unconverted(shown)
    assert convert(shown, "v1alpha1") == body("v1alpha1", {"size": size})
    scaled = shown | {"spec": {"replicas": 3}}
    assert converted.why_unconverted(scaled) and convert(scaled, "v1alpha1")["spec"] == {"size": size}
    assert converted.why_unconverted(shown | {"apiVersion": "example.com/v1alpha1"}) is None


def test_the_reason_quotes_no_redacted_value(converter):
    def up(spec):
        raise ValueError(spec.owner)

    convert, secret = converter(up=up).object, body("v1alpha1", {"size": "1Gi", "owner": "top-secret"})
    assert "top-secret" in converted.why_unconverted(convert(secret, "v1"))
    assert "top-secret" not in converted.why_unconverted(convert(secret, "v1", [("spec", "owner")]))


def test_a_spec_too_large_for_an_annotation_is_still_converted_or_marked(converter):
    convert, owner = converter().object, "x" * 300_000
    assert convert(body("v1alpha1", {"size": "2Gi", "owner": owner}), "v1") == body("v1", TWO_GIB | {"owner": owner})
    shown = convert(body("v1alpha1", {"size": "huge", "owner": owner}), "v1")
    assert len(json.dumps(shown)) < 1000
    assert converted.why_unconverted(shown) and converted.why_unconverted(convert(shown, "v1alpha1"))


@pytest.mark.parametrize(
    "text",
    ["", "[]", '{"v":2}', '{"v":1,"originals":{"v1":7}}', '{"v":1,"originals":{"v1":{"spec":{"x":[]},"shown":""}}}'],
)
def test_nonsense_in_the_annotation_changes_nothing(converter, text):
    assert converter().object(body("v1alpha1", {"size": "2Gi"}, **{converted.KEY: text}), "v1")["spec"] == TWO_GIB


def test_format_1_of_the_annotation_is_written_and_read(converter):
    sample, convert = (Path(__file__).parent / "samples/conversion-v1.json").read_text().strip(), converter().object
    stored = body("v1", TWO_GIB, **{converted.KEY: sample})
    assert convert(body("v1alpha1", {"size": "2Gi"}), "v1") == stored
    assert convert(stored, "v1alpha1") == body("v1alpha1", {"size": "2Gi"})


@pytest.mark.parametrize("as_dict", [False, True])
def test_a_secret_field_is_converted_with_its_value(registry, as_dict):
    class Old(BaseModel):
        password: SecretStr

    class New(BaseModel):
        tokens: list[SecretStr]

    kind = hookop.kind("example.com", "Disk", {"v1": Old, "v2": New})
    hookop.on.convert(kind, "v1", "v2")(lambda spec: (dict if as_dict else New)(tokens=[spec.password]))
    hookop.on.convert(kind, "v2", "v1")(lambda spec: Old(password=spec.tokens[0]))
    result = converters(registry)["disks.example.com"].object(body("v1", {"password": "hush"}), "v2")
    assert result == body("v2", {"tokens": ["hush"]})


def test_a_set_is_converted_to_the_same_list_in_every_process(registry):
    class Old(BaseModel):
        zones: str

    class New(BaseModel):
        zones: set[str]

    kind, zones = hookop.kind("example.com", "Disk", {"v1": Old, "v2": New}), "abcdefghijkl"
    hookop.on.convert(kind, "v1", "v2")(lambda spec: New(zones=set(spec.zones)))
    hookop.on.convert(kind, "v2", "v1")(lambda spec: Old(zones="".join(sorted(spec.zones))))
    result = converters(registry)["disks.example.com"].object(body("v1", {"zones": zones}), "v2")
    assert result == body("v2", {"zones": list(zones)})


def test_a_dict_with_a_field_under_its_python_name_is_an_error_and_not_the_default(registry):
    class Old(BaseModel):
        max_size: int = Field(1, alias="maxSize")

    class New(Old):
        replicas: int = 1

    kind = hookop.kind("example.com", "Disk", {"v1": Old, "v2": New})
    hookop.on.convert(kind, "v1", "v2")(lambda spec: spec.model_dump())
    hookop.on.convert(kind, "v2", "v1")(lambda spec: spec.model_dump(by_alias=True))
    convert = converters(registry)["disks.example.com"].object
    why = converted.why_unconverted(convert(body("v1", {"maxSize": 5}), "v2"))
    assert "returned spec.max_size, which v2 spells maxSize" in why
    assert convert(body("v2", {"maxSize": 5, "replicas": 1}), "v1")["spec"] == {"maxSize": 5}
