"""Structural schemas, the only sort that a CRD takes: their keywords, and what the API server does by them."""

from typing import Any

from hookop.core.documents import Object

OPEN = "x-kubernetes-preserve-unknown-fields"
INT_OR_STRING = "x-kubernetes-int-or-string"
CLOSED = "closed"
"""Only while a schema is made: its model forbids other fields."""

MIXED = "mixed"
"""Only while a schema is made: it stands for several models."""

CHECKS = (
    *("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format", "enum"),
    *("minItems", "maxItems", "minProperties", "maxProperties", "required", "allOf", "anyOf", "not"),
)
"""The keywords that judge a value and say nothing of its structure. Only they may stand inside `anyOf`."""


class InexpressibleError(ValueError):
    def __init__(self, at: str, what: str, remedy: str = "") -> None:
        super().__init__(f"{at}: a CRD cannot express {what}. {remedy or 'Use another type, or Any for no check.'}")


def as_stored(value: Any, schema: Object) -> Any:
    """The value as the API server keeps it: less unknown fields and needless nulls, with defaults, 1.0 as 1."""
    if isinstance(value, list):
        return [as_stored(item, schema.get("items") or {OPEN: True}) for item in value]
    if not isinstance(value, dict):
        return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value
    fields = schema.get("properties", {})
    others = schema.get("additionalProperties") or (schema.get(OPEN) and {OPEN: True, "nullable": True})
    known = {key: (inner, own) for key, inner in value.items() if (own := fields.get(key) or others)}
    kept = {
        key: as_stored(inner, own) for key, (inner, own) in known.items() if inner is not None or own.get("nullable")
    }
    missing = {key: own for key, own in fields.items() if "default" in own and key not in kept}
    return kept | {key: as_stored(own["default"], own) for key, own in missing.items()}


def schema_at(schema: Object, path: list[str]) -> Object | None:
    """None where no value can be, and an empty one where any can."""
    for key in path:
        inner = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
        if not inner:
            return {} if schema.get(OPEN) else None
        schema = inner
    return schema
