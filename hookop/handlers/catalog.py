"""The declarations, matched to the kinds that a cluster serves."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from hookop.core.copying import replace
from hookop.core.declarations import Dependencies, Reason
from hookop.core.documents import Path
from hookop.core.resources import AmbiguousResourceError, Resource, Selector
from hookop.errors import DeclarationError
from hookop.handlers.declarations import Declaration, by_id
from hookop.handlers.dependencies import Graph, pickers_of
from hookop.handlers.kinds import ADMISSION_KINDS, HandlerKind
from hookop.handlers.registry import OperatorRegistry, check_same_function, converters, declared
from hookop.models.conversion import Converter
from hookop.models.kind import definition_of

# Short enough to be a DNS label with a number after it.
_MAX_SLUG = 56


class Handler:
    """One function under all the decorators that give it one id (rule 6)."""

    def __init__(
        self,
        declarations: Sequence[Declaration],
        depends: Dependencies | None,
        cleanup_depends: Dependencies | None,
        *,
        awaited: bool,
        awaited_at_creation: bool,
        beside_sync: bool,
    ) -> None:
        """`awaited`: another handler comes after it."""
        for other in declarations[1:]:
            check_same_function(declarations[0], other)
        scopes = {each.scope for each in declarations if each.scope}
        if len(scopes) > 1:
            raise DeclarationError(f"The decorators of {declarations[0].id!r} ignore different keys: name them on one.")
        self.id, self.path = declarations[0].id, next(iter(scopes), ())
        declarations = [replace(each, scope=self.path) for each in declarations]
        self.by_reason = {
            reason: found for reason in Reason if (found := [d for d in declarations if reason in d.traits.reasons])
        }
        self.reasons = frozenset(self.by_reason)
        creating, updating = (self.by_reason.get(reason, []) for reason in (Reason.CREATE, Reason.UPDATE))
        self.has_record = bool(creating or updating)
        self.creates_only_when_set = bool(creating) and all(d.path and d.on_a_change for d in creating)
        self.filters_differ = not all(any(_covers(c, u) for c in creating) for u in updating)
        self.names_old = any(d.filter.old is not None for d in updating)
        self.judges_old = (self.names_old and len(updating) > 1) or any(
            d.filter.value is not None or d.filter.reads(("old", "diff")) for d in updating
        )
        self.guarding = [d for d in self.by_reason.get(Reason.DELETE, ()) if not d.optional]
        self.guards = bool(self.guarding)
        self.behind_filters = [*creating, *updating]
        """The declarations whose filters can hold back work that is owed."""
        self.is_change = any(d.kind is HandlerKind.CHANGE for d in declarations)
        self.catches_up = bool(creating) and (self.is_change or awaited or bool(depends and depends.every))
        self.precedes_updates = bool(creating) and not self.is_change
        self.eager = self.is_change or awaited_at_creation or any(d.eager for d in declarations)
        self.depends, self.cleanup_depends = depends, cleanup_depends
        self.pickers = {reason: pickers_of(declarations, cleanup=reason is Reason.DELETE) for reason in Reason}
        self.beside_sync = beside_sync
        """Its kind has sync handlers, which can make an object read as converged with no progress on it."""


class ResourceHandlers:
    """Everything declared for one kind."""

    def __init__(
        self, resource: Resource, declarations: Sequence[Declaration], converter: Converter | None = None
    ) -> None:
        self.resource, self.declarations, self.converter = resource, declarations, converter
        self.wants_health = any(
            d.defined and d.traits.stamped and definition_of(d.defined).health for d in declarations
        )
        """Its CRD says that an object is in progress until the operator says otherwise."""
        groups, syncing = by_id(d for d in declarations if d.traits.reasons), self.of(HandlerKind.SYNC)
        life, cleanup = Graph(declarations, cleanup=False), Graph(declarations, cleanup=True)
        self.sync_waits = {each: life.of_sync(each) for each in syncing if each.after}
        """For a sync handler, the ids of those that it waits for."""
        waits = {each: found.waits_for for each in declarations if each.traits.reasons and (found := life.of(each.id))}
        awaited = {key for ids in (*waits.values(), *self.sync_waits.values()) for key in ids}
        early = {key for each, ids in waits.items() if Reason.CREATE in each.traits.reasons for key in ids}
        self.changing = [
            Handler(
                group,
                life.of(key),
                cleanup.of(key),
                awaited=key in awaited,
                awaited_at_creation=key in early,
                beside_sync=bool(syncing),
            )
            for key, group in groups.items()
        ]
        self.syncing = syncing
        self.has_inputs = any(each.depends or each.cleanup_depends for each in self.changing)
        self.picking = any(d.related for d in declarations if d.traits.reasons)
        """A change handler has `related=`."""
        self.limited = any(d.limit for d in declarations if d.traits.reasons)
        self.fields: list[Path] = list(dict.fromkeys(handler.path for handler in self.changing if handler.path))
        traits = [declaration.traits for declaration in declarations]
        self.watched, self.written = any(t.watched for t in traits), any(t.written for t in traits)
        self.stamped, self.local = any(t.stamped for t in traits), any(t.local for t in traits)
        self.goes_by_object = not (syncing or converter or self.local or self.has_inputs or self.limited) and not any(
            d.filter.signatures or (d.path and not d.on_a_change) for d in declarations if d.traits.reasons
        )
        """Nothing but an edit gives an object at rest any work, and no result changes what a filter says of it."""

    @cached_property
    def admitting(self) -> Mapping[HandlerKind, Mapping[str, Declaration]]:
        """Mutators and validators, by the last segment of their webhooks' paths."""
        return {kind: _by_slug(self.of(kind)) for kind in ADMISSION_KINDS}

    def of(self, *kinds: HandlerKind) -> list[Declaration]:
        return [declaration for declaration in self.declarations if declaration.kind in kinds]


