"""Which objects and changes a handler is for."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from typing import Any, Final

from hookop.core.baseline import UNKNOWN
from hookop.core.documents import Object, annotations_of
from hookop.handlers.arguments import Arguments, copy_of
from hookop.handlers.models import TYPED
from hookop.handlers.signatures import Function, Signature, parsers_of
from hookop.handlers.wrappers import Takes, takes


class Presence(Enum):
    PRESENT = "present"
    ABSENT = "absent"


PRESENT: Final = Presence.PRESENT
"""In a filter, matches any value that is set: `labels={"tier": PRESENT}`."""
ABSENT: Final = Presence.ABSENT
"""In a filter, matches where there is no value: `labels={"tier": ABSENT}`."""

MetaFilter = Mapping[str, str | Presence | Callable[..., bool]]


@dataclass(frozen=True, slots=True)
class Filter:
    labels: MetaFilter = field(default_factory=dict)
    annotations: MetaFilter = field(default_factory=dict)
    when: Signature | None = None
    value: Any = None
    old: Any = None
    new: Any = None

    @property
    def selects_all(self) -> bool:
        return not (self.labels or self.annotations or self.when)

    @property
    def accepts_all(self) -> bool:
        return self.value is None and self.old is None and self.new is None

    @property
    def asks_about_change(self) -> bool:
        """Its `when` judges a change, so it says nothing about an object at rest."""
        return self.when is not None and not {"old", "new", "diff", "reason"}.isdisjoint(self.when.names)

    @property
    def signatures(self) -> list[Signature]:
        """Of its functions, less the value that most are given first."""
        callbacks = filter(
            callable, (*self.labels.values(), *self.annotations.values(), self.value, self.old, self.new)
        )
        return [*filter(None, [self.when]), *map(_after_first, callbacks)]

    def reads(self, names: Collection[str]) -> set[str]:
        """Those of these arguments that its functions may read."""
        return {name for signature in self.signatures for name in names if _may_read(signature, name)}

    def may_select(self, body: Object) -> bool:
        """By the labels and annotations that need no function, which may read what is not ready yet."""
        for wanted, found in (
            (self.labels, body["metadata"].get("labels") or {}),
            (self.annotations, annotations_of(body)),
        ):
            if not all(callable(each) or _is(each, found.get(key)) for key, each in wanted.items()):
                return False
        return True

    def selects(self, arguments: Arguments) -> bool:
        if not self.selects_metadata(arguments):
            return False
        return self.when is None or _ask(self.when, arguments)

    def selects_metadata(self, arguments: Arguments) -> bool:
        body = arguments.about.body
        labels, annotations = body["metadata"].get("labels") or {}, annotations_of(body)
        return all(_fits(wanted, labels.get(key), arguments) for key, wanted in self.labels.items()) and all(
            _fits(wanted, annotations.get(key), arguments) for key, wanted in self.annotations.items()
        )

    def holds(self, value: Any, arguments: Arguments) -> bool:
        """For a handler on a state: its field must be set, unless `value=` asks for something else."""
        return _fits(PRESENT if self.value is None else self.value, value, arguments)

    def accepts(self, old: Any, new: Any, arguments: Arguments) -> bool:
        """For a handler on a change: `value=` may fit either side."""
        return (
            (self.value is None or _fits(self.value, new, arguments) or _fits(self.value, old, arguments))
            and (self.old is None or _fits(self.old, old, arguments))
            and (self.new is None or _fits(self.new, new, arguments))
        )


def _may_read(signature: Signature, name: str) -> bool:
    """A combination takes every argument, but only to hand on those that its parts ask for."""
    if (combination := getattr(signature.fn, "combination", None)) is None:
        return signature.asks_for([name])
    return any(name in (each := _after_first(part)).taken or _may_read(each, name) for part in combination[0])


def _is(wanted: Any, value: Any) -> bool:
    return (value is not None) is (wanted is PRESENT) if isinstance(wanted, Presence) else bool(wanted == value)


def _fits(wanted: Any, value: Any, arguments: Arguments) -> bool:
    if value is UNKNOWN and not isinstance(wanted, Presence):
        return True  # it may have fitted, and a needless run is better than a lost one
    if callable(wanted):
        return _ask(_after_first(wanted), arguments, copy_of(value))
    return _is(wanted, value)


def _ask(signature: Signature, arguments: Arguments, *value: Any) -> bool:
    """Each part of a combination gets its arguments as its own annotations say."""
    if combination := getattr(signature.fn, "combination", None):
        parts, verdict = combination
        return bool(verdict(_ask(_after_first(fn) if value else _whole(fn), arguments, *value) for fn in parts))
    return bool(signature.fn(*value, **arguments.for_signature(signature)))


@lru_cache(maxsize=1024)
def _after_first(fn: Function) -> Signature:
    """The signature of a value's callback, whose first argument is the value."""
    try:
        whole = takes(fn)
    except ValueError:  # a built-in such as `bool`
        whole = Takes((), ())
    first, rest = whole.parameters[:1], whole.parameters[1:]
    names, taken = tuple(each.name for each in rest), whole.withheld | {each.name for each in first}
    required = tuple(name for name in names if name in whole.required)
    parsers = parsers_of(fn, [each for each in rest if each.name in TYPED])
    return Signature(fn, names, required, whole.wants_all, is_async=False, taken=taken, parsers=parsers)


def not_(fn: Callable[..., bool]) -> Callable[..., bool]:
    """A filter that matches where `fn` does not."""
    return none_([fn])


def all_(fns: Iterable[Callable[..., bool]]) -> Callable[..., bool]:
    """A filter that matches where all of `fns` do."""
    return _combined(fns, all)


def any_(fns: Iterable[Callable[..., bool]]) -> Callable[..., bool]:
    """A filter that matches where any of `fns` does."""
    return _combined(fns, any)


def none_(fns: Iterable[Callable[..., bool]]) -> Callable[..., bool]:
    """A filter that matches where none of `fns` does."""
    return _combined(fns, lambda answers: not any(answers))


def _combined(fns: Iterable[Callable[..., bool]], verdict: Callable[[Iterable[bool]], bool]) -> Callable[..., bool]:
    parts = list(fns)

    def ask(fn: Function, values: tuple[Any, ...], available: dict[str, Any]) -> bool:
        signature = _after_first(fn) if values else _whole(fn)
        names = available.keys() - signature.taken if signature.wants_all else available.keys() & signature.names
        return bool(fn(*values, **{name: available[name] for name in names}))

    def combined(*values: Any, **available: Any) -> bool:
        return verdict(ask(fn, values, available) for fn in parts)

    combined.combination = parts, verdict  # type: ignore[attr-defined]
    return combined


_whole = lru_cache(maxsize=1024)(Signature.of)
