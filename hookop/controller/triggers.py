"""Triggers: "this change means those keys". An object, its children and its related objects are all queued so."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from hookop.controller.informer import Delta, Informer, Origin
from hookop.controller.store import Key, KeySets
from hookop.controller.workqueue import WorkQueue
from hookop.core.resources import Resource
from hookop.protocol import RelatedRule

Trigger = Callable[[Delta], Iterable[Key]]
Picks = Sequence[tuple[Resource, RelatedRule]]


def connect(informer: Informer, trigger: Trigger, queue: WorkQueue[Key], *, backlog: bool = False) -> None:
    """`backlog`: one change may concern thousands, and edits should not wait for them."""

    def enqueue(delta: Delta) -> None:
        for key in trigger(delta):
            queue.add(key, backlog=backlog or delta.origin is Origin.FIRST_LIST)

    informer.on_delta(enqueue)


def itself(delta: Delta) -> Iterable[Key]:
    """Not for our own write: the worker that made it goes on from there."""
    return (delta.key,) if delta.new and delta.origin is not Origin.OWN_WRITE else ()


class Readers:
    """The objects whose picks select it, before or after the change."""

    def __init__(self) -> None:
        self.picks: dict[Key, Picks] = {}
        self._spots: dict[Key, set[Hashable]] = {}
        self._by_spot = KeySets()
        self._by_label: set[Resource] = set()

    def follow(self, reader: Key, picks: Picks) -> None:
        self._by_spot.move(
            reader, self._spots.pop(reader, ()), spots := {each for pick in picks for each in self._rarest(*pick)}
        )
        self.picks.pop(reader, None)
        if picks:
            self.picks[reader], self._spots[reader] = picks, spots

    def __call__(self, delta: Delta) -> Iterator[Key]:
        resource, namespace, name = delta.key
        marks: list[Hashable] = [name, None]
        if resource in self._by_label:  # else nothing need be decoded
            marks += [
                pair for each in (delta.old, delta.new) if each for pair in (each.metadata["labels"] or {}).items()
            ]
        spots = [(resource, within, mark) for within in (namespace, None) for mark in marks]
        for reader in {reader for spot in spots for reader in self._by_spot.get(spot, ())}:
            rules = [rule for kind, rule in self.picks[reader] if kind == resource]
            if any(rule.selects(entry.metadata) for rule in rules for entry in (delta.old, delta.new) if entry):
                yield reader

    def _rarest(self, resource: Resource, rule: RelatedRule) -> list[Hashable]:
        """Where a pick looks, so that a change is tested against few readers: at names, at labels, or anywhere.

        Of `app=web,tenant=a` one label is enough to be woken by. It takes the one that the fewest others have taken.
        """
        choices: Sequence[Sequence[Hashable]] = [rule.names or [None]]
        if rule.label_selector and (groups := rule.label_selector.required()):
            choices = groups
            self._by_label.add(resource)
        spots: Iterable[list[Hashable]] = ([(resource, rule.namespace, mark) for mark in marks] for marks in choices)
        return min(spots, key=lambda each: sum(len(self._by_spot.get(spot, ())) for spot in each))