@dataclass(slots=True)
class Catalog:
    """It only grows, and by replacing what it holds, so any thread may read it."""

    kinds: Mapping[tuple[str, str], ResourceHandlers]
    """By apiVersion and kind."""
    missing: Mapping[Selector, Sequence[Declaration]] = field(default_factory=dict)
    """What handlers name and the cluster does not serve."""
    served: list[Resource] = field(default_factory=list)
    has_wildcards: bool = False

    @classmethod
    def of(cls, registry: OperatorRegistry, resources: Iterable[Resource]) -> "Catalog":
        served = list(resources)
        matched: dict[Resource, list[Declaration]] = {}
        missing: dict[Selector, list[Declaration]] = {}
        for declaration in declared(registry):
            if declaration.selector is None:
                continue
            try:
                found = declaration.selector.select(served)
            except AmbiguousResourceError as error:
                raise DeclarationError(f"Handler {declaration.id!r}: {error}.") from None
            if not found and declaration.selector.specific:
                missing.setdefault(declaration.selector, []).append(declaration)
            for resource in found:
                matched.setdefault(resource, []).append(declaration)
        by_name = converters(registry)
        kinds = [ResourceHandlers(r, group, by_name.get(r.name)) for r, group in matched.items()]
        wild = any(each.selector and not each.selector.specific for each in declared(registry))
        catalog = cls({(each.resource.api_version, each.resource.kind): each for each in kinds}, missing, served, wild)
        catalog._check_one_version_each()
        return catalog

    def __iter__(self) -> Iterator[ResourceHandlers]:
        return iter(self.kinds.values())

    def for_object(self, body: Mapping[str, object]) -> ResourceHandlers | None:
        return self.kinds.get((str(body.get("apiVersion")), str(body.get("kind"))))

    def for_resource(self, resource: Resource) -> ResourceHandlers | None:
        return next((each for each in self if each.resource == resource), None)

    @property
    def may_grow(self) -> bool:
        return bool(self.missing) or self.has_wildcards

    def grow_to(self, later: "Catalog") -> None:
        """Gain what a catalog of the same handlers and more kinds has."""
        self.kinds = {**self.kinds, **{key: each for key, each in later.kinds.items() if key not in self.kinds}}
        self.missing = later.missing
        self.served.extend(later.served[len(self.served) :])  # the picker has this list too

    def foreseen(self, among: Resource | None = None) -> list[ResourceHandlers]:
        """The admission handlers of missing kinds, each under its word taken as a plural, with `*` for what is open.

        A webhook may name a kind that does not exist, and is then called for its very first object.
        """
        found: dict[Resource, list[Declaration]] = {}
        for selector, declarations in self.missing.items():
            word = selector.plural or selector.any_name
            if not (isinstance(word, str) and re.fullmatch(r"[a-z][-a-z0-9]*", word)):
                continue
            guess = Resource("*" if selector.group is None else selector.group, selector.version or "*", word)
            # One that is served is another kind, whose writes must not be refused.
            if (among is None or _fits(among, guess)) and not any(_fits(each, guess) for each in self.served):
                found.setdefault(guess, []).extend(each for each in declarations if each.kind in ADMISSION_KINDS)
        return [ResourceHandlers(guess, group) for guess, group in found.items() if group]

    def _check_one_version_each(self) -> None:
        seen: dict[str, Resource] = {}
        for resource in (handlers.resource for handlers in self if handlers.changing):
            if (first := seen.setdefault(resource.name, resource)) != resource:
                raise DeclarationError(
                    f"Handlers name {resource} at both {first.version} and {resource.version}. These are the same "
                    "objects, with one progress each: use one version."
                )


def _fits(resource: Resource, guess: Resource) -> bool:
    return (
        resource.plural == guess.plural
        and guess.group in ("*", resource.group)
        and guess.version in ("*", resource.version)
    )


def _covers(create: Declaration, update: Declaration) -> bool:
    """Whether every object that matches the update's filters matches the creation's."""
    if create is update or (create.filter.selects_all and not create.path):
        return True
    return not create.path and create.filter == update.filter


def _by_slug(declarations: Iterable[Declaration]) -> dict[str, Declaration]:
    """Each has a webhook of its own, whose name and path must be DNS labels. Clients see the name in a refusal."""
    found: dict[str, Declaration] = {}
    for declaration in declarations:
        slug = stem = re.sub(r"[^a-z0-9]+", "-", declaration.id.lower())[-_MAX_SLUG:].strip("-") or "handler"
        number = 1
        while slug in found:
            slug = f"{stem}-{(number := number + 1)}"
        found[slug] = declaration
    return found
