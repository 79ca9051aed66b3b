"""From a model to the structural schema that accepts the same values."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter
from pydantic.errors import PydanticUndefinedAnnotation
from pydantic.json_schema import GenerateJsonSchema

from hookop import floors
from hookop.core.documents import Object
from hookop.logs import log
from hookop.models.defaults import can_be_default
from hookop.models.rules import RULES, rules_of
from hookop.models.structure import CLOSED, MIXED, OPEN, InexpressibleError, as_stored
from hookop.models.unions import union

# Those that mean the same to both. To the API server, any other is just a string.
_FORMATS = {name: name for name in ("date", "date-time", "email", "ipv4", "ipv6", "uri", "uuid", "uuid4")}
_FORMATS["base64"] = "byte"
_SAME = (
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
    "description",
)
_LIMITS = {
    "gt": "exclusiveMinimum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "le": "maximum",
    "multiple_of": "multipleOf",
}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
# Look-around and back references, outside an escape.
_NOT_IN_RE2 = re.compile(r"(?<!\\)(?:\\\\)*(\(\?(?:<?[=!]|P=|>)|\\[1-9Z])")
_PROBLEM, _ONE_WAY = "x-hookop-problem", "x-hookop-one-way"


def schema_of(model: type, at: str, *, is_dumped: bool = False) -> Object:
    """Raises ValueError, which names the field. `is_dumped`: a conversion writes the model as JSON, too."""
    _warn_if_inexact()
    try:
        document = TypeAdapter(model).json_schema(schema_generator=_Generator)
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        raise ValueError(f"{at}: {error.message.splitlines()[0]}") from None
    schema: Object = _finished(_Translator(document.pop("$defs", {}), is_dumped).node(document, at, ()))
    return schema


@functools.cache
def _warn_if_inexact() -> None:
    """Older releases leave some limits out of their JSON schemas, such as those on unions and on a mapping's keys."""
    if problem := floors.problem("pydantic", "2.10", "A CRD with all of its model's limits"):
        log.warning("%s", problem)


class _Generator(GenerateJsonSchema):
    """Adds what pydantic's own schema leaves out."""

    def model_schema(self, schema: Any) -> Object:
        return _with_rules(super().model_schema(schema), schema["cls"])

    def dataclass_schema(self, schema: Any) -> Object:
        return _with_rules(super().dataclass_schema(schema), schema["cls"])

    def model_field_schema(self, schema: Any) -> Object:
        one_way = schema.get("validation_alias") != schema.get("serialization_alias")
        return super().model_field_schema(schema) | {_ONE_WAY: one_way or schema.get("serialization_exclude", False)}

    def dict_schema(self, schema: Any) -> Object:
        if schema.get("keys_schema", {}).get("type") in ("int", "float", "bool"):
            return {_PROBLEM: "a mapping whose keys are not strings"}
        return super().dict_schema(schema)

    def str_schema(self, schema: Any) -> Object:
        result, flags = super().str_schema(schema), getattr(schema.get("pattern"), "flags", 0)
        inline = "".join(letter for letter, flag in (("i", re.I), ("m", re.M), ("s", re.S)) if flags & flag)
        return result | {"pattern": f"(?{inline}){result['pattern']}"} if inline else result

    def datetime_schema(self, schema: Any) -> Object:
        is_naive = schema.get("tz_constraint") == "naive"  # which the format would refuse
        return {"type": "string"} if is_naive else super().datetime_schema(schema)

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Object:
        return {_PROBLEM: "a type that JSON does not have"}

    def encode_default(self, dft: Any) -> Any:
        if isinstance(dft, BaseModel):  # the rest comes from its own fields' defaults
            return dft.model_dump(mode="json", by_alias=True, exclude_unset=True)
        return super().encode_default(dft)


def _with_rules(schema: Object, model: type) -> Object:
    rules = [*schema.get(RULES, ()), *(each.manifest for each in rules_of(model))]
    return schema | {RULES: rules} if rules else schema


