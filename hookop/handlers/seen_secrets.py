"""The secret values that a handler has read or written with `client`, to keep them out of what is said about it."""

from collections.abc import Sequence
from contextvars import ContextVar

import orjson

from hookop.core.documents import Object, Path
from hookop.core.redaction import ANY_KEY, redacted_paths, scrubbed, secret_texts

seen_secrets: ContextVar["SeenSecrets | None"] = ContextVar("hookop_seen_secrets", default=None)
"""Those of the running handler, whose sub-handlers may have them in their closures."""


class SeenSecrets:
    """Any thread may use it. A value's spellings are worked out only when there is something to say."""

    def __init__(self, redact: Sequence[Path]) -> None:
        self._redact = redact
        self._texts: dict[bytes, set[str] | None] = {}

    def note(self, body: object) -> None:
        if isinstance(body, dict) and (paths := redacted_paths(body, self._redact)):
            # No more of it than is secret, so that a daemon which polls an object keeps one copy.
            fields = {"apiVersion", "kind", *(path[0] if path else ANY_KEY for path in paths)}
            kept = {key: value for key, value in body.items() if key in fields or ANY_KEY in fields}
            self._texts.setdefault(orjson.dumps(kept), None)

    def bodies(self) -> list[Object]:
        return [orjson.loads(encoded) for encoded in self._texts.copy()]

    def scrub(self, text: str) -> str:
        secrets: set[str] = set()
        for encoded, texts in self._texts.copy().items():
            if texts is None:
                body = orjson.loads(encoded)
                texts = self._texts[encoded] = secret_texts(body, redacted_paths(body, self._redact))
            secrets |= texts
        return scrubbed(text, secrets)
