"""What counts as a change: an object's essence, and the part of it that one handler watches."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hookop.core.annotations import is_hookop_key
from hookop.core.documents import Object, Path, lookup

_NOT_ESSENTIAL = frozenset({"apiVersion", "kind", "metadata", "status"})
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_KOPF_PREFIX = "kopf.zalando.org"
_KOPF_MARKER = "/kopf-managed"
_LESS = ("",)

# These move with every write, hookop's own included, so a handler on them would never rest.
_RESTLESS = (("metadata", "resourceVersion"), ("metadata", "managedFields"))


def essence(body: Mapping[str, Any]) -> Object:
    """All that users declare: everything but identity, status and operators' bookkeeping."""
    result = {key: value for key, value in body.items() if key not in _NOT_ESSENTIAL}
    metadata, kept = body.get("metadata") or {}, {}
    if labels := metadata.get("labels"):
        kept["labels"] = labels
    if annotations := _declared(metadata.get("annotations") or {}):
        kept["annotations"] = annotations
    if kept:
        result["metadata"] = kept
    return result


def scope(body: Mapping[str, Any], field: Path) -> Any:
    """The value at `field`, or the whole essence for the empty path."""
    if not field:
        return essence(body)
    if field[:1] == _LESS:
        return _essence_less(body, field[1:])
    if field == ("metadata",) or field[:2] == ("metadata", "annotations"):
        return lookup(essence(body), field)
    return lookup(body, field)


def less(labels: Iterable[str], annotations: Iterable[str]) -> Path:
    """The scope that is the essence less these keys, each whole or a prefix and `*`.

    It is spelt as a path that no field can have, so it gets a counter of its own and any reader can work it out.
    """
    left_out = {f"labels:{key}" for key in labels} | {f"annotations:{key}" for key in annotations}
    return (*_LESS, *sorted(left_out)) if left_out else ()


def field_of(path: Path) -> Path:
    """Where in the object a scope's value lies."""
    return () if path[:1] == _LESS else path


def parse_field(field: str | Sequence[str] | None) -> Path:
    """A dotted path, or a sequence of keys where a key has dots of its own."""
    if field is None:
        return ()
    path = tuple(field.split(".")) if isinstance(field, str) else tuple(field)
    if not path or not all(isinstance(key, str) and key for key in path):
        raise ValueError(f"{field!r} is not a field path: write 'spec.size' or ('metadata', 'labels', 'a.b')")
    if path[:2] in _RESTLESS:
        raise ValueError(f"{field!r} changes with every write, so it cannot be watched")
    return path


def field_key(field: Path) -> str:
    """The path as one unambiguous string."""
    return ".".join(key.replace("\\", "\\\\").replace(".", "\\.") for key in field)


def _essence_less(body: Mapping[str, Any], left_out: Path) -> Object:
    whole, prefixes = set(left_out), tuple(each[:-1] for each in left_out if each.endswith("*"))
    result, metadata = essence(body), {}
    for section, found in result.pop("metadata", {}).items():
        names = ((f"{section}:{key}", key) for key in found)
        if kept := {key: found[key] for name, key in names if name not in whole and not name.startswith(prefixes)}:
            metadata[section] = kept
    return result | ({"metadata": metadata} if metadata else {})


def _declared(annotations: Mapping[str, str]) -> dict[str, str]:
    others = {key: value for key, value in annotations.items() if key != _LAST_APPLIED and not is_hookop_key(key)}
    if not others:
        return others
    kopf_prefixes = {_KOPF_PREFIX}
    kopf_prefixes.update(key.removesuffix(_KOPF_MARKER) for key in annotations if key.endswith(_KOPF_MARKER))
    return {key: value for key, value in others.items() if key.rpartition("/")[0] not in kopf_prefixes}
