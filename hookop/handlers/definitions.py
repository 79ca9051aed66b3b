"""`hookop.kind` and `on.convert`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from hookop.errors import DeclarationError
from hookop.handlers import registry as registries
from hookop.handlers.registry import OperatorRegistry
from hookop.handlers.signatures import describe, is_async, name_of, parsers_of
from hookop.models.conversion import Step
from hookop.models.definition import Definition, plural_of
from hookop.models.kind import Kind, definition_of, kind_at
from hookop.models.rules import Rule

F = TypeVar("F", bound=Callable[[Any], Any])


def kind(
    group: str,
    kind: str,
    versions: Mapping[str, type],
    *,
    plural: str | None = None,
    short_names: Sequence[str] = (),
    categories: Sequence[str] = (),
    namespaced: bool = True,
    storage: str | None = None,
    status: type | None = None,
    health: bool = True,
    columns: Mapping[str, str | Mapping[str, Any]] | None = None,
    scale: Sequence[str] = (),
    rules: Sequence[Rule] = (),
    registry: OperatorRegistry | None = None,
) -> Kind:
    """Define a kind by a model of its spec for each version: `hookop.kind("example.com", "Database", {"v1": Spec})`.

    Handlers get the last version, which is also stored unless `storage` names another. `status` is a model for the
    fields of status that have a type. `health` keeps the `Ready` condition. `columns` are for `kubectl get`, as in
    `{"Size": "spec.size"}`. `scale` has the paths for `kubectl scale`: `("spec.replicas", "status.replicas")`.
    `rules` are about the whole object. `hookop crds` prints the CRD.
    """
    try:
        if not (isinstance(group, str) and isinstance(kind, str) and isinstance(versions, Mapping) and versions):
            raise ValueError("give a group, a kind and its versions, as in ('example.com', 'Database', {'v1': Spec})")
        if not isinstance(columns or {}, Mapping):
            raise ValueError("columns= maps headings to paths, as in {'Size': 'spec.size'}")
        last = [*versions][-1]
        definition = Definition(
            group=group,
            kind=kind,
            models=dict(versions),
            plural=plural or plural_of(kind),
            short_names=_listed(short_names),
            categories=_listed(categories),
            namespaced=namespaced,
            storage=storage or last,
            status=status,
            health=health,
            columns=columns or {},
            scale=_listed(scale),
            rules=_listed(rules),
        )
    except ValueError as error:
        raise DeclarationError(f"hookop.kind({kind!r}): {str(error).removesuffix('.')}.") from None
    registries.add_kind(registry or registries.get_default_registry(), defined := kind_at(definition, last))
    return defined


def convert(kind: Kind, source: str, target: str, *, registry: OperatorRegistry | None = None) -> Callable[[F], F]:
    """Take a spec of one version and return it at another, as a model or a dict. Steps are chained as needed.

    It is called for reads and writes alike, many times over, so it must be quick and depend on nothing else.
    """
    if not isinstance(kind, Kind):
        raise DeclarationError(f"on.convert takes what hookop.kind returns, not {kind!r}.")
    definition = definition_of(kind)
    if kind.at(source).model is kind.at(target).model:
        raise DeclarationError(
            f"on.convert: {source} and {target} of {kind.kind} have one model, and need no function."
        )

    def decorate(fn: F) -> F:
        try:
            inspect.signature(fn).bind(None)
        except TypeError:
            raise DeclarationError(f"{describe(fn)}: a conversion takes one argument, the spec.") from None
        if is_async(fn):
            raise DeclarationError(f"{describe(fn)}: a conversion must be a plain function, not an async one.")
        first = next(iter(inspect.signature(fn).parameters.values()))
        annotated = parsers_of(fn, [first])
        parser = (annotated() if annotated else {}).get(first.name, definition.parsers[source])
        if parser and kind.at(target).model in parser.models:
            raise DeclarationError(f"{describe(fn)} takes the model of {target}, but converts from {source}.")
        step = Step(definition, source, target, fn, name_of(fn), parser)
        registries.add_step(registry or registries.get_default_registry(), step)
        return fn

    return decorate


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | Rule) else list(given)
