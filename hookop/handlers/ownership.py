"""Making manifests the children of an object. Each helper changes them in place; the caller creates them.

`objs` is a dict, a model of the kubernetes or kubernetes_asyncio client, a pykube object, or any list of them.
What is left out is taken from the object that the running handler was called for.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hookop.core.documents import Object
from hookop.core.essence import parse_field
from hookop.handlers.execution import current_call
from hookop.handlers.manifests import each, ensure, inside, like, metadata_of, read, write

Nested = str | Iterable[str | Sequence[str]] | None

_OWNERS: Any = object()


def adopt(objs: Any, owner: Any = None, *, forced: bool = False, strict: bool = False, nested: Nested = None) -> None:
    """Give them an owner reference, and the owner's namespace, labels and name where they have none of their own."""
    owner, objs = _owner(owner), list(each(objs))
    append_owner_reference(objs, owner)
    harmonize_naming(objs, read(owner, "metadata", "name"), forced=forced, strict=strict)
    adjust_namespace(objs, read(owner, "metadata", "namespace"), forced=forced)
    label(objs, read(owner, "metadata", "labels") or {}, forced=forced, nested=nested)


def label(
    objs: Any, labels: Mapping[str, str | None] = _OWNERS, *, forced: bool = False, nested: Nested = None
) -> None:
    """Add labels, also to the templates at the `nested` paths. Those already there stay, unless `forced`."""
    if labels is _OWNERS:
        labels = read(_owner(None), "metadata", "labels") or {}
    paths = [parse_field(path) for path in ([nested] if isinstance(nested, str) else nested or ())]
    for manifest in each(objs):
        for target in inside(manifest, paths):
            present = ensure(metadata_of(target), "labels", {})
            present.update({key: value for key, value in labels.items() if forced or key not in present})


def harmonize_naming(objs: Any, name: str | None = _OWNERS, *, forced: bool = False, strict: bool = False) -> None:
    """Name the unnamed: `name` plus a random suffix, or with `strict` just `name`."""
    if name is _OWNERS:
        name = read(_owner(None), "metadata", "name")
    if not name:
        raise LookupError("the owner has no name to pass on: give one")
    for metadata in map(metadata_of, each(objs)):
        if forced or not (read(metadata, "name") or read(metadata, "generateName")):
            write(metadata, "name", name if strict else None)
            write(metadata, "generateName", None if strict else f"{name}-")


def adjust_namespace(objs: Any, namespace: str | None = _OWNERS, *, forced: bool = False) -> None:
    """Put those that name no namespace in this one."""
    if namespace is _OWNERS:
        namespace = read(_owner(None), "metadata", "namespace")
    for metadata in map(metadata_of, each(objs)):
        if forced or read(metadata, "namespace") is None:
            write(metadata, "namespace", namespace)


def append_owner_reference(
    objs: Any, owner: Any = None, *, controller: bool | None = True, block_owner_deletion: bool | None = True
) -> None:
    """Have Kubernetes delete them with the owner."""
    reference = build_owner_reference(_owner(owner), controller=controller, block_owner_deletion=block_owner_deletion)
    if missing := [key for key in ("apiVersion", "kind", "name", "uid") if key not in reference]:
        raise ValueError(f"the owner has no {missing[0]}: give an object as the API server returns it")
    for metadata in map(metadata_of, each(objs)):
        references = ensure(metadata, "ownerReferences", [])
        if all(read(other, "uid") != reference["uid"] for other in references):
            references.append(like(metadata, "V1OwnerReference", reference))


def remove_owner_reference(objs: Any, owner: Any = None) -> None:
    """Have them outlive the owner."""
    uid = read(_owner(owner), "metadata", "uid")
    for metadata in map(metadata_of, each(objs)):
        references = ensure(metadata, "ownerReferences", [])
        references[:] = [other for other in references if read(other, "uid") != uid]


def build_object_reference(body: Any) -> Object:
    """As in an Event's `involvedObject`."""
    body = _owner(body)
    fields = {key: read(body, key) for key in ("apiVersion", "kind")}
    fields |= {key: read(body, "metadata", key) for key in ("name", "uid", "namespace")}
    return {key: value for key, value in fields.items() if value}


def build_owner_reference(
    body: Any, *, controller: bool | None = True, block_owner_deletion: bool | None = True
) -> Object:
    """As in `metadata.ownerReferences`."""
    fields = {"controller": controller, "blockOwnerDeletion": block_owner_deletion, **build_object_reference(body)}
    return {key: value for key, value in fields.items() if value is not None and key != "namespace"}


def _owner(given: Any) -> Any:
    if given is not None:
        owners = list(each(given))
        if len(owners) != 1:
            raise TypeError(f"the owner must be one object, not {len(owners)}")
        return owners[0]
    call = current_call.get(None)
    if call is None or call.target is None:
        raise LookupError("outside an object's handler, give the owner")
    return call.body
