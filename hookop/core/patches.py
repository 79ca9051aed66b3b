"""JSON patches (RFC 6902): the only kind that can be made conditional on any field, on any subresource."""

from collections.abc import Iterator
from typing import Any

from hookop.core.documents import Object, Path, merged

Operation = dict[str, Any]


def pointer(path: Path) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path)


def expect(path: Path, value: Any) -> Operation:
    """Fail unless the value is there. For the API server, None also matches an absent key."""
    return {"op": "test", "path": pointer(path), "value": value}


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
