"""Handlers' results and patches, from when they are made until they are stored."""

import itertools
import secrets
from collections.abc import Callable
from typing import Any

import orjson

from hookop.core.documents import Object, TooDeepError, encode_within_limit, merged
from hookop.errors import PermanentError
from hookop.handlers.types import Patch, without_bookkeeping
from hookop.protocol import Change, LoopReport

# Unique across restarts, since a loop in another process may still report on older ids.
_ids = (f"{process}-{n}" for process in (secrets.token_hex(4),) for n in itertools.count(1))

Rejected = Callable[[str], None]


class Outbox:
    def __init__(self) -> None:
        self._waiting: dict[str, tuple[Change, Rejected]] = {}
        self._carried: dict[str | None, list[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @property
    def changes(self) -> list[Change]:
        return [change for change, _ in self._waiting.values()]

    def add(self, patch: Object, rejected: Rejected) -> None:
        rest = {key: value for key, value in patch.items() if key != "status"}
        change = Change(id=next(_ids), status=patch.get("status") or {}, patch=rest)
        self._waiting[change.id] = change, rejected

    def settle(self, report: LoopReport) -> None:
        for change_id in report.stored:
            self._waiting.pop(change_id, None)
        for change_id, why in report.rejected.items():
            if entry := self._waiting.pop(change_id, None):
                entry[1](why)
        if not self._waiting:
            self._carried.clear()

    def offered_with(self, progress: str | None) -> None:
        if self._waiting:
            self._carried.setdefault(progress, list(self._waiting))

    def settle_by(self, progress: str | None) -> None:
        """For a loop that reports nothing: it writes progress last, so what came with it has been stored."""
        self.settle(LoopReport(stored=self._carried.pop(progress, [])))


def result_patch(handler_id: str, result: Any) -> Object:
    """A result goes to `status[<id>]`; None writes nothing."""
    return {} if result is None else {"status": {handler_id: _as_json(result, "result")}}


def own_patch(patch: Patch) -> Object:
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


def applied(body: Object, changes: list[Change]) -> Object:
    for change in changes:
        body = merged(body, change.patch | ({"status": change.status} if change.status else {}))
    return body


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
