"""One use of a decorator: its options, checked and put in order."""

import difflib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from hookop.core.declarations import Reason
from hookop.core.documents import Path
from hookop.core.essence import less, parse_field
from hookop.core.progress import Limits
from hookop.core.resources import Selector
from hookop.errors import DeclarationError
from hookop.handlers.arguments import OBJECT_NAMES
from hookop.handlers.backoff import Exponential
from hookop.handlers.failures import ErrorsMode, Policy
from hookop.handlers.filters import Filter, Presence
from hookop.handlers.kinds import TRAITS, HandlerKind, Traits
from hookop.handlers.signatures import Function, Signature, describe, is_async, is_generator, name_of
from hookop.handlers.wrappers import origin
from hookop.models.kind import Kind, definition_of, version_of
from hookop.models.parsing import Parser, is_model

Operation = Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
OPERATIONS: tuple[str, ...] = get_args(Operation)

BEYOND_ESSENCE = ("status", "body", "meta")
"""The arguments that hold more of an object than its essence."""

_SELECTOR_OPTIONS = ("group", "version", "kind", "plural", "singular", "shortcut", "category")
_NUMBERS = (
    "retries",
    "timeout",
    "backoff",
    "interval",
    "idle",
    "initial_delay",
    "cancellation_backoff",
    "cancellation_timeout",
    "cancellation_polling",
)
# It is stored with each object's progress.
_MAX_REVISION = 100


@dataclass(frozen=True, slots=True)
class Schedule:
    """The options of a timer or a daemon."""

    interval: float | None
    sharp: bool | None
    idle: float | None
    initial_delay: float | Signature | None
    cancellation_backoff: float | None
    cancellation_timeout: float | None
    cancellation_polling: float | None


@dataclass(frozen=True, slots=True)
class Webhook:
    """The options of an admission handler."""

    operations: list[str]
    subresource: str | None
    side_effects: bool | None
    ignore_failures: bool | None


@dataclass(frozen=True, slots=True, eq=False)
class Declaration:
    kind: HandlerKind
    traits: Traits
    id: str
    signature: Signature
    selector: Selector | None
    path: Path
    scope: Path
    """What counts as a change to it: its field, or the essence less what it ignores."""
    filter: Filter
    policy: Policy
    schedule: Schedule
    webhook: Webhook
    param: Any
    optional: bool
    deleted: bool
    children: Any
    """As it was given: what it names is checked against the cluster."""
    related: Mapping[str, Signature]
    """By the word for a kind, the function that picks objects of it."""
    after: Sequence[Function | str]
    revision: str | None
    every: float | None
    limit: int | None
    defined: Kind | None
    """The Kind that names its resource, if one does."""
    spec_parser: Parser | None
    origin: Function
    """The function under its wrappers. Declarations that share this and an id are one handler."""
    eager: bool = False
    """Its updates do not wait for creation to finish."""

    def asks_for(self, names: Collection[str]) -> bool:
        """Whether the function, or one given in its options, may read one of these arguments."""
        given = (self.signature, *self.filter.signatures, self.schedule.initial_delay, *self.related.values())
        return any(each.asks_for(names) for each in given if isinstance(each, Signature))

    def is_one_with(self, other: "Declaration") -> bool:
        """Whether the two can share an id. Of two wrappers for the very same calls, the second would never run."""
        if self.origin != other.origin or self.path != other.path:
            return False
        same_calls = (self.kind, self.selector, self.filter) == (other.kind, other.selector, other.filter)
        return self.signature.fn == other.signature.fn or not same_calls

    @property
    def on_a_change(self) -> bool:
        """Its field is its scope, and no filter on the object's state."""
        return Reason.UPDATE in self.traits.reasons

    @property
    def filters_read_status(self) -> bool:
        """Whether more of the object than its essence may decide if it is selected."""
        path, rule = self.path, self.filter
        in_metadata = path[:1] == ("metadata",) and path[1:2] not in ((), ("labels",), ("annotations",))
        on_field = not self.on_a_change or rule.reads(("new", "diff"))
        return bool(((path[:1] == ("status",) or in_metadata) and on_field) or rule.reads(BEYOND_ESSENCE))

    @classmethod
    def of(
        cls, kind: HandlerKind, fn: Function, words: Sequence[Any] | None, options: Mapping[str, Any]
    ) -> "Declaration":
        """`words` select the resource; None for a handler that has none."""
        try:
            path = parse_field(options.get("field"))
            names = {key: options.get(key) for key in _SELECTOR_OPTIONS}
            _check_numbers(options)
            if is_generator(fn) and not TRAITS[kind].may_yield:
                raise ValueError("it has a `yield`, so calling it would run nothing; only a sync handler may yield")
            delay, defined = options.get("initial_delay"), _defined(words, options)
            parsed = {
                "initial_delay": Signature.of(delay) if callable(delay) else delay,
                "operations": _operations(kind, options),
            }
            return cls(
                kind,
                TRAITS[kind],
                # An index's id is the name of an argument.
                _id(fn, options.get("id"), () if kind is HandlerKind.INDEX else path),
                Signature.of(fn),
                None if words is None else Selector.parse(*words, **names),
                path,
                _scope(path, options),
                _filter(kind, path, options),
                _policy(TRAITS[kind], options),
                Schedule(*_picked(Schedule, {**options, **parsed})),
                Webhook(*_picked(Webhook, {**options, **parsed})),
                param=options.get("param"),
                optional=bool(options.get("optional")),
                deleted=bool(options.get("deleted")),
                children=options.get("children"),
                related=_related(kind, options.get("related") or {}),
                after=_after(options.get("after") or ()),
                revision=_revision(options.get("revision")),
                every=options.get("every"),
                limit=options.get("limit"),
                defined=defined,
                spec_parser=definition_of(defined).parsers[version_of(defined)] if defined else None,
                origin=origin(fn),
            )
        except (TypeError, ValueError) as error:
            raise DeclarationError(f"{describe(fn)}: {error}") from None

    def check_arguments(self, indices: Collection[str]) -> None:
        """Of the function, and of every function among its options."""
        early = self.traits.arguments - self.traits.not_for_filters
        own = self.traits.arguments | {"client"} if self.traits.has_client else self.traits.arguments
        asked = [(self.signature, own, f"{self.kind} handlers")]
        asked += [(each, early, f"the filters of {self.kind} handlers") for each in self.filter.signatures]
        if isinstance(delay := self.schedule.initial_delay, Signature):
            asked.append((delay, early, "functions for initial_delay="))
        asked += [(each, OBJECT_NAMES, "the functions in related=") for each in self.related.values()]
        for signature, names, who in asked:
            available = names.union(indices)
            if unknown := [name for name in signature.required if name not in available]:
                raise DeclarationError(
                    f"{describe(signature.fn)} asks for an argument named {unknown[0]!r}, which {who} do not get."
                    f"{suggestion(unknown[0], available)} They get: {', '.join(sorted(available))}."
                )
            if self.defined and signature.parsers:
                _check_version(signature, self.defined)