class _Translator:
    def __init__(self, definitions: Object, is_dumped: bool) -> None:
        self._definitions, self._is_dumped = definitions, is_dumped

    def node(self, source: Object, at: str, within: tuple[str, ...]) -> Object:
        """`within` are the definitions that it lies in."""
        if len(wrapped := source.get("allOf", ())) == 1 and "$ref" in wrapped[0]:  # as before pydantic 2.9
            source = wrapped[0] | _without(source, "allOf")
        if source.get(_PROBLEM):
            raise InexpressibleError(at, source[_PROBLEM])
        if self._is_dumped and source.get(_ONE_WAY):
            raise ValueError(f"{at}: a conversion would lose it, as it is not written as it is read. Give one alias=.")
        if reference := source.get("$ref"):
            if (name := reference.rpartition("/")[2]) in within:
                raise InexpressibleError(at, f"a type that holds itself, as {name} does")
            shape = self.node(self._definitions[name], at, (*within, name))
        elif source.keys() & {"anyOf", "oneOf", "enum", "const"}:
            shape = self._choice(source, at, within)
        elif source.get("type") == "object":
            shape = self._object(source, at, within)
        elif source.get("type") == "array":
            shape = self._array(source, at, within)
        elif source.get("type") == "null":
            raise InexpressibleError(at, "a value that can only be null")
        else:
            shape = {"type": source["type"]} if "type" in source else {OPEN: True, "nullable": True}
        own = _keywords(_respelt(source, shape.get("type")), at)
        return shape | own | ({RULES: [*shape[RULES], *own[RULES]]} if RULES in shape and RULES in own else {})

    def _choice(self, source: Object, at: str, within: tuple[str, ...]) -> Object:
        sources = list(_choices(source, at))
        choices = [
            each if each.keys() == {"type", "enum"} else self.node(each, at, within)
            for each in sources
            if each.get("type") != "null"
        ]
        if not choices:
            raise InexpressibleError(at, "a value that can only be null")
        nullable = len(choices) < len(sources) or any(each.get("nullable") for each in choices)
        tag = source.get("discriminator", {}).get("propertyName")
        return union([_without(each, "nullable") for each in choices], at, tag) | (
            {"nullable": True} if nullable else {}
        )

    def _object(self, source: Object, at: str, within: tuple[str, ...]) -> Object:
        others, keys = source.get("additionalProperties"), source.get("propertyNames")
        if "properties" in source:
            if isinstance(others, dict) and others:
                raise InexpressibleError(at, "extra fields of one type beside named ones")
            fields = {name: self._field(each, f"{at}.{name}", within) for name, each in source["properties"].items()}
            rest = {CLOSED: True} if others is False else {} if others is None else {OPEN: True}
            required = {"required": source["required"]} if source.get("required") else {}
            return {"type": "object", **required, "properties": fields, **rest}
        values = self.node(others, f"{at}[*]", within) if isinstance(others, dict) and others else None
        names = keys and self.node(keys, at, within).get("enum")
        if "patternProperties" in source or (keys and not names):
            raise InexpressibleError(at, "limits on a mapping's keys", "Check them with hookop.rule or a validator.")
        if names:
            return {"type": "object", "properties": dict.fromkeys(names, values or {OPEN: True, "nullable": True})}
        return {"type": "object", "additionalProperties": values} if values else {"type": "object", OPEN: True}

    def _field(self, source: Object, at: str, within: tuple[str, ...]) -> Object:
        schema = self.node(source, at, within)
        default = as_stored(source.get("default"), schema)
        return schema | {"default": default} if default is not None and can_be_default(default, schema) else schema

    def _array(self, source: Object, at: str, within: tuple[str, ...]) -> Object:
        sources = [*source.get("prefixItems", ()), *([source["items"]] if "items" in source else ())] or [{}]
        items, *others = (self.node(each, f"{at}[]", within) for each in sources)
        if any(each != items for each in others):
            raise InexpressibleError(at, "a tuple of several types", "Use a model.")
        is_set = (
            source.get("uniqueItems")
            and items.get("type") not in (None, "object", "array")
            and not items.get("nullable")
        )
        return {"type": "array", "items": items} | ({"x-kubernetes-list-type": "set"} if is_set else {})


def _choices(source: Object, at: str) -> Iterator[Object]:
    """Of a union, or the values of an enum by their types."""
    if "enum" not in source and "const" not in source:
        yield from source.get("anyOf") or source["oneOf"]
        return
    by_type: dict[str, list[Any]] = {}
    for value in source.get("enum") or [source["const"]]:
        if type(value) not in _TYPES:
            raise InexpressibleError(at, "an enum of lists or mappings")
        by_type.setdefault(_TYPES[type(value)], []).append(value)
    yield from ({"type": name, "enum": values} for name, values in by_type.items())


def _respelt(source: Object, type_: str | None) -> Object:
    """On a union or after a validator, pydantic leaves a limit under its own name, or under that for a string."""
    size = {"array": "Items", "object": "Properties"}.get(type_ or "", "Length")
    names = _LIMITS | {"minLength": f"min{size}", "maxLength": f"max{size}"}
    return {names.get(key, key): value for key, value in source.items()}


def _keywords(source: Object, at: str) -> Object:
    own = {key: value for key, value in source.items() if key in _SAME or key.startswith("x-kubernetes-")}
    for bound, exclusive, tighter in (("minimum", "exclusiveMinimum", max), ("maximum", "exclusiveMaximum", min)):
        # The API server holds a bound as a float, and one that rounds to 2**63 overflows and refuses every integer.
        limits = (source.get(key) for key in (bound, exclusive))
        if given := [each for each in limits if isinstance(each, int | float) and abs(float(each)) < 2**63]:
            own[bound] = tighter(given)
            own |= {exclusive: True} if source.get(exclusive) == own[bound] else {}
    if pattern := source.get("pattern"):
        if found := _NOT_IN_RE2.search(pattern):
            raise InexpressibleError(at, f"{found[1]} in a pattern", "Use RE2's syntax, or a validator.")
        own["pattern"] = pattern
    if source.get("format") in _FORMATS:
        # The API server takes a list for a string that has a format, unless no list can fit.
        own |= {"format": _FORMATS[source["format"]], "minItems": 1, "maxItems": 0}
    if isinstance(examples := source.get("examples"), list) and examples:
        own["example"] = examples[0]
    return own


def _finished(schema: Object) -> Object:
    result = _without(_without(schema, CLOSED), MIXED)
    if result.get("nullable") and "enum" in result:  # null is held against an enum, but not against what is nested
        result["allOf"] = [*result.get("allOf", ()), {"enum": result.pop("enum")}]
    for key in result.keys() & {"items", "additionalProperties"}:
        result[key] = _finished(result[key])
    if "properties" in result:
        result["properties"] = {name: _finished(each) for name, each in result["properties"].items()}
    return result


def _without(schema: Object, key: str) -> Object:
    return {each: value for each, value in schema.items() if each != key}
