"""An object as handlers get to see it, and its memo."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from hookop.core.converted import why_unconverted
from hookop.core.documents import Object, Path, encode_within_limit
from hookop.core.redaction import redacted_paths, scrubbed, secret_texts
from hookop.core.resources import Resource
from hookop.handlers.types import Memo, without_bookkeeping
from hookop.logs import ObjectLogger


class Memos:
    """Each object's memo starts as a shallow copy of the operator's, and is kept from `track` until `forget`."""

    def __init__(self, operator: Memo | None = None) -> None:
        self.operator = Memo() if operator is None else operator
        self._by_uid: dict[str | None, Memo | None] = {}

    def track(self, uid: str) -> None:
        self._by_uid.setdefault(uid, None)

    def of(self, uid: str | None) -> Memo:
        if (memo := self._by_uid.get(uid)) is None:
            memo = copy.copy(self.operator)
            if uid in self._by_uid:
                self._by_uid[uid] = memo
        return memo

    def forget(self, uid: str) -> None:
        self._by_uid.pop(uid, None)


class HandlerObject:
    """One state of one object."""

    def __init__(
        self,
        body: Object,
        resource: Resource,
        memo: Callable[[], Memo],
        redact: Sequence[Path],
        others: Sequence[Object],
        patched: Sequence[Object] = (),
    ) -> None:
        self.body, self.resource, self.memo, self._redact, self._others = body, resource, memo, redact, others
        self._secret = [(each, paths) for each in (body, *others, *patched) if (paths := redacted_paths(each, redact))]
        self.has_secrets = bool(self._secret)
        self.unconverted = why_unconverted(body)

    @property
    def key(self) -> tuple[Resource, str | None, str]:
        return self.resource, self.body["metadata"].get("namespace"), self.body["metadata"]["name"]

    @property
    def secret_bodies(self) -> list[Object]:
        return [body for body, _ in self._secret]

    @cached_property
    def encoded(self) -> bytes:
        return encode_within_limit(without_bookkeeping(self.body))

    def with_body(self, body: Object, *patched: Object) -> "HandlerObject":
        return HandlerObject(body, self.resource, self.memo, self._redact, self._others, patched)

    def logger(self, **fields: Any) -> ObjectLogger:
        return ObjectLogger(self.body, self.scrub if self.has_secrets else None, **fields)

    def keep_secret(self, body: Object) -> None:
        """Also hide the values of a later state, which a daemon sees in its arguments."""
        if self.has_secrets:
            self._texts = self._texts | secret_texts(body, redacted_paths(body, self._redact))

    def scrub(self, text: str, patch: Object | None = None) -> str:
        """The text without secret values: the object's, the others', and those that the patch would set."""
        return scrubbed(text, self._texts | secret_texts(patch, redacted_paths(self.body, self._redact)))

    @cached_property
    def _texts(self) -> set[str]:
        return {text for body, paths in self._secret for text in secret_texts(body, paths)}
