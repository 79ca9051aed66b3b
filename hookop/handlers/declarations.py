"""One use of a decorator: its options, checked and put in order."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from hookop.core.documents import Path, lookup
from hookop.core.essence import parse_field
from hookop.core.resources import Selector
from hookop.core.retries import Limits
from hookop.errors import DeclarationError
from hookop.handlers.arguments import Arguments
from hookop.handlers.execution import ErrorsMode, Policy
from hookop.handlers.filters import Filter, Presence
from hookop.handlers.signatures import Function, Signature, describe, is_async, name_of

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
_OPERATIONS = ("CREATE", "UPDATE", "DELETE", "CONNECT")


class HandlerKind(StrEnum):
    """Which decorator it was."""

    CREATE = "create"
    UPDATE = "update"
    FIELD = "field"
    DELETE = "delete"
    RESUME = "resume"
    SYNC = "sync"
    SUB = "subhandler"
    STARTUP = "startup"
    READY = "ready"
    CLEANUP = "cleanup"
    PROBE = "probe"
    LOGIN = "login"
    EVENT = "event"
    INDEX = "index"
    TIMER = "timer"
    DAEMON = "daemon"
    VALIDATE = "validate"
    MUTATE = "mutate"


@dataclass(frozen=True, slots=True, eq=False)
class Declaration:
    kind: HandlerKind
    id: str
    signature: Signature
    selector: Selector | None = None
    path: Path = ()
    filter: Filter = field(default_factory=Filter)
    policy: Policy = field(default_factory=Policy)
    options: Mapping[str, Any] = field(default_factory=dict)
    """As they were given, for those that only one decorator has."""

    @property
    def param(self) -> Any:
        return self.options.get("param")

    @property
    def operations(self) -> list[str]:
        """Those that an admission handler is called for."""
        return _operations(self.kind, self.options)

    def asks_for(self, names: Collection[str]) -> bool:
        """Whether the function or its filters may read one of these arguments."""
        return self.signature.asks_for(names) or self.filter.asks_for(names)

    def matches(self, arguments: Arguments) -> bool:
        """For a handler on an object's state, rather than on a change to it."""
        if self.path and not self.filter.holds(lookup(arguments.about.body, self.path), arguments):
            return False
        return self.filter.selects_all or self.filter.selects(arguments)

    @classmethod
    def of(
        cls, kind: HandlerKind, fn: Function, words: Sequence[Any] | None, options: Mapping[str, Any]
    ) -> "Declaration":
        """`words` select the resource; None for a handler that has none."""
        try:
            path = parse_field(options.get("field"))
            names = {key: options.get(key) for key in _SELECTOR_OPTIONS}
            _check_numbers(options)
            _operations(kind, options)
            return cls(
                kind,
                # An index's id is the name of an argument.
                _id(fn, options.get("id"), () if kind is HandlerKind.INDEX else path),
                Signature.of(fn),
                selector=None if words is None else Selector.parse(*words, **names),
                path=path,
                filter=_filter(kind, path, options),
                policy=_policy(kind, options),
                options=options,
            )
        except (TypeError, ValueError) as error:
            raise DeclarationError(f"{describe(fn)}: {error}") from None

    def check_arguments(self, available: Collection[str]) -> None:
        for signature in filter(None, (self.signature, self.filter.when)):
            for name in signature.required:
                if name not in available:
                    raise DeclarationError(
                        f"{describe(signature.fn)} asks for an argument named {name!r}, which {self.kind} handlers "
                        f"do not get.{suggestion(name, available)} They get: {', '.join(sorted(available))}."
                    )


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


def _id(fn: Function, given: str | None, path: Path) -> str:
    name = name_of(fn) if given is None else str(given)
    return f"{name}/{'.'.join(path)}" if path else name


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
        if not (isinstance(number, int | float) and number >= 0):
            raise ValueError(f"{name}= must be a number, zero or more, not {number!r}")
    if options.get("sharp") and not options.get("interval"):
        raise ValueError("sharp= needs an interval= above zero")


def _operations(kind: HandlerKind, options: Mapping[str, Any]) -> list[str]:
    given = options.get("operations")
    named = {given} if isinstance(given, str) else set(given or ())
    named |= {options["operation"]} if options.get("operation") else set()
    if unknown := named - set(_OPERATIONS):
        raise ValueError(f"operations= takes {', '.join(_OPERATIONS)}, not {', '.join(sorted(map(repr, unknown)))}")
    if given is not None and not named:
        raise ValueError("operations= is empty, so the handler would never be called")
    # A deletion has no object to mutate.
    default = set(_OPERATIONS) - ({"DELETE"} if kind is HandlerKind.MUTATE else set())
    return [operation for operation in _OPERATIONS if operation in (named or default)]


def _policy(kind: HandlerKind, options: Mapping[str, Any]) -> Policy:
    # Whoever asks a probe is waiting for the answer.
    retries = options.get("retries") or 1 if kind is HandlerKind.PROBE else options.get("retries")
    errors = options.get("errors") or (ErrorsMode.IGNORED if kind is HandlerKind.INDEX else ErrorsMode.TEMPORARY)
    return Policy(Limits(retries, options.get("timeout")), options.get("backoff"), ErrorsMode(errors))
