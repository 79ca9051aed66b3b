"""All that an operator has declared."""

import itertools
import weakref
from collections.abc import Callable, Collection, Hashable, Sequence

from hookop.core.resources import Resource
from hookop.errors import DeclarationError
from hookop.handlers import origins
from hookop.handlers.declarations import Declaration
from hookop.handlers.dependencies import check_related
from hookop.handlers.kinds import TRAITS, HandlerKind
from hookop.handlers.needs import Need
from hookop.handlers.signatures import describe
from hookop.models.conversion import Converter, Step
from hookop.models.definition import Definition
from hookop.models.kind import Kind, definition_of

# An index under one of these names would be hidden by the argument. The later arguments give way to it.
_NO_INDEX_NAMES = TRAITS[HandlerKind.UPDATE].arguments - {"cache", "client", "related"}

_existing: "weakref.WeakValueDictionary[int, OperatorRegistry]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


class OperatorRegistry:
    """A set of handlers. Decorators add to the default one unless they are given `registry=`."""

    def __init__(self) -> None:
        self._declarations: list[Declaration] = []
        self._unapplied: dict[object, str] = {}
        self._needs: list[Need] = []
        self._kinds: list[Kind] = []
        self._steps: list[Step] = []
        _existing[next(_numbers)] = self


def existing() -> list[OperatorRegistry]:
    """The oldest first."""
    return list(_existing.values())


def _declare(registry: OperatorRegistry, how: Callable[[OperatorRegistry], object], *, handler: bool = False) -> None:
    how(registry)
    if registry is _default:
        origins.note(registry, how, handler=handler)


def add(registry: OperatorRegistry, declaration: Declaration) -> None:
    _declare(registry, lambda into: into._declarations.append(declaration), handler=True)


def amend(registry: OperatorRegistry, declarations: Sequence[Declaration]) -> None:
    """Put these in place of those that it has."""
    registry._declarations[:] = declarations


def needs(
    resource: str | Resource, *verbs: str, namespace: str | None = None, registry: OperatorRegistry | None = None
) -> None:
    """Declare a permission that handlers use through `client`, as in `hookop.needs("jobs.batch", "create", "get")`.

    The operator does not start without it, and `hookop manifests` grants it. A subresource follows a slash:
    "deployments.apps/scale". It is for the watched namespaces, unless `namespace` names another, or "*" for all.
    """
    need = Need.of(resource, verbs, namespace)
    _declare(registry or _default, lambda into: into._needs.append(need))


def needed(registry: OperatorRegistry) -> list[Need]:
    return list(registry._needs)


def add_kind(registry: OperatorRegistry, kind: Kind) -> None:
    _declare(registry, lambda into: into._kinds.append(kind))


def kinds(registry: OperatorRegistry) -> list[Kind]:
    return list(registry._kinds)


def add_step(registry: OperatorRegistry, step: Step) -> None:
    _declare(registry, lambda into: into._steps.append(step))


def steps(registry: OperatorRegistry) -> list[Step]:
    return list(registry._steps)


def definitions(registry: OperatorRegistry, *, handled: bool = False) -> list[Definition]:
    """Of every kind that is declared or named by its Kind; or only of those that are `handled` or converted so."""
    found = [definition_of(each.defined) for each in registry._declarations if each.defined]
    found += [step.definition for step in registry._steps]
    if not handled:
        words = [word for each in registry._declarations for word in (*each.related, *_words(each.children))]
        found = [*(definition_of(each) for each in (*registry._kinds, *words) if isinstance(each, Kind)), *found]
    by_name: dict[str, Definition] = {}
    for each in found:
        if (first := by_name.setdefault(each.name, each)) is not each and first.crd() != each.crd():
            raise DeclarationError(f"hookop.kind defines {each.name} twice, and differently. Give all versions in one.")
    return list(by_name.values())


def converters(registry: OperatorRegistry) -> dict[str, Converter]:
    """By `plural.group`."""
    return {
        each.name: Converter(each, [step for step in registry._steps if step.definition.name == each.name])
        for each in definitions(registry, handled=True)
        if each.needs_conversion
    }


def _words(children: object) -> Collection[object]:
    return children if isinstance(children, Collection) else ()


def expect_use(registry: OperatorRegistry, decorator: object, complaint: str | None) -> None:
    """Have `check` raise the complaint, until this is called again with None."""
    if complaint:
        _declare(registry, lambda into: into._unapplied.update({decorator: complaint}))
    elif decorator in registry._unapplied:
        _declare(registry, lambda into: into._unapplied.pop(decorator, None))


def declared(registry: OperatorRegistry, *kinds: HandlerKind) -> list[Declaration]:
    """In the order of declaration; all of them unless `kinds` are named."""
    return [each for each in registry._declarations if not kinds or each.kind in kinds]


def check(registry: OperatorRegistry, *, has_watch: bool = True) -> None:
    """Find what can be found without a cluster. A process that only answers a loop elsewhere has no watch."""
    if not has_watch and (local := [f"on.{each.kind} {each.id!r}" for each in declared(registry) if each.traits.local]):
        names = ", ".join(dict.fromkeys(local))
        raise DeclarationError(f"These handlers need the watch in their own process, so use `hookop run`: {names}.")
    for complaint in registry._unapplied.values():
        raise DeclarationError(complaint)
    definitions(registry)
    converters(registry)
    seen: dict[object, list[Declaration]] = {}
    indices = {declaration.id for declaration in declared(registry, HandlerKind.INDEX)}
    if taken := sorted(indices & _NO_INDEX_NAMES):
        raise DeclarationError(f"An index cannot be named {taken[0]!r}, as an argument is: give it another id=.")
    for declaration in declared(registry):
        if "client" in declaration.signature.required and not (declaration.traits.has_client or "client" in indices):
            raise DeclarationError(
                f"{describe(declaration.signature.fn)} asks for `client`, but {declaration.kind} handlers run before "
                "the operator has logged in. Make the request in an on.ready handler."
            )
        declaration.check_arguments(indices)
        if declaration.traits.unique_id:
            (namesakes := seen.setdefault(place_of(declaration), [])).append(declaration)
            for earlier in namesakes[:-1]:
                check_same_function(earlier, declaration)
    if "related" not in indices:
        check_related(declared(registry))


def place_of(declaration: Declaration) -> Hashable:
    """Where what is kept under its id lies."""
    return None if declaration.traits.reasons else declaration.kind, declaration.selector, declaration.id


def check_same_function(first: Declaration, second: Declaration) -> None:
    if not first.is_one_with(second):
        raise DeclarationError(
            f"Two handlers of {second.selector} have the id {first.id!r}: {describe(first.signature.fn)} and "
            f"{describe(second.signature.fn)}. Progress is kept by id: rename one, or give it an id= of its own."
        )


_default = OperatorRegistry()


def get_default_registry() -> OperatorRegistry:
    """The registry that decorators add to, unless they are given `registry=`."""
    return _default


def set_default_registry(registry: OperatorRegistry) -> None:
    """Have decorators add to this registry from now on."""
    global _default
    _default = registry
