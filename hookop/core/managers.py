"""Who last wrote an object's bookkeeping, as its `managedFields` tell.

The API server gives a field to whoever last changed its value. So after a `kubectl rollout undo` or a `replace`
that brings back old annotations, they are kubectl's and no longer the operator's.
"""

import contextlib
from collections.abc import Collection, Iterable, Iterator

import orjson

from hookop.core.annotations import Identity
from hookop.core.documents import Object, annotations_of, lookup, merged
from hookop.core.patches import Operation, expect, pointer

_ANNOTATIONS = ("fieldsV1", "f:metadata", "f:annotations")
_FINALIZERS = ("fieldsV1", "f:metadata", "f:finalizers")
_METACONTROLLER = "metacontroller"
# The API server's names for writers that it has lost track of.
_NOBODY = ("before-first-apply", "ancient-changes")
# Stands in for whoever wrote an annotation that the stamp has put back.
_STAND_IN = "not-hookop"


def foreign_annotations(body: Object, identity: Identity) -> dict[str, str]:
    """The counters, progress and sync annotation that someone other than the loop wrote last, each with who."""
    keys, present = identity.keys(body), annotations_of(body)
    loop = (identity.manager, _METACONTROLLER, present.get(keys.writer))
    foreign: dict[str, str] = {}
    own: list[str] = []
    for manager, fields in _owned(body, _ANNOTATIONS):
        for key in keys.state:
            if f"f:{key}" in fields and key in present and manager not in _NOBODY:
                own.append(key) if manager in loop else foreign.setdefault(key, manager)
    return {key: manager for key, manager in foreign.items() if key not in own}


def own_finalizers(body: Object, identity: Identity) -> list[str]:
    """Those on the object that the operator has put there, under its present name for them or an earlier one."""
    present, keys = body["metadata"].get("finalizers") or [], identity.keys(body)
    if present in ([], [keys.finalizer]):
        return list(present)
    names = [keys.finalizer, identity.default_finalizer]
    # Progress names them, as one that the stamp put back or that came with a restore is not the loop's to tell by.
    with contextlib.suppress(ValueError, TypeError, LookupError):
        names += orjson.loads(annotations_of(body)[keys.progress])["finalizers"]
    written = [fields for manager, fields in _owned(body, _FINALIZERS) if manager == identity.manager]
    return [name for name in present if name in names or any(f'v:"{name}"' in fields for fields in written)]


def custom_finalizers(body: Object, identity: Identity) -> tuple[str, ...]:
    """What progress must name for `own_finalizers`."""
    names = {identity.keys(body).finalizer, *own_finalizers(body, identity)}
    return tuple(sorted(names - {identity.default_finalizer}))


def tracking(body: Object, identity: Identity) -> list[Operation]:
    """The API server tracks no writer on an object that has none yet, as one created empty. A first entry starts it."""
    if "managedFields" in body["metadata"]:
        return []
    entry = {"manager": identity.manager, "operation": "Update", "apiVersion": body["apiVersion"]}
    entry |= {"fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:annotations": {".": {}}}}}
    path = ("metadata", "managedFields")
    return [expect(path, None), {"op": "add", "path": pointer(path), "value": [entry]}]


def reassigned(body: Object, *, to_nobody: Collection[str], to_another: Collection[str]) -> list[Object]:
    """The object's `managedFields`, with these annotations in other hands."""

    def with_keys(entry: Object, keys: Collection[str], value: Object | None) -> Object:
        patch = {"fieldsV1": {"f:metadata": {"f:annotations": {f"f:{key}": value for key in keys}}}}
        return dict(merged(entry, patch))

    entries = [with_keys(each, to_nobody, None) if lookup(each, _ANNOTATIONS) else each for each in _entries(body)]
    if to_another:
        new = {"manager": _STAND_IN, "operation": "Update", "apiVersion": body.get("apiVersion")}
        stand_in = next((each for each in entries if each.get("manager") == _STAND_IN), new)
        entries = [each for each in entries if each is not stand_in]
        entries.append(with_keys(stand_in | {"fieldsType": "FieldsV1"}, to_another, {}))
    return entries


def _entries(body: Object) -> list[Object]:
    entries = body["metadata"].get("managedFields")
    return [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []


def _owned(body: Object, section: tuple[str, ...]) -> Iterator[tuple[str, Object]]:
    for entry in _entries(body):
        if isinstance(fields := lookup(entry, section), dict):
            yield str(entry.get("manager")), fields


def version_written(body: Object, identity: Identity, keys: Iterable[str]) -> str | None:
    """The apiVersion at which these annotations were last written, which release 0.1.0 did not record itself."""
    paths = [("fieldsV1", "f:metadata", "f:annotations", f"f:{key}") for key in keys]
    entries = body["metadata"].get("managedFields") or ()
    writers = [entry for entry in entries if any(lookup(entry, path) is not None for path in paths)]
    last: Object = max(
        writers, key=lambda each: (each.get("manager") == identity.manager, each.get("time", "")), default={}
    )
    version: str | None = last.get("apiVersion")
    return version
