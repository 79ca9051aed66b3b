"""A handler's result and its `patch`, as the merge patches that store them."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import orjson

from hookop.core.conditions import SET
from hookop.core.documents import Object, TooDeepError, encode_within_limit
from hookop.errors import PermanentError
from hookop.handlers.manifests import fields_of
from hookop.handlers.types import Patch, without_bookkeeping
from hookop.models.parsing import Parser, dumped

_OPTIONS = orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS
_parser_of: Callable[[type], Parser] = lru_cache(maxsize=256)(Parser)


def result_patch(handler_id: str, result: Any) -> Object:
    """A result goes to `status[<id>]`; None writes nothing."""
    return {} if result is None else {"status": {handler_id: _as_json(result, "result")}}


def whole_json(value: Any) -> Any:
    """What is to become an object, with the values of its secrets."""
    return _as_json(value, "result", reveal=True)


def own_patch(patch: Patch | None) -> Object:
    """What a handler put in its `patch`, less the sections that it only looked at."""
    if not patch:
        return {}
    content = _as_json(patch, "patch", reveal=True)
    if "status" in content:  # where secrets stay masked, as in a result
        content["status"] = _as_json(patch["status"], "patch")
    for section in ("metadata", "status"):
        if not isinstance(content.get(section, {}), dict):
            raise PermanentError(f"its patch's {section} is not a mapping")
    if conditions := content.pop(SET, None):
        content["status"] = content.get("status", {}) | {SET: list(conditions.values())}
    content = without_bookkeeping(content)
    if "metadata" in content:
        content["metadata"] = _without_empty(content["metadata"], "labels", "annotations")
    return _without_empty(content, "metadata", "spec", "status")


def non_finite_fields(value: Any, at: str) -> list[str]:
    """Where a result or a patch holds NaN or an infinity, which are encoded as null. It begins at the field `at`."""
    try:
        if value is None or b"null" not in orjson.dumps(value, default=_convert, option=_OPTIONS):
            return []  # far cheaper than a walk
    except TypeError:
        return []
    return [field.removeprefix(".") for field in _non_finite(value, at)]


def _non_finite(value: Any, at: str) -> Iterator[str]:
    if isinstance(value, float):
        yield from () if math.isfinite(value) else [at]
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _non_finite(item, f"{at}[]")
    elif hasattr(value, "model_dump"):
        yield from _non_finite(value.model_dump(by_alias=True), at)
    elif dataclasses.is_dataclass(value):
        yield from _non_finite({each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}, at)
    elif hasattr(value, "keys") and hasattr(value, "__getitem__"):
        for key, inner in dict(value).items():
            yield from _non_finite(inner, f"{at}.{key}")


def _without_empty(mapping: Object, *sections: str) -> Object:
    return {key: value for key, value in mapping.items() if key not in sections or value != {}}


def _as_json(value: Any, what: str, *, reveal: bool = False) -> Any:
    try:
        plain = orjson.loads(orjson.dumps(value, default=partial(_convert, reveal=reveal), option=_OPTIONS))
        encode_within_limit([[plain]])  # as deep as it will lie in the object
    except (TypeError, TooDeepError) as error:
        # Another call would repeat the handler's work and return the same.
        raise PermanentError(f"its {what} is not JSON: {error}") from None
    return plain


def _convert(value: Any, *, reveal: bool = False) -> Any:
    if (fields := fields_of(value)) is not None:
        return fields
    if hasattr(value, "model_dump"):
        return dumped(value.model_dump, reveal=reveal)
    if hasattr(type(value), "__pydantic_config__") or hasattr(type(value), "__pydantic_fields__"):
        return _parser_of(type(value)).dump(value, reveal=reveal)  # a dataclass, which is read by its aliases
    if dataclasses.is_dataclass(type(value)):
        fields = getattr(value, "__dict__", None) or {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        return {name: inner for name, inner in fields.items() if not name.startswith("_")}  # as orjson does
    if isinstance(value, tuple):
        return list(value)
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):
        return dict(value)
    raise TypeError
