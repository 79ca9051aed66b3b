"""Which of an object's values are secret, and taking them out of a text."""

import base64
import binascii
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from hookop.core.documents import Object, Path, leaves, lookup
from hookop.core.essence import field_of

ANY_KEY = "*"

_SECRET_VALUES = (("data", ANY_KEY), ("stringData", ANY_KEY))
# Shorter values match all over innocent text, and taking them out would give them away.
_MIN_SECRET_LENGTH = 4


def redacted_paths(body: Object, configured: Sequence[Path]) -> Sequence[Path]:
    """The patterns for one object: a Secret's values are secret whatever the settings say."""
    is_secret = body.get("kind") == "Secret" and body.get("apiVersion") == "v1"
    return (*configured, *_SECRET_VALUES) if is_secret else configured


def secret_texts(body: Object | None, redact: Iterable[Path]) -> set[str]:
    """Every way in which a message may spell the body's secret values."""
    values = [text for path in secret_paths(body, (), redact) for text in _texts(lookup(body, path))]
    return {form for value in values for form in _spellings(value) if len(form) >= _MIN_SECRET_LENGTH}


def scrubbed(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[redacted]")
    return text


def secret_paths(value: Any, field: Path, redact: Iterable[Path]) -> Iterator[Path]:
    """Where, in the `value` of the scope at `field`, the patterns of `redact` find something."""
    field = field_of(field)
    for pattern in redact:
        if all(wanted in (key, ANY_KEY) for wanted, key in zip(pattern, field, strict=False)):
            yield from _expand(value, pattern[len(field) :], ())


def _expand(value: Any, pattern: Path, path: Path) -> Iterator[Path]:
    if value is None:
        return
    if not pattern or isinstance(value, list):  # a list is one value, so a path into it hides it whole
        yield path
    elif isinstance(value, dict):
        for key in value if pattern[0] == ANY_KEY else pattern[:1]:
            yield from _expand(value.get(key), pattern[1:], (*path, key))


def _texts(value: Any) -> list[str]:
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    if isinstance(value, dict):
        return [text for _, leaf in leaves(value) if leaf != {} for text in _texts(leaf)]
    return [] if value is None or isinstance(value, bool) else [str(value)]


def _spellings(value: str) -> set[str]:
    """As it is stored, as it is once decoded, and as Python and JSON would print either."""
    texts, forms = {value}, set()
    try:
        decoded = base64.b64decode(value, validate=True)
        forms.add(repr(decoded)[2:-1])
        texts.add(decoded.decode().strip())
    except (binascii.Error, ValueError):
        pass
    return forms | {form for text in texts for form in (text, repr(text)[1:-1], json.dumps(text)[1:-1])}
