"""Triggers: "this change means those keys". An object, its children and its related objects are all queued so."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from hookop.controller.informers import Delta, Informer, Origin
from hookop.controller.store import Key, KeySets
from hookop.controller.workqueue import WorkQueue
from hookop.core.resources import Resource
from hookop.protocol import RelatedRule

Trigger = Callable[[Delta], Iterable[Key]]
Picks = Sequence[tuple[Resource, RelatedRule]]


def connect(informer: Informer, trigger: Trigger, queue: WorkQueue[Key]) -> None:
    def enqueue(delta: Delta) -> None:
        for key in trigger(delta):
            queue.add(key, backlog=delta.origin is Origin.FIRST_LIST)

    informer.on_delta(enqueue)


def itself(delta: Delta) -> Iterable[Key]:
    """Not for our own write: the worker that made it goes on from there."""
    return (delta.key,) if delta.new and delta.origin is not Origin.OWN_WRITE else ()


def owner_among(kinds: Collection[Resource]) -> Trigger:
    """The object's controller, before and after the change."""

    def owners(delta: Delta) -> Iterator[Key]:
        for entry in (delta.old, delta.new):
            if entry and (owner := entry.metadata["owner"]):
                named = owner["apiVersion"].rpartition("/")[0], owner["kind"]
                for kind in (kind for kind in kinds if (kind.group, kind.kind) == named):
                    yield Key(kind, delta.key.namespace if kind.namespaced else None, owner["name"])

    return owners


class Readers:
    """The objects whose picks select it, before or after the change."""

    def __init__(self) -> None:
        self.picks: dict[Key, Picks] = {}
        self._by_spot = KeySets()

    def follow(self, reader: Key, picks: Picks) -> None:
        self._by_spot.move(reader, _spots(self.picks.pop(reader, ())), _spots(picks))
        if picks:
            self.picks[reader] = picks

    def __call__(self, delta: Delta) -> Iterator[Key]:
        resource, namespace, name = delta.key
        spots = [(resource, within, named) for within in (namespace, None) for named in (name, None)]
        for reader in {reader for spot in spots for reader in self._by_spot.get(spot, ())}:
            rules = [rule for kind, rule in self.picks[reader] if kind == resource]
            if any(rule.selects(entry.metadata) for rule in rules for entry in (delta.old, delta.new) if entry):
                yield reader


def _spots(picks: Picks) -> set[tuple[Resource, str | None, str | None]]:
    """Where the picks look, with None for anywhere, so that a change is tested against few readers."""
    return {(resource, rule.namespace, name) for resource, rule in picks for name in rule.names or (None,)}
