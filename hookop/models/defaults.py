"""Which defaults go into a CRD. pydantic checks none, but the API server refuses a CRD for one that does not fit."""

import math
import re
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

from hookop.core.documents import Object
from hookop.models.parsing import MASK
from hookop.models.structure import MIXED

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_SIZES: dict[type, str] = {str: "Length", list: "Items", dict: "Properties"}
_ZONE = re.compile(r"(Z|[-+]\d\d:\d\d)$")


def can_be_default(value: Any, schema: Object) -> bool:
    """Any other is left to the model."""
    if value is None:
        return bool(schema.get("nullable")) or "type" not in schema
    found = _TYPES.get(type(value))
    if schema.get("type") not in (None, found, "number" if found == "integer" else None):
        return False
    if MIXED in schema or value not in schema.get("enum", [value]):  # as JSON, a model may pass for another
        return False
    if not all(can_be_default(value, each) for each in schema.get("allOf", ())):
        return False
    if "anyOf" in schema and not any(can_be_default(value, each) for each in schema["anyOf"]):
        return False
    if (size := _SIZES.get(type(value))) and not (
        schema.get(f"min{size}", 0) <= len(value) <= schema.get(f"max{size}", math.inf)
    ):
        return False
    if isinstance(value, dict):
        fields, others = schema.get("properties", {}), schema.get("additionalProperties", {})
        return value.keys() >= {*schema.get("required", ())} and all(
            can_be_default(inner, fields.get(key, others)) for key, inner in value.items()
        )
    if isinstance(value, list):
        return all(can_be_default(item, schema.get("items", {})) for item in value)
    return _is_text(value, schema) if isinstance(value, str) else _is_number(value, schema)


def _is_text(text: str, schema: Object) -> bool:
    if MASK in text or ("format" in schema and not text):
        return False
    if schema.get("format") == "date-time" and not _ZONE.search(text):
        return False
    try:  # by pydantic's engine, whose syntax is nearer to RE2's than Python's is
        return SchemaValidator(core_schema.str_schema(pattern=schema.get("pattern"))).isinstance_python(text)
    except SchemaError:
        return False


def _is_number(number: float, schema: Object) -> bool:
    least, most = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
    excluded = [schema[bound] for bound in ("minimum", "maximum") if schema.get(f"exclusive{bound.title()}")]
    steps = number / schema["multipleOf"] if "multipleOf" in schema else 0
    return (
        math.isfinite(number)
        and least <= number <= most
        and number not in excluded
        and math.isclose(steps, round(steps))
    )
