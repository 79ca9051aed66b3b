"""A union as one structural schema: the choices' structure once, and their checks under `anyOf`."""

import json
import re
from collections.abc import Sequence

from hookop.core.documents import Object
from hookop.models.rules import RULES
from hookop.models.structure import CHECKS, CLOSED, INT_OR_STRING, MIXED, OPEN, InexpressibleError

_SCALARS = ("string", "integer", "number", "boolean")


def union(choices: Sequence[Object], at: str, tag: str | None = None) -> Object:
    """`tag` is the field that tells models apart, if the union has a discriminator."""
    choices = [each for place, each in enumerate(choices) if each not in choices[:place]]
    if len(choices) == 1:
        return choices[0]
    if all("properties" in each for each in choices):
        return _of_models(choices, at, tag)
    if anything := [each for each in choices if "type" not in each and each.get(OPEN)]:
        return anything[0]
    if any(RULES in each for each in choices):
        raise InexpressibleError(at, "a rule on one choice of a union", "Put it on the whole field.")
    types = {each.get("type", "integer or string") for each in choices}
    if types == {"integer", "string"}:
        return _int_or_string(choices)
    if types == {"integer", "number"}:
        return {"type": "number", **_either([_checks(c) | _whole(c) for c in choices])}
    if len(types) == 1 and types <= {*_SCALARS}:
        return {"type": choices[0]["type"], **_either([_checks(each) for each in choices])}
    raise InexpressibleError(at, f"a union of {' and '.join(sorted(types)) if len(types) > 1 else 'such types'}")


def _checks(schema: Object) -> Object:
    return {key: schema[key] for key in CHECKS if key in schema}


def _whole(schema: Object) -> Object:
    return {"multipleOf": schema.get("multipleOf", 1)} if schema["type"] == "integer" else {}


def _either(checks: list[Object]) -> Object:
    if not all(checks):
        return {}
    if all(each.keys() == {"enum"} for each in checks):
        return {"enum": list(dict.fromkeys(value for each in checks for value in each["enum"]))}
    return checks[0] if len(checks) == 1 else {"anyOf": checks}


def _int_or_string(choices: Sequence[Object]) -> Object:
    """No check may name a type, but a bound passes every string and a pattern every number."""
    numbers: list[Object] = []
    strings: list[Object] = []
    for each in choices:
        if "enum" not in each:
            (strings if each["type"] == "string" else numbers).append(_checks(each))
        elif each["type"] == "string":
            literals = (re.sub(r"[^\w\s]", lambda found: f"\\x{{{ord(found[0]):x}}}", text) for text in each["enum"])
            strings.append({"pattern": f"^({'|'.join(literals)})$"})
        else:
            numbers += [{"minimum": value, "maximum": value} for value in each["enum"]]
    for each in strings:
        each.pop("format", None)  # which would refuse numbers
    of_numbers, of_strings = _either(numbers), _either(strings)
    nested = [each for each in (of_numbers, of_strings) if "anyOf" in each]
    flat = {key: value for key, value in (of_numbers | of_strings).items() if key != "anyOf"}
    return {INT_OR_STRING: True, **flat, **({"allOf": nested} if nested else {})}


def _of_models(choices: Sequence[Object], at: str, tag: str | None) -> Object:
    outer = _common(choices, at)
    checks = [_beyond(each, outer) for each in choices]
    if tag:
        outer["required"] = [tag]
    rules = [_guarded(rule, each, tag, at) for each in choices for rule in each.get(RULES, ())]
    return outer | ({"anyOf": checks} if all(checks) else {}) | ({RULES: rules} if rules else {})


def _common(choices: Sequence[Object], at: str) -> Object:
    """What any of them may hold. It has no default, which would land in every choice."""
    if any(OPEN in each for each in choices) and any(CLOSED in each for each in choices):
        raise InexpressibleError(at, "a union of models of which one allows extra fields and one forbids them")
    fields: dict[str, list[Object]] = {}
    for each in choices:
        for name, schema in each["properties"].items():
            fields.setdefault(name, []).append({key: value for key, value in schema.items() if key != "default"})
    properties = {name: _shared(schemas, f"{at}.{name}") for name, schemas in fields.items()}
    return {"type": "object", "properties": properties, MIXED: True} | (
        {OPEN: True} if any(OPEN in c for c in choices) else {}
    )


def _shared(schemas: Sequence[Object], at: str) -> Object:
    """Of a field that one or more of the choices have."""
    first = schemas[0]
    if all(_undescribed(each) == _undescribed(first) for each in schemas):
        return first
    if len({(each.get("type"), each.get("nullable")) for each in schemas}) == 1 and not any(
        RULES in s for s in schemas
    ):
        nullable = {"nullable": True} if first.get("nullable") else {}
        if all("properties" in each for each in schemas):
            return _common(schemas, at) | nullable
        if first.get("type") in _SCALARS:
            listed = _either([{"enum": each["enum"]} if "enum" in each else {} for each in schemas])
            return {"type": first["type"], **listed, **nullable}
    raise InexpressibleError(at, "a field that has another type or rule in each model of a union", "Name them apart.")


def _beyond(choice: Object, outer: Object) -> Object:
    """The checks of one choice that the common schema does not make."""
    checks = _checks(choice)
    fields = {
        name: found
        for name, own in choice.get("properties", {}).items()
        if _undescribed(own) != _undescribed(outer["properties"][name])
        and (found := _beyond(own, outer["properties"][name]))
    }
    if choice.get(CLOSED) and (foreign := [name for name in outer["properties"] if name not in choice["properties"]]):
        checks["not"] = {"anyOf": [{"required": [name]} for name in foreign]}
    return checks | ({"properties": fields} if fields else {})


def _undescribed(schema: Object) -> Object:
    return {key: value for key, value in schema.items() if key not in ("description", "example", "default")}


def _guarded(rule: Object, choice: Object, tag: str | None, at: str) -> Object:
    if not (tag and tag.isidentifier()):
        raise InexpressibleError(at, "a rule on one model of a union", "Give the union a discriminator.")
    tags = json.dumps(choice["properties"][tag]["enum"], ensure_ascii=False)
    return rule | {"rule": f"!(self.{tag} in {tags}) || ({rule['rule']})"}
