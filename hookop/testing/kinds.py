"""The kinds that handlers name, with no cluster to ask: defined ones, built-in ones, and a guess at the rest."""

import re
from collections.abc import Iterable

from hookop.core.copying import replace
from hookop.core.documents import Object
from hookop.core.resources import Resource, Selector
from hookop.core.usual import USUAL
from hookop.models.definition import Definition, plural_of

_VERBS = frozenset({"get", "list", "watch", "create", "update", "patch", "delete"})
_BUILT_IN = [replace(each, verbs=_VERBS) for each in USUAL]


class Kinds:
    """`served` grows as kinds are met, so a word means the same kind each time."""

    def __init__(self, definitions: Iterable[Definition]) -> None:
        self._definitions = {each.name: each for each in definitions}
        defined = (each.resource(version) for each in self._definitions.values() for version in each.models)
        self.served = [*defined, *_BUILT_IN]
        self.guessed: set[Resource] = set()
        """Those of which only a name is known, and no object."""

    def definition(self, resource: Resource) -> Definition | None:
        return self._definitions.get(resource.name)

    def of(self, body: Object, *, namespaced: bool) -> Resource:
        """The kind of an object. `namespaced` counts only for one that is not known."""
        typed = body["apiVersion"], body["kind"]
        if (found := next((each for each in self.served if (each.api_version, each.kind) == typed), None)) is None:
            self.served.append(found := as_written(body, namespaced=namespaced))
        return found

    def named(self, selector: Selector, *, namespaced: bool = True) -> Resource:
        """Of a selector that means one kind."""
        if found := selector.select(self.served):
            return found[0]
        given = selector.any_name if isinstance(selector.any_name, str) else None
        word = given or selector.plural or selector.kind or selector.singular or selector.shortcut or ""
        singular = selector.singular or (selector.kind or (word if word[:1].isupper() else _singular(word))).lower()
        kind = selector.kind or (word if word[:1].isupper() else singular.capitalize())
        guess = Resource(
            "example.com" if selector.group is None else selector.group,
            selector.version or "v1",
            selector.plural or (word if word.islower() and word.endswith("s") else plural_of(kind)),
            kind=kind,
            singular=singular,
            shortcuts=frozenset({word.lower(), *filter(None, [selector.shortcut])}),
            subresources=frozenset({"status"}),
            namespaced=namespaced,
            verbs=_VERBS,
        )
        self.served.append(guess)
        self.guessed.add(guess)
        return guess

    def rename(self, resource: Resource, selector: Selector) -> Resource:
        """Have the kind of a given object answer to a name that cannot be told from it, such as a short one."""
        word = selector.any_name if isinstance(selector.any_name, str) else selector.shortcut
        plural = selector.plural or resource.plural
        renamed = replace(resource, plural=plural, shortcuts=resource.shortcuts | {(word or plural).lower()})
        if resource in _BUILT_IN or self.definition(resource) or selector.select(self.served):
            return resource
        if selector.select([renamed]):
            self.served[self.served.index(resource)] = renamed
            return renamed
        return resource


def as_written(body: Object, *, namespaced: bool) -> Resource:
    """The kind of a manifest, under each plural that it is likely to have."""
    group, _, version = body["apiVersion"].rpartition("/")
    kind = body["kind"]
    shortcuts = frozenset({f"{kind.lower()}s"})
    return Resource(group, version, plural_of(kind), kind, kind.lower(), shortcuts, namespaced=namespaced, verbs=_VERBS)


def _singular(plural: str) -> str:
    return re.sub(r"(?<=ss|.x|ch|sh)es$|(?<!s)s$", "", re.sub(r"ies$", "y", plural))
