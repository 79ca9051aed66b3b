"""Which of an object's values are secret, and taking them out of a text."""

import base64
import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from hookop.core.annotations import is_hookop_key
from hookop.core.documents import Object, Path, decode, lookup
from hookop.core.essence import field_of

ANY_KEY = "*"

_SECRET_VALUES = (("data", ANY_KEY), ("stringData", ANY_KEY))
# Shorter values match all over innocent text, and taking them out would give them away.
_MIN_SECRET_LENGTH = 4
# Where kubectl, kopf, Metacontroller and others keep an earlier state of the object, as JSON in a string.
_COPIES = (("metadata", "annotations", ANY_KEY), ("status", ANY_KEY, "last-handled-configuration"))
# One tool's copy may hold another's.
_MAX_COPY_DEPTH = 2
# Once for each copy, once as the object is printed, and once as an error that holds that text is.
_MAX_QUOTINGS = _MAX_COPY_DEPTH + 2
# Each round of quoting multiplies the spellings, so a long value gets fewer, and a long copy is hidden whole.
_MAX_QUOTED_SIZE = 256 * 1024
_LONG_COPY = 2048
_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}


def redacted_paths(body: Object, configured: Sequence[Path]) -> Sequence[Path]:
    """The patterns for one object: a Secret's values are secret whatever the settings say."""
    is_secret = body.get("kind") == "Secret" and body.get("apiVersion") == "v1"
    return (*configured, *_SECRET_VALUES) if is_secret else configured


def secret_texts(body: Object | None, redact: Sequence[Path]) -> set[str]:
    """Every way in which a message may spell the body's secret values, the earlier ones in its copies included."""
    values = set(_values(body, redact)) if redact else ()
    return {form for value in values for form in _spellings(value) if len(form) >= _MIN_SECRET_LENGTH}


def scrubbed(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[redacted]")
    return text


def secret_paths(value: Any, field: Path, redact: Sequence[Path]) -> Iterator[Path]:
    """Where, in the `value` of the scope at `field`, the patterns of `redact` find something, or a copy of it."""
    yield from _matches(value, field, redact)
    for path, copy in _copies(value, field) if redact else ():
        if any(_values(copy, redact, _MAX_COPY_DEPTH - 1)):
            yield path


def _copies(value: Any, field: Path) -> Iterator[tuple[Path, Object]]:
    for path in _matches(value, field, _COPIES):
        if not (path and is_hookop_key(str(path[-1]))) and (copy := _copy_in(lookup(value, path))):
            yield path, copy


def _matches(value: Any, field: Path, patterns: Iterable[Path]) -> Iterator[Path]:
    field = field_of(field)
    for pattern in patterns:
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


def _copy_in(text: Any) -> Object | None:
    if not isinstance(text, str) or not text.lstrip().startswith("{"):
        return None
    try:
        copy: Object = decode(text.encode(errors="replace"))
    except ValueError:
        return None
    return copy


def _values(document: Any, redact: Sequence[Path], depth: int = _MAX_COPY_DEPTH) -> Iterator[str]:
    """The secret values of an object, and of the copies in it."""
    for path in _matches(document, (), redact):
        yield from _texts(lookup(document, path))
    for path, copy in _copies(document, ()) if depth else ():
        yield from (found := list(_values(copy, redact, depth - 1)))
        if found and len(text := lookup(document, path)) > _LONG_COPY:
            yield text


def _texts(value: Any) -> Iterator[str]:
    waiting = [value]  # not by recursion: nothing has checked how deep a copy is
    while waiting:
        if isinstance(value := waiting.pop(), dict | list):
            waiting += value.values() if isinstance(value, dict) else value
        elif value is not None and not isinstance(value, bool):
            yield str(value)


def _spellings(value: str) -> set[str]:
    """As it is stored and as it is once decoded, and as either looks after each round of quoting."""
    forms, raw = {value}, set()
    with contextlib.suppress(ValueError):
        decoded = base64.b64decode(value, validate=True)
        raw.add(repr(decoded)[2:-1])
        forms.add(decoded.decode().strip())
    latest = forms
    for _ in range(_MAX_QUOTINGS):
        latest = ({quoted for form in latest for quoted in _quoted(form)} | raw) - forms
        forms |= latest
        if sum(map(len, latest)) > _MAX_QUOTED_SIZE:
            break
    return forms


def _quoted(text: str) -> tuple[str, ...]:
    """By Python, which escapes an apostrophe only in a string that also has a quote; and as JSON, by Python and Go."""
    as_json = json.dumps(text, ensure_ascii=False)[1:-1]
    return repr(text)[1:-1], repr(f'"{text}')[2:-1], json.dumps(text)[1:-1], as_json, as_json.translate(_GO_ESCAPES)
