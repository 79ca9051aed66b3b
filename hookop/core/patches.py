"""JSON patches (RFC 6902): the only kind that can be made conditional on any field, on any subresource."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from hookop.core.documents import Object, Path, encode, lookup, merged

Operation = dict[str, Any]

# These vanish with their last key, which is no edit to any other key.
_KEYED = (("metadata", "labels"), ("metadata", "annotations"))
# Testing a value sends it, and a request may have 3 MiB.
_MAX_TESTED_BYTES = 64 * 1024


@lru_cache(maxsize=256)  # the same few paths are in every write
def pointer(path: Path) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path)


def expect(path: Path, value: Any) -> Operation:
    """Fail unless the value is there. For the API server, None also matches an absent key."""
    return {"op": "test", "path": pointer(path), "value": value}


def unchanged(seen: Object, path: Path) -> Operation:
    """Fail unless the value at `path` is still the one `seen`."""
    value = lookup(seen, path)
    if value is None and lookup(seen, path[:-1]) is None:
        return expect(path[:-1], None)  # a test under a missing parent fails
    if _is_testable(value) and len(encode(value)) <= _MAX_TESTED_BYTES:
        return expect(path, value)
    return expect(("metadata", "resourceVersion"), seen["metadata"]["resourceVersion"])


def overwritten(current: Object, patch: Object, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The values that a merge patch would replace, with None for one that is absent. Lists count as single values."""
    for key, value in patch.items():
        here, now = (*path, key), current.get(key)
        if isinstance(value, dict) and (isinstance(now, dict) or (now is None and here in _KEYED)):
            yield from overwritten(now or {}, value, here)
        else:
            yield here, now


def conflicts(current: Object, patch: Object, seen: Sequence[Object]) -> list[Path]:
    """Where a merge patch would change a value that none of the states `seen` by its author had."""
    return [
        path
        for path, now in overwritten(current, patch)
        if all(lookup(each, path) != now for each in seen) and merged(now, lookup(patch, path)) != now
    ]


def from_merge_patch(seen: Object, patch: Object, path: Path = ()) -> Iterator[Operation]:
    """Operations that do what the merge patch would, or fail because the object is no longer as `seen`.

    Values that look unchanged are written all the same: `seen` may be older than another's write to them.
    """
    for key, value in patch.items():
        here, current = (*path, key), seen.get(key)
        if isinstance(value, dict) and isinstance(current, dict):
            yield from from_merge_patch(current, value, here)
        elif isinstance(value, dict):
            yield expect(here, current)  # or this would replace a mapping that someone has just added
            yield {"op": "add", "path": pointer(here), "value": merged(None, value)}
        else:
            yield {"op": "add", "path": pointer(here), "value": value}
            if value is None:  # added first, since removing an absent key is an error
                yield {"op": "remove", "path": pointer(here)}


def _is_testable(value: Any) -> bool:
    """The API server compares JSON text, so not what Go may spell otherwise; and it trips over a null inside."""
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return all(each is not None and _is_testable(each) for each in inner)
    if isinstance(value, float):
        return 1e-4 <= abs(value) < 1e15 and not value.is_integer()
    return not isinstance(value, str) or not ("\b" in value or "\f" in value)