def check_options(decorator: str, options: Mapping[str, Any], known: Collection[str]) -> None:
    for name in options:
        if name not in known:
            raise DeclarationError(f"{decorator} has no option {name!r}.{suggestion(name, known)}")


def suggestion(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word, known, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def by_id(declarations: Iterable[Declaration]) -> dict[str, list[Declaration]]:
    """One function under several decorators is one handler, which runs if any of them matches."""
    groups: dict[str, list[Declaration]] = {}
    for declaration in declarations:
        groups.setdefault(declaration.id, []).append(declaration)
    return groups


def _defined(words: Sequence[Any] | None, options: Mapping[str, Any]) -> Kind | None:
    if not (words and isinstance(kind := words[0], Kind)):
        if words and is_model(words[0]):
            raise ValueError(f"{words[0].__name__} is a model: name the resource by what hookop.kind returns")
        return None
    if len(words) > 1:
        raise ValueError(f"{kind.kind} names the resource by itself; for another version write {kind.kind}.at('v1')")
    return kind.at(options.get("version") or version_of(kind))


def _check_version(signature: Signature, kind: Kind) -> None:
    """Another version's model might fit by its defaults, and say something else."""
    assert signature.parsers
    for name, parser in signature.parsers().items():
        for version, model in definition_of(kind).models.items():
            if parser and model in parser.models and kind.model not in parser.models:
                raise DeclarationError(
                    f"{describe(signature.fn)} takes {name!r} as {model.__name__}, which is {version}, but handles "
                    f"{version_of(kind)}. Use {kind.model.__name__}, or handle {kind.kind}.at({version!r})."
                )


def _id(fn: Function, given: str | None, path: Path) -> str:
    name = name_of(fn) if given is None else str(given)
    return f"{name}/{'.'.join(path)}" if path else name


def _scope(path: Path, options: Mapping[str, Any]) -> Path:
    given = [options.get(name) or () for name in ("ignore_labels", "ignore_annotations")]
    keys = [[each] if isinstance(each, str) else list(each) for each in given]
    for key in (key for each in keys for key in each):
        if not isinstance(key, str) or not key or "*" in key[:-1]:
            raise ValueError(f"{key!r} cannot be ignored: give a key, or the start of one and '*'")
    if path and any(keys):
        raise ValueError("give field=, or labels and annotations to ignore, but not both")
    return path or less(*keys)


def _filter(kind: HandlerKind, path: Path, options: Mapping[str, Any]) -> Filter:
    value, old, new = (options.get(key) for key in ("value", "old", "new"))
    if not path and kind is HandlerKind.FIELD:
        raise ValueError("on.field needs field=")
    if not path and not (value is None and old is None and new is None):
        raise ValueError("value=, old= and new= need field=")
    if value is not None and not (old is None and new is None):
        raise ValueError("give value=, or old= and new=, but not both")
    labels, annotations = (dict(options.get(key) or {}) for key in ("labels", "annotations"))
    for key, wanted in (*labels.items(), *annotations.items()):
        if not (isinstance(wanted, str | Presence) or callable(wanted)):
            raise ValueError(f"{key!r} can never be {wanted!r}: use a string, PRESENT, ABSENT or a function")
    when = Signature.of(options["when"]) if options.get("when") is not None else None
    if any(map(is_async, (options.get("when"), value, old, new, *labels.values(), *annotations.values()))):
        raise ValueError("a filter must be a plain function, not an async one")
    return Filter(labels, annotations, when, value, old, new)


def _check_numbers(options: Mapping[str, Any]) -> None:
    for name in _NUMBERS:
        number = options.get(name)
        if number is None or (name == "initial_delay" and callable(number) and not is_async(number)):
            continue
        if not (
            (isinstance(number, int | float) and number >= 0) or (name == "backoff" and isinstance(number, Exponential))
        ):
            raise ValueError(f"{name}= must be a number, zero or more, not {number!r}")
    for name in ("every", "deadline"):
        if (seconds := options.get(name)) is not None and not (_is_number(seconds) and 0 < seconds < math.inf):
            raise ValueError(f"{name}= must be a number of seconds above zero, not {seconds!r}")
    if (limit := options.get("limit")) is not None and not (type(limit) is int and limit > 0):
        raise ValueError(f"limit= must be a whole number above zero, not {limit!r}")
    if options.get("sharp") and not options.get("interval"):
        raise ValueError("sharp= needs an interval= above zero")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _related(kind: HandlerKind, given: object) -> dict[str, Signature]:
    if not isinstance(given, Mapping) or not all(isinstance(k, str) and callable(fn) for k, fn in given.items()):
        raise ValueError("related= maps kinds to functions, as in {'secrets': lambda spec: spec['secret']}")
    for word, picker in given.items():
        Selector.parse(word)
        if kind is not HandlerKind.SYNC and is_async(picker):
            raise ValueError(f"the function for related {word} must be a plain one, not an async one")
    return {word: Signature.of(picker) for word, picker in given.items()}


def _after(given: object) -> list[Function | str]:
    listed: list[Any] = list(given) if isinstance(given, list | tuple | set | frozenset) else [given]
    if not all(isinstance(each, str) or callable(each) for each in listed):
        raise ValueError(f"after= takes a list of handlers or of their ids, not {given!r}")
    return listed


def _revision(given: object) -> str | None:
    if given is None:
        return None
    if not (isinstance(given, str) or _is_number(given)) or not 0 < len(str(given).encode()) <= _MAX_REVISION:
        raise ValueError(f"revision= must be a number, or a string of 1 to {_MAX_REVISION} bytes, not {given!r}")
    return str(given)


def _operations(kind: HandlerKind, options: Mapping[str, Any]) -> list[str]:
    given = options.get("operations")
    named = {given} if isinstance(given, str) else set(given or ())
    named |= {options["operation"]} if options.get("operation") else set()
    if unknown := named - set(OPERATIONS):
        raise ValueError(f"operations= takes {', '.join(OPERATIONS)}, not {', '.join(sorted(map(repr, unknown)))}")
    if given is not None and not named:
        raise ValueError("operations= is empty, so the handler would never be called")
    # A deletion has no object to mutate.
    default = set(OPERATIONS) - ({"DELETE"} if kind is HandlerKind.MUTATE else set())
    return [operation for operation in OPERATIONS if operation in (named or default)]


def _policy(traits: Traits, options: Mapping[str, Any]) -> Policy:
    retries = traits.default_retries if options.get("retries") is None else options["retries"]
    errors = ErrorsMode(options.get("errors") or traits.default_errors)
    return Policy(Limits(retries, options.get("timeout")), options.get("backoff"), errors, options.get("deadline"))


def _picked(group: type, options: Mapping[str, Any]) -> list[Any]:
    return [options.get(name) for name in group.__annotations__]
