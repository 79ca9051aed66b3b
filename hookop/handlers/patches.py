"""A handler's result and its `patch`, as the merge patches that store them."""

from typing import Any

import orjson

from hookop.core.documents import Object, TooDeepError, encode_within_limit
from hookop.errors import PermanentError
from hookop.handlers.types import Patch, without_bookkeeping


def result_patch(handler_id: str, result: Any) -> Object:
    """A result goes to `status[<id>]`; None writes nothing."""
    return {} if result is None else {"status": {handler_id: _as_json(result, "result")}}


def own_patch(patch: Patch | None) -> Object:
    """What a handler put in its `patch`, less the sections that it only looked at."""
    if not patch:
        return {}
    content = _as_json(patch, "patch")
    for section in ("metadata", "status"):
        if not isinstance(content.get(section, {}), dict):
            raise PermanentError(f"its patch's {section} is not a mapping")
    content = without_bookkeeping(content)
    if "metadata" in content:
        content["metadata"] = _without_empty(content["metadata"], "labels", "annotations")
    return _without_empty(content, "metadata", "spec", "status")


def _without_empty(mapping: Object, *sections: str) -> Object:
    return {key: value for key, value in mapping.items() if key not in sections or value != {}}


def _as_json(value: Any, what: str) -> Any:
    try:
        plain = orjson.loads(orjson.dumps(value, default=_convert, option=orjson.OPT_NON_STR_KEYS))
        encode_within_limit([[plain]])  # as deep as it will lie in the object
    except (TypeError, TooDeepError) as error:
        # Another call would repeat the handler's work and return the same.
        raise PermanentError(f"its {what} is not JSON: {error}") from None
    return plain


def _convert(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, tuple):
        return list(value)
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):
        return dict(value)
    raise TypeError
