"""The API server's `Warning` headers: each is logged once for a kind, with secret values taken out."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

from hookop.core.documents import Object, Path, lookup
from hookop.core.redaction import redacted_paths, scrubbed, secret_texts
from hookop.logs import Once, log

made_from: ContextVar[Callable[[], Iterable[Object]]] = ContextVar("hookop_made_from", default=tuple)
"""The objects whose values may have gone into this task's writes, as a Secret's go into a child."""

_HEADER = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(r"\\(.)")
_URL = re.compile(r"/(?:api|apis/(?P<group>[^/]+))/[^/]+/(?:namespaces/[^/]+/)?(?P<plural>[^/]+)")
_UNKNOWN_FIELD = re.compile(r'unknown field "(.*)"')
_POSITION = re.compile(r"\[\d+\]")


class Warnings:
    def __init__(self, redact: Sequence[Path]) -> None:
        self._redact, self._once = redact, Once()

    def __call__(self, url: str, headers: Iterable[str], answer: Any) -> None:
        """`answer` is the body of the response, whose values an admission policy or a webhook may quote."""
        found = _URL.match(url)
        kind = ".".join(filter(None, (found["plural"], found["group"]))) if found else url
        for text in (_ESCAPE.sub(r"\1", each) for header in headers for each in _HEADER.findall(header)):
            if unknown := _UNKNOWN_FIELD.fullmatch(text):
                if self._once.is_new(f"unknown fields of {kind}", field := _POSITION.sub("[]", unknown[1])):
                    log.warning("The API server does not store %s of %s: the schema has no such field", field, kind)
                continue
            text = scrubbed(text, self._secrets(answer))
            if self._once.is_new(f"warnings about {kind}", _whatever_the_object(text, answer)):
                log.warning("The API server warns about %s: %s", kind, text)

    def _secrets(self, answer: Any) -> set[str]:
        bodies = (body for body in (answer, *made_from.get()()) if isinstance(body, dict))
        return {text for body in bodies for text in secret_texts(body, redacted_paths(body, self._redact))}


def _whatever_the_object(text: str, answer: Any) -> str:
    for key in ("name", "namespace"):
        if isinstance(word := lookup(answer, ("metadata", key)), str):
            text = re.sub(rf"(?<![\w-]){re.escape(word)}(?![\w-])", "*", text)
    return _POSITION.sub("[]", text)
