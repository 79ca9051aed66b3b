"""JSON documents: paths into them, merge patches, and the limit on their depth."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import orjson

Object = dict[str, Any]
Path = tuple[str, ...]

# The API server accepts 10,000 levels, but the codec writes 254 and Python's stack holds about 1,000 frames.
MAX_DEPTH = 100

# Twice what the API server accepts, which leaves room for any list or review around an object.
_MAX_CUT_DEPTH = 20_000
# Text is scanned in pieces, each a few milliseconds' work, so that the scan itself takes little memory.
_PIECE_BYTES = 256 * 1024

# A string that never ends matches too, or each quote in it would start another search to the end.
_STRING_OR_BRACKET = re.compile(rb'"[^"]*+"?|[\[\]{}]')


class TooDeepError(ValueError):
    def __init__(self) -> None:
        super().__init__(f"its JSON is nested more than {MAX_DEPTH} levels deep")


def lookup(document: Any, path: Path) -> Any:
    """The value at `path`, or None where there is none."""
    for key in path:
        if not isinstance(document, dict):
            return None
        document = document.get(key)
    return document


def replaced(document: Any, values: Mapping[Path, Any]) -> Any:
    """A copy with each value at its path; it shares whatever lies off those paths."""
    if not values:
        return document
    if () in values:
        return values[()]
    by_key: dict[str, dict[Path, Any]] = {}
    for path, value in values.items():
        by_key.setdefault(path[0], {})[path[1:]] = value
    parent = document if isinstance(document, dict) else {}
    return parent | {key: replaced(parent.get(key), inner) for key, inner in by_key.items()}


def merged(document: Any, patch: Any) -> Any:
    """The result of a merge patch (RFC 7386); it shares whatever the patch leaves alone."""
    if not isinstance(patch, dict):
        return patch
    result = dict(document) if isinstance(document, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def leaves(document: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every value that is not a mapping with keys, with its path. Lists count as single values."""
    if isinstance(document, dict) and document:
        for key, value in document.items():
            yield from leaves(value, (*path, key))
    else:
        yield path, document


def annotations_of(document: Mapping[str, Any]) -> dict[str, str]:
    return document["metadata"].get("annotations") or {}


def name_under(parent: Object, body: Object) -> str:
    """`name`, or `namespace/name` outside the parent's namespace."""
    namespace, name = body["metadata"].get("namespace"), str(body["metadata"]["name"])
    return f"{namespace}/{name}" if namespace and namespace != parent["metadata"].get("namespace") else name


def controller_of(body: Object) -> Object | None:
    return next((owner for owner in body["metadata"].get("ownerReferences") or () if owner.get("controller")), None)


def version_of(document: Mapping[str, Any]) -> int:
    """The resourceVersion as a number, which orders the states of one object; 0 where it is not one."""
    version = document["metadata"].get("resourceVersion")
    return int(version) if isinstance(version, str) and version.isdecimal() and len(version) < 40 else 0


def encode(document: Any) -> bytes:
    """Canonical JSON: equal documents give equal bytes."""
    try:
        return orjson.dumps(document, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError as error:
        if "Recursion limit" in str(error):
            raise TooDeepError from None
        raise


def encode_within_limit(document: Any) -> bytes:
    encoded = encode(document)
    # Counting brackets is far cheaper than walking, and clears nearly every object.
    if encoded.count(b"{") + encoded.count(b"[") > MAX_DEPTH and deeper_than(document, MAX_DEPTH):
        raise TooDeepError
    return encoded


def decode(text: bytes) -> Any:
    """Parse JSON. What is too deep to parse is cut, still past the limit, so its neighbours survive it."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "depth" not in str(error) and "recursion" not in str(error):
            raise
    return orjson.loads(_cut(text))  # out here, as the error holds a copy of the text


def structure_sizes(text: bytes) -> Iterator[int]:
    """A running count of the bytes of JSON that are neither blank nor inside a string. The last is the whole."""
    size, in_string, rest = 0, False, b""
    for start in range(0, len(text), _PIECE_BYTES):
        piece = _without_escaped_quotes(rest + text[start : start + _PIECE_BYTES])
        rest = b"\\" if piece.endswith(b"\\") else b""  # what it escapes is in the next piece
        parts = piece.split(b'"')
        size += len(b"".join(parts[in_string::2]).translate(None, b" \t\r\n")) + len(parts) - 1
        in_string ^= len(parts) % 2 == 0
        yield size


def encode_cut(document: Any) -> bytes:
    """Encode a document of any depth; one that is too deep is cut, still past the limit."""
    try:
        return orjson.dumps(document)
    except orjson.JSONEncodeError:
        return orjson.dumps(_pruned(document, 2 * MAX_DEPTH))


def deeper_than(document: Any, limit: int) -> bool:
    """Whether a mapping or a list has more than `limit` levels."""
    level = [document]
    for _ in range(limit):
        children = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
        if not level:
            return False
    return True


def _pruned(document: Any, depth: int) -> Any:
    if isinstance(document, dict):
        return {key: _pruned(value, depth - 1) for key, value in document.items()} if depth else None
    if isinstance(document, list):
        return [_pruned(value, depth - 1) for value in document] if depth else None
    return document


def _without_escaped_quotes(text: bytes) -> bytes:
    """Of the same length, and every quote in it starts or ends a string."""
    if b"\\" not in text:  # far quicker to find out than either search below
        return text
    return text.replace(b"\\\\", b"__").replace(b'\\"', b"__")


def _cut(text: bytes) -> bytes:
    kept, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(_without_escaped_quotes(text)):
        first = text[token.start()]
        if first in b"[{":
            depth += 1
            if depth == 2 * MAX_DEPTH:
                kept.append(text[start : token.start()] + b"null")
            elif depth > _MAX_CUT_DEPTH:
                break
        elif first in b"]}":
            if depth == 2 * MAX_DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*kept, text[start:]]) if depth < 2 * MAX_DEPTH else text  # which fails again


def replacing(old: Any, new: Any) -> Any:
    """The merge patch that leaves `new` in place of `old`, and nothing of `old`."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return dict.fromkeys(old) | {key: replacing(old.get(key), value) for key, value in new.items()}
