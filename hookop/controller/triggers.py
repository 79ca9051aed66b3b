"""The children and related objects that the loop has seen, and the parents to wake when one changes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from hookop.children.owned import controller_of
from hookop.controller.reflector import Reflector
from hookop.controller.store import Entry, Key
from hookop.core.documents import Object, version_of
from hookop.core.resources import Resource
from hookop.protocol import RelatedRule

T = TypeVar("T")
Rules = Sequence[tuple[Resource, RelatedRule]]


class _Held(NamedTuple):
    entry: Entry
    metadata: Object
    """As much as selects it, so that a search decodes nothing."""


class _Shelf:
    """A watch's sink."""

    def __init__(self) -> None:
        self._held: dict[Resource, dict[Key, _Held]] = {}

    def listed(self, watch: Reflector, entries: Mapping[Key, Entry]) -> None:
        held = self._held.setdefault(watch.resource, {})
        for key in [key for key in held if watch.namespace in (None, key.namespace) and key not in entries]:
            self._put(key, None)
        for key, entry in entries.items():
            if key not in held or not entry.version or held[key].entry.version != entry.version:
                self._put(key, entry.body)

    def changed(self, resource: Resource, event_type: str, body: Object) -> None:
        self._put(Key.of(resource, body), None if event_type == "DELETED" else body)

    def _put(self, key: Key, body: Object | None) -> None:
        held = self._held.setdefault(key.resource, {})
        before, after = held.pop(key, None), None
        if body:
            labels = body["metadata"].get("labels")
            after = {"namespace": key.namespace, "name": key.name, "labels": labels, "owner": controller_of(body)}
            held[key] = _Held(Entry.of(body), after)
        self._moved(key, before.metadata if before else None, after)

    def _moved(self, key: Key, before: Object | None, after: Object | None) -> None:
        raise NotImplementedError


class ChildCache(_Shelf):
    def __init__(self, wake: Callable[[Object, str | None], None]) -> None:
        """`wake` is given an owner reference, and the child's namespace."""
        super().__init__()
        self._wake = wake
        self._by_owner: dict[str, set[Key]] = {}
        self._heard: dict[tuple[Resource, str | None], int] = {}

    def of(self, uid: str) -> list[Object]:
        keys = sorted(self._by_owner.get(uid, ()), key=lambda key: (key.namespace or "", key.name))
        return [self._held[key.resource][key].entry.body for key in keys]

    def changed(self, resource: Resource, event_type: str, body: Object) -> None:
        key, version = Key.of(resource, body), version_of(body)
        self._heard[resource, key.namespace] = version
        known = self._held[resource].get(key)
        if not (known and 0 < version <= known.entry.version):  # our own write has brought a later state
            super().changed(resource, event_type, body)

    def written(self, resource: Resource, body: Object) -> None:
        """Take a reply to our own write, unless the watch is past it: it may have seen the child go again."""
        key = Key.of(resource, body)
        if version_of(body) > self._heard.get((resource, key.namespace), 0):
            self._put(key, body)

    def deleted(self, resource: Resource, body: Object) -> None:
        """Take our own deletion. If a finalizer holds the child, the watch brings it back."""
        key = Key.of(resource, body)
        if (known := self._held[resource].get(key)) and known.entry.version == version_of(body):
            self._put(key, None)

    def _moved(self, key: Key, before: Object | None, after: Object | None) -> None:
        if before and (owner := before["owner"]):
            _discard(self._by_owner, owner["uid"], key)
            self._wake(owner, key.namespace)
        if after and (owner := after["owner"]):
            self._by_owner.setdefault(owner["uid"], set()).add(key)
            self._wake(owner, key.namespace)


class RelatedCache(_Shelf):
    def __init__(self, wake: Callable[[Key], None]) -> None:
        super().__init__()
        self._wake = wake
        self._rules: dict[Key, Rules] = {}
        self._readers: dict[object, set[Key]] = {}

    def follow(self, parent: Key, rules: Rules) -> None:
        for spot in _spots(self._rules.pop(parent, ())):
            _discard(self._readers, spot, parent)
        for spot in _spots(rules):
            self._readers.setdefault(spot, set()).add(parent)
        if rules:
            self._rules[parent] = rules

    def rules_of(self, parent: Key) -> list[RelatedRule]:
        return [rule for _, rule in self._rules.get(parent, ())]

    def of(self, parent: Key) -> Iterator[Object]:
        for resource, rule in self._rules.get(parent, ()):
            held = self._held[resource]
            if rule.names is not None and (rule.namespace or not resource.namespaced):
                keys = [Key(resource, rule.namespace, name) for name in rule.names]
            else:
                keys = [key for key, each in held.items() if rule.selects(each.metadata)]
            yield from (held[key].entry.body for key in keys if key in held)

    def _moved(self, key: Key, before: Object | None, after: Object | None) -> None:
        spots = [(key.resource, namespace, name) for namespace in (key.namespace, None) for name in (key.name, None)]
        for parent in {parent for spot in spots for parent in self._readers.get(spot, ())}:
            rules = [rule for resource, rule in self._rules[parent] if resource == key.resource]
            if any(rule.selects(metadata) for rule in rules for metadata in (before, after) if metadata):
                self._wake(parent)


def _spots(rules: Rules) -> set[tuple[Resource, str | None, str | None]]:
    """Where the rules look, with None for anywhere, so that an event is tested against few parents."""
    return {(resource, rule.namespace, name) for resource, rule in rules for name in rule.names or (None,)}


def _discard(index: dict[T, set[Key]], at: T, key: Key) -> None:
    index[at].discard(key)
    if not index[at]:
        del index[at]
