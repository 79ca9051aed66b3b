"""Parents, children and related objects: which belong together, and whether a child is as it was applied."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson

from hookop.core.annotations import Identity
from hookop.core.documents import Object, annotations_of, controller_of
from hookop.core.resources import Resource
from hookop.protocol import Grouped, Strategy

# Applying what does not exist takes `create` as well as `patch`.
CHILD_VERBS = ("get", "list", "watch", "create", "patch", "delete")
RELATED_VERBS = ("list", "watch")


@dataclass(frozen=True, slots=True)
class OwnedKinds:
    """The kinds that one kind's sync handlers own and read."""

    parent: Resource
    children: Mapping[Resource, Strategy] = field(default_factory=dict)
    related: Sequence[Resource] = ()
    reads_children: bool = True

    def child_kind(self, body: Object) -> Resource | None:
        return next((kind for kind in self.children if is_of(kind, body)), None)

    @property
    def has_secrets(self) -> bool:
        return any((kind.group, kind.kind) == ("", "Secret") for kind in (self.parent, *self.children, *self.related))


def is_of(kind: Resource, body: Object) -> bool:
    return (body.get("apiVersion"), body.get("kind")) == (kind.api_version, kind.kind)


def child_label(identity: Identity) -> str:
    """On every child, so that a watch can ask for children alone."""
    return f"{identity.prefix}/child"


def origin_key(identity: Identity) -> str:
    """A child's annotation, `digest:id`: its manifest's digest, and the handler that returned it."""
    return f"{identity.prefix}/origin"


def origin_of(child: Object, identity: Identity) -> str:
    return annotations_of(child).get(origin_key(identity), "")


def place_of(body: Object) -> tuple[str, str, str | None, str]:
    """What no two objects share at one time."""
    return body["apiVersion"], body["kind"], body["metadata"].get("namespace") or None, body["metadata"]["name"]


def name_under(parent: Object, body: Object) -> str:
    """`name`, or `namespace/name` outside the parent's namespace."""
    namespace, name = body["metadata"].get("namespace"), str(body["metadata"]["name"])
    return f"{namespace}/{name}" if namespace and namespace != parent["metadata"].get("namespace") else name


def title_under(parent: Object, body: Object) -> str:
    return f"{body['kind']} {name_under(parent, body)}"


def grouped(parent: Object, bodies: Iterable[Object]) -> Grouped:
    groups: Grouped = {}
    for body in bodies:
        groups.setdefault(f"{body['kind']}.{body['apiVersion']}", {})[name_under(parent, body)] = body
    return groups


def ungrouped(groups: Grouped | None) -> list[Object]:
    """The keys differ with Metacontroller's hook version, so only the objects themselves are read."""
    return [body for group in (groups or {}).values() for body in group.values()]


def is_as_applied(child: Object, manifest: Object, identity: Identity) -> bool:
    """Whether this manifest was the last applied, and nobody has touched its fields since.

    Values cannot tell, as the server defaults and respells them. But whoever changes or removes a field takes it
    out of the applier's managedFields.
    """
    if origin_of(child, identity) != origin_of(manifest, identity):
        return False
    metadata = {key: manifest["metadata"].get(key) for key in ("labels", "annotations", "finalizers")}
    content = {key: value for key, value in manifest.items() if key not in ("apiVersion", "kind")}
    return any(_holds(fields, content | {"metadata": metadata}) for fields in _applied_fields(child, identity))


def our_part(child: Object, identity: Identity) -> object:
    """All of a child by which `is_as_applied` and its parent's claim on it are decided."""
    metadata = child["metadata"]
    standing = metadata["uid"], metadata.get("deletionTimestamp"), controller_of(child)
    return *standing, origin_of(child, identity), _applied_fields(child, identity)


def _applied_fields(child: Object, identity: Identity) -> list[Object]:
    entries = child["metadata"].get("managedFields") or ()
    ours = (each for each in entries if (each.get("manager"), each.get("operation")) == (applier(identity), "Apply"))
    return [each.get("fieldsV1") or {} for each in ours]


def applier(identity: Identity) -> str:
    """Not the bookkeeping manager: a child that has handlers of its own is stamped."""
    return f"{identity.manager}.children"


def _holds(fields: Object, value: Any) -> bool:
    if isinstance(value, dict):
        return all(
            inner in (None, {}, []) or ((owned := fields.get(f"f:{key}")) is not None and _holds_part(owned, inner))
            for key, inner in value.items()
        )
    items = [(orjson.loads(key[2:]), owned) for key, owned in fields.items() if key[:2] in ("k:", "v:")]
    return all(any(_is_item(key, item) and _holds_part(owned, item) for key, owned in items) for item in value)


def _holds_part(owned: Object, value: Any) -> bool:
    return not owned or not isinstance(value, dict | list) or _holds(owned, value)  # empty: it is owned whole


def _is_item(key: Any, item: Any) -> bool:
    if isinstance(key, dict) and isinstance(item, dict):
        return all(item.get(name, part) == part for name, part in key.items())  # a part may be a default
    return bool(key == item)
