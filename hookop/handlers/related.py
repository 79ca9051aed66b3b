"""`related=`: from what its functions return to rules for the loop, picks for readers, and the argument `related`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import ValidationError

from hookop.core.copying import replace
from hookop.core.documents import Object, Path, encode, name_under
from hookop.core.essence import parse_field
from hookop.core.picks import Pick, Requirement
from hookop.core.resources import AmbiguousResourceError, Resource, Selector
from hookop.errors import DeclarationError, PermanentError, TemporaryError
from hookop.handlers.arguments import Arguments, copy_of
from hookop.handlers.declarations import Declaration
from hookop.handlers.signatures import describe
from hookop.handlers.types import Body, Related, without_bookkeeping
from hookop.protocol import RelatedRule

# More picks by name than this are made one.
_FEW = 8


class Choice(NamedTuple):
    """One pick, as a function in `related=` has made it."""

    word: str
    kind: Resource
    rule: RelatedRule
    field: Path | None

    def selects(self, body: Object) -> bool:
        typed = (body.get("apiVersion"), body.get("kind")) == (self.kind.api_version, self.kind.kind)
        return typed and self.rule.selects(body["metadata"])


@dataclass(frozen=True, slots=True)
class Picker:
    """Knows what the cluster serves, and how much of it the operator watches."""

    served: Sequence[Resource] = ()
    namespaces: Sequence[str] = ()
    covers: Callable[[Object], bool] = lambda body: True
    selectors: Callable[[Resource], Mapping[str, str]] = lambda kind: {}
    _kinds: dict[str, Resource] = field(default_factory=dict)

    def find(self, word: str, declaration: Declaration) -> Resource | None:
        """None while the cluster does not serve it."""
        if word not in self._kinds:
            try:
                self._kinds.update((word, kind) for kind in Selector.parse(word).select(self.served)[:1])
            except (AmbiguousResourceError, TypeError) as error:
                raise DeclarationError(f"{describe(declaration.signature.fn)}: {error}") from None
        return self._kinds.get(word)

    def kind(self, word: str, declaration: Declaration) -> Resource:
        """A handler that picks objects of a missing kind fails, rather than take them for deleted."""
        if kind := self.find(word, declaration):
            return kind
        raise TemporaryError(waiting_for([word]))

    def ask(self, declaration: Declaration, call: Arguments) -> list[Choice]:
        """Call its functions, which are plain ones. Raises what they do."""
        returned = {word: picker.fn(**call.for_signature(picker)) for word, picker in declaration.related.items()}
        return self.choices(declaration, call.about.body, returned)

    def choices(self, declaration: Declaration, parent: Object, returned: Mapping[str, Any]) -> list[Choice]:
        """Raises PermanentError for what is no pick."""
        return [
            self._choice(word, self.kind(word, declaration), parent, pick)
            for word, given in returned.items()
            for pick in (given if isinstance(given, list | tuple | set | frozenset) else [given])
            if not _is_nothing(pick)
        ]

    def picks(self, choices: Iterable[Choice], *, narrowed: bool) -> list[Pick]:
        """`narrowed`: the loop keeps to the operator's namespaces and selectors, as Metacontroller does not."""
        picks = []
        for _, kind, rule, path in choices:
            names, labels = tuple(sorted({*(rule.names or ())})), tuple(sorted(requirements(rule)))
            pick = replace(self.pick(kind, rule.namespace), names=names, labels=labels, field=path)
            query = self.selectors(kind)
            by_label, by_field = query.get("labelSelector", ""), query.get("fieldSelector", "")
            picks.append(
                replace(pick, label_selector=by_label, field_selector=by_field)
                if narrowed
                else replace(pick, within=())
            )
        return list(dict.fromkeys(_joined(picks) if len(picks) > _FEW else picks))

    def pick(self, kind: Resource, namespace: str | None) -> Pick:
        """Of all objects of a kind there."""
        within = tuple(self.namespaces) if kind.namespaced and not namespace else ()
        return Pick(
            api_version=kind.api_version, kind=kind.kind, resource=kind.plural, namespace=namespace, within=within
        )

    def _choice(self, word: str, kind: Resource, parent: Object, pick: Any) -> Choice:
        if not isinstance(pick, str | Mapping):
            raise PermanentError(f"related {word}: give a name or a mapping, not {type(pick).__name__}")
        fields = {"names": [pick]} if isinstance(pick, str) else dict(pick)
        namespace, path = fields.pop("namespace", ""), fields.pop("field", None)
        namespace = parent["metadata"].get("namespace") if namespace == "" else namespace  # as in any reference
        fixed = {"apiVersion": kind.api_version, "resource": kind.plural}
        try:
            rule = RelatedRule.model_validate(fields | fixed | {"namespace": namespace if kind.namespaced else None})
            choice = Choice(word, kind, rule, None if path is None else parse_field(path))
        except ValidationError as error:
            problem = error.errors()[0]
            raise PermanentError(f"related {word}: {' '.join([*map(str, problem['loc']), problem['msg']])}") from None
        except (TypeError, ValueError) as error:
            raise PermanentError(f"related {word}: field: {error}") from None
        if not self.covers({"metadata": {"namespace": rule.namespace}}):
            raise PermanentError(f"related {word}: the operator does not watch the namespace {rule.namespace}")
        return choice


class _Found(dict[str, Body]):
    """An object beside the parent is listed by its name, and also answers to `namespace/name` as any other does."""

    def __init__(self, namespace: str | None) -> None:
        self._prefix = f"{namespace}/"

    def __getitem__(self, name: str) -> Body:
        return super().__getitem__(self._short(name))

    def __contains__(self, name: object) -> bool:
        return super().__contains__(self._short(name))

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(self._short(name), default)

    def _short(self, name: Any) -> Any:
        return name.removeprefix(self._prefix) if isinstance(name, str) else name


def related_argument(
    parent: Object, words: Iterable[str], choices: Sequence[Choice], bodies: Sequence[Object]
) -> Related:
    """Copies of those of `bodies` that were picked, by the word for their kind and then by name."""
    found = Related({word: _Found(parent["metadata"].get("namespace")) for word in words})
    for body in bodies:
        for word in {each.word for each in choices if each.selects(body)}:
            found[word][name_under(parent, body)] = Body(copy_of(without_bookkeeping(body)))
    return found


def waiting_for(words: Iterable[str]) -> str:
    return f"it waits for the cluster to serve {', '.join(words)}"


def stored_size(picks: Iterable[Pick]) -> int:
    return len(encode([pick.dump() for pick in picks]))


def _is_nothing(pick: Any) -> bool:
    """On the wire an empty list of names would mean every object."""
    return pick in (None, "") or (isinstance(pick, Mapping) and "names" in pick and not pick["names"])


def requirements(rule: RelatedRule) -> Iterator[Requirement]:
    if selector := rule.label_selector:
        yield from (Requirement(key, "In", (value,)) for key, value in selector.match_labels.items())
        yield from (Requirement(r.key, r.operator, tuple(sorted(r.values))) for r in selector.match_expressions)


def _joined(picks: Iterable[Pick]) -> Iterator[Pick]:
    names: dict[Pick, set[str]] = defaultdict(set)
    for pick in picks:
        if pick.names:
            names[replace(pick, names=())].update(pick.names)
        else:
            yield pick
    yield from (replace(pick, names=tuple(sorted(each))) for pick, each in names.items())
