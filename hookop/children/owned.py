"""Parents, children and related objects: which belong together, and the marks by which that is known."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from hookop.core.annotations import Identity
from hookop.core.documents import Object, annotations_of, controller_of, lookup, name_under
from hookop.core.resources import Resource
from hookop.protocol import Grouped, Strategy

# Applying what does not exist takes `create` as well as `patch`.
CHILD_VERBS = ("get", "list", "watch", "create", "patch", "delete")
RELATED_VERBS = ("list", "watch")
HELD = "Some children stay as they are until the create handlers have succeeded"


@dataclass(frozen=True, slots=True)
class OwnedKinds:
    """The kinds that one kind's handlers own and read."""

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


def mark_key(identity: Identity) -> str:
    """A child's annotation, `Kind.group/name/uid`: its parent. Unlike an owner reference, it outlives a restore."""
    return f"{identity.prefix}/parent"


def mark_of(child: Object, identity: Identity) -> str:
    return annotations_of(child).get(mark_key(identity), "")


def mark_for(parent: Object) -> str:
    return f"{title_of(parent, parent['metadata']['name'])}/{parent['metadata']['uid']}"


def title_of(typed: Object, name: str) -> str:
    """`Kind.group/name`, of an object or of an owner reference."""
    return f"{typed['kind']}.{typed['apiVersion'].rpartition('/')[0]}".rstrip(".") + f"/{name}"


def is_child_of(parent: Object, body: Object) -> bool:
    return (owner := controller_of(body)) is not None and owner["uid"] == parent["metadata"]["uid"]


def is_left_for(parent: Object, body: Object, identity: Identity) -> bool:
    """Whether it was the child of an earlier parent of this kind and name, and has no other owner now.

    One that is marked with this parent's own uid has been let go on purpose.
    """
    title, mark = title_of(parent, parent["metadata"]["name"]), mark_of(body, identity)
    if is_child_of(parent, body) or mark == mark_for(parent):
        return False
    applied = lookup(applied_fields(body, identity), ("f:metadata", "f:ownerReferences")) or {}
    for owner in body["metadata"].get("ownerReferences") or ():
        from_manifest = not owner.get("controller") and f'k:{{"uid":"{owner["uid"]}"}}' in applied
        if title_of(owner, owner["name"]) != title and not from_manifest:
            return False
    if mark:
        return f"{mark}/".startswith(f"{title}/")
    return bool(controller_of(body) and origin_of(body, identity))  # made before there was a mark


def is_inherited(parent: Object, child: Object, identity: Identity) -> bool:
    """Whether the child's content is still what an earlier parent gave it."""
    return is_left_for(parent, child, identity) or mark_of(child, identity) not in ("", mark_for(parent))


def place_of(body: Object) -> tuple[str, str, str | None, str]:
    """What no two objects share at one time."""
    return body["apiVersion"], body["kind"], body["metadata"].get("namespace") or None, body["metadata"]["name"]


def title_under(parent: Object, body: Object) -> str:
    return f"{body['kind']} {name_under(parent, body)}"


def grouped(parent: Object, bodies: Iterable[Object]) -> Grouped:
    groups: Grouped = {}
    for body in bodies:
        groups.setdefault(f"{body['kind']}.{body['apiVersion']}", {})[name_under(parent, body)] = body
    return groups


def applied_fields(child: Object, identity: Identity) -> Object:
    """What managedFields has of the last apply, less what others have changed since."""
    entries = child["metadata"].get("managedFields") or ()
    ours = (each for each in entries if (each.get("manager"), each.get("operation")) == (applier(identity), "Apply"))
    return next((each.get("fieldsV1") or {} for each in ours), {})


def applier(identity: Identity) -> str:
    """Not the bookkeeping manager: a child that has handlers of its own is stamped."""
    return f"{identity.manager}.children"
