"""What `after=`, `related=`, `revision=` and `every=` come to for the handlers of one kind."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from hookop.core.declarations import Dependencies, Reason
from hookop.errors import DeclarationError
from hookop.handlers.declarations import Declaration, by_id, suggestion
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.signatures import Function, describe, name_of
from hookop.handlers.wrappers import layers

_T = TypeVar("_T")


def is_cleanup(declaration: Declaration) -> bool:
    return Reason.DELETE in declaration.traits.reasons


class Graph:
    """Who waits for whom, either while an object lives or in its cleanup."""

    def __init__(self, declarations: Sequence[Declaration], *, cleanup: bool) -> None:
        self._all, self._cleanup = declarations, cleanup
        self._groups = by_id(each for each in declarations if each.traits.reasons and is_cleanup(each) is cleanup)
        self._resolved: dict[str, Dependencies | None] = {}
        for key in self._groups:
            self._resolve(key, ())

    def of(self, key: str) -> Dependencies | None:
        return self._resolved.get(key)

    def of_sync(self, declaration: Declaration) -> tuple[str, ...]:
        """Those that a sync handler waits for."""
        return self._with_ancestors(self._named_by([declaration]))

    def _resolve(self, key: str, path: tuple[str, ...]) -> None:
        if key in self._resolved:
            return
        group = self._groups[key]
        if key in path:
            circle = " -> ".join((*path[path.index(key) :], key))
            raise _wrong(group[0], f"after= goes in a circle, so none of these could ever run: {circle}")
        for other in (after := self._named_by(group)):
            self._resolve(other, (*path, key))
        found = Dependencies(
            revision=_agreed(group, "revision", lambda each: each.revision),
            after=after,
            waits_for=self._with_ancestors(after),
            has_related=bool(pickers_of([each for each in self._all if each.id == key], cleanup=self._cleanup)),
            every=_agreed(group, "every", lambda each: each.every),
        )
        self._resolved[key] = None if found == Dependencies() else found

    def _with_ancestors(self, ids: Sequence[str]) -> tuple[str, ...]:
        above = (key for each in filter(None, map(self.of, ids)) for key in each.waits_for)
        return tuple(dict.fromkeys((*ids, *above)))

    def _named_by(self, group: Iterable[Declaration]) -> tuple[str, ...]:
        return tuple(sorted({key for each in group for named in each.after for key in self._ids_of(named, each)}))

    def _ids_of(self, named: Function | str, by: Declaration) -> set[str]:
        word = named if isinstance(named, str) else name_of(named)
        found = [each for each in self._all if named in (each.id, *layers(each.signature.fn))]
        if not found and callable(named):  # a decorator stands above hookop's
            found = [each for each in self._all if each.signature.fn in layers(named)]
        if not found:
            hint = suggestion(word, self._groups) if isinstance(named, str) else ""
            raise _wrong(by, f"after= names {word!r}, which is no handler of {by.selector}.{hint}".removesuffix("."))
        wanted = {Reason.DELETE} if self._cleanup else {Reason.CREATE, Reason.UPDATE}
        if ids := {each.id for each in found if wanted.intersection(each.traits.reasons)}:
            return ids
        allowed = "other delete handlers" if self._cleanup else "change, create, update and field handlers"
        raise _wrong(by, f"after= names {word!r}, which is an on.{found[0].kind}, but it can wait only for {allowed}")


def pickers_of(declarations: Iterable[Declaration], *, cleanup: bool) -> list[Declaration]:
    """Of one function's decorators, those whose `related=` applies. Cleanup with none of its own has the others'."""
    picking = [each for each in declarations if each.related and each.traits.reasons]
    own = [each for each in picking if is_cleanup(each) is cleanup]
    return own or (picking if cleanup else [])


def check_related(declarations: Sequence[Declaration]) -> None:
    """`related` would always be empty for a function that has no `related=`."""
    for each in declarations:
        signature = each.signature
        if "related" in signature.required and each.kind is not HandlerKind.SYNC and not each.related:
            stacked = [other for other in declarations if other.id == each.id and each.traits.reasons]
            if not pickers_of(stacked, cleanup=is_cleanup(each)):
                raise _wrong(each, "it asks for the argument 'related', but has no related= to pick objects with")


def _agreed(group: Sequence[Declaration], option: str, value: Callable[[Declaration], _T | None]) -> _T | None:
    given = {found for each in group if (found := value(each)) is not None}
    if len(given) > 1:
        raise _wrong(group[0], f"its decorators differ in {option}=: give it on one")
    return next(iter(given), None)


def _wrong(declaration: Declaration, problem: str) -> DeclarationError:
    return DeclarationError(f"{describe(declaration.signature.fn)}: {problem}")
