"""All that an operator has declared."""

from collections.abc import Mapping

from hookop.errors import DeclarationError
from hookop.handlers.arguments import ATTEMPT_NAMES, CHANGE_NAMES, OBJECT_NAMES, OPERATOR_NAMES
from hookop.handlers.declarations import Declaration, HandlerKind
from hookop.handlers.signatures import describe

CHANGE_KINDS = (HandlerKind.CREATE, HandlerKind.UPDATE, HandlerKind.FIELD, HandlerKind.DELETE, HandlerKind.RESUME)
BACKGROUND_KINDS = (HandlerKind.TIMER, HandlerKind.DAEMON)
ADMISSION_KINDS = (HandlerKind.MUTATE, HandlerKind.VALIDATE)
LOOP_KINDS = (HandlerKind.EVENT, HandlerKind.INDEX, *BACKGROUND_KINDS)
"""Those that need the watch loop in their own process."""

_REVIEW_NAMES = frozenset({"operation", "subresource", "dryrun", "userinfo", "headers", "warnings"})
# An index under one of these names would be hidden by the argument. `cache` gives way to it.
_NO_INDEX_NAMES = (OBJECT_NAMES | ATTEMPT_NAMES | CHANGE_NAMES) - {"cache"}

_ARGUMENTS: Mapping[HandlerKind, frozenset[str]] = {
    **dict.fromkeys((*CHANGE_KINDS, HandlerKind.SUB), OBJECT_NAMES | ATTEMPT_NAMES | CHANGE_NAMES),
    HandlerKind.SYNC: OBJECT_NAMES | {"children", "related", "seq", "patch", "retry"},
    **dict.fromkeys(
        (HandlerKind.STARTUP, HandlerKind.READY, HandlerKind.CLEANUP, HandlerKind.PROBE, HandlerKind.LOGIN),
        OPERATOR_NAMES | ATTEMPT_NAMES,
    ),
    HandlerKind.EVENT: OBJECT_NAMES | ATTEMPT_NAMES | {"event", "type", "patch"},
    HandlerKind.INDEX: OBJECT_NAMES | ATTEMPT_NAMES,
    HandlerKind.TIMER: OBJECT_NAMES | ATTEMPT_NAMES | {"patch", "stopped"},
    HandlerKind.DAEMON: OBJECT_NAMES | ATTEMPT_NAMES | {"patch", "stopped"},
    **dict.fromkeys(ADMISSION_KINDS, OBJECT_NAMES | ATTEMPT_NAMES | _REVIEW_NAMES | {"old", "new", "diff", "patch"}),
}


class OperatorRegistry:
    """A set of handlers. Decorators add to the default one unless they are given `registry=`."""

    def __init__(self) -> None:
        self._declarations: list[Declaration] = []
        self._unapplied: dict[object, str] = {}


def add(registry: OperatorRegistry, declaration: Declaration) -> None:
    registry._declarations.append(declaration)


def expect_use(registry: OperatorRegistry, decorator: object, complaint: str | None) -> None:
    """Have `check` raise the complaint, until this is called again with None."""
    registry._unapplied.pop(decorator, None)
    if complaint:
        registry._unapplied[decorator] = complaint


def declared(registry: OperatorRegistry, *kinds: HandlerKind) -> list[Declaration]:
    """In the order of declaration; all of them unless `kinds` are named."""
    return [each for each in registry._declarations if not kinds or each.kind in kinds]


def check(registry: OperatorRegistry) -> None:
    """Find what can be found without a cluster."""
    for complaint in registry._unapplied.values():
        raise DeclarationError(complaint)
    seen: dict[object, Declaration] = {}
    indices = {declaration.id for declaration in declared(registry, HandlerKind.INDEX)}
    if taken := sorted(indices & _NO_INDEX_NAMES):
        raise DeclarationError(f"An index cannot be named {taken[0]!r}, as an argument is: give it another id=.")
    for declaration in declared(registry):
        declaration.check_arguments(arguments_of(declaration.kind) | indices)
        if declaration.kind in (*CHANGE_KINDS, HandlerKind.INDEX, *BACKGROUND_KINDS):
            family = None if declaration.kind in CHANGE_KINDS else declaration.kind
            first = seen.setdefault((family, declaration.selector, declaration.id), declaration)
            check_same_function(first, declaration)


def check_needs_no_loop(registry: OperatorRegistry) -> None:
    """For a process that only answers a loop elsewhere."""
    if found := [f"on.{each.kind} {each.id!r}" for each in declared(registry, *LOOP_KINDS)]:
        names = ", ".join(dict.fromkeys(found))
        raise DeclarationError(f"These handlers need the watch in their own process, so use `hookop run`: {names}.")


def arguments_of(kind: HandlerKind) -> frozenset[str]:
    return _ARGUMENTS[kind]


def check_same_function(first: Declaration, second: Declaration) -> None:
    if first.signature.fn != second.signature.fn or first.path != second.path:
        raise DeclarationError(
            f"Two handlers of {second.selector} have the id {first.id!r}: {describe(first.signature.fn)} and "
            f"{describe(second.signature.fn)}. Progress is kept by id: rename one, or give it an id= of its own."
        )


_default = OperatorRegistry()


def get_default_registry() -> OperatorRegistry:
    return _default


def set_default_registry(registry: OperatorRegistry) -> None:
    global _default
    _default = registry
