"""Finding a parent's children in the stores: its own, and those that an earlier parent of its name has left."""

from collections.abc import Collection, Iterator, Mapping

from hookop.children.owned import is_child_of, is_left_for, mark_of, title_of
from hookop.controller.informer import Delta, Informer
from hookop.controller.store import Entry, Key, KeySets
from hookop.core.annotations import Identity
from hookop.core.documents import Object, controller_of
from hookop.core.resources import Resource


class ChildIndex:
    """Goes by the parent's kind and name, as a restore changes every uid."""

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._kinds: Collection[Resource] = ()
        self._informers: Mapping[Resource, Informer] = {}
        self._by_parent: dict[Resource, KeySets] = {}

    def cover(self, parents: Collection[Resource], informers: Mapping[Resource, Informer]) -> None:
        for kind, index in self._by_parent.items():
            self._informers[kind].store.unindex(index)
        self._kinds, self._informers = parents, dict(informers)
        self._by_parent = {kind: informer.store.index(self._parents_of) for kind, informer in informers.items()}

    def children(self, key: Key, parent: Object, kinds: Collection[Resource]) -> Iterator[Object]:
        for kind in kinds:
            for each in sorted(self._by_parent[kind].get(key, ()), key=lambda k: (k.namespace or "", k.name)):
                child = self._informers[kind].store.read(each.namespace, each.name)
                if child and (is_child_of(parent, child) or is_left_for(parent, child, self._identity)):
                    yield child

    def parents(self, delta: Delta) -> Iterator[Key]:
        """A trigger: the child's parent, before and after the change."""
        for entry in filter(None, (delta.old, delta.new)):
            yield from self._parents_of(entry)

    def _parents_of(self, entry: Entry) -> Iterator[Key]:
        owner = entry.metadata["owner"]
        title = title_of(owner, owner["name"]) if owner else mark_of(entry.body, self._identity)
        return _named(title, entry.metadata["namespace"], self._kinds)


def parent_of(identity: Identity, child: Object, kinds: Collection[Resource]) -> Key | None:
    """The parent that `ChildIndex` would file it under."""
    title = title_of(owner, owner["name"]) if (owner := controller_of(child)) else mark_of(child, identity)
    return next(_named(title, child["metadata"].get("namespace"), kinds), None)


def _named(title: str, namespace: str | None, kinds: Collection[Resource]) -> Iterator[Key]:
    named, name, *_ = [*title.split("/"), ""]
    for kind in kinds:
        if named == f"{kind.kind}.{kind.group}".rstrip("."):
            yield Key(kind, namespace if kind.namespaced else None, name)
