"""All that an operator has declared."""

from collections.abc import Mapping

from hookop.errors import DeclarationError
from hookop.handlers.arguments import ATTEMPT_NAMES, CHANGE_NAMES, OBJECT_NAMES, OPERATOR_NAMES
from hookop.handlers.declarations import Declaration, Kind
from hookop.handlers.signatures import describe

CHANGE_KINDS = (Kind.CREATE, Kind.UPDATE, Kind.FIELD, Kind.DELETE, Kind.RESUME)

_ARGUMENTS: Mapping[Kind, frozenset[str]] = {
    **dict.fromkeys((*CHANGE_KINDS, Kind.SUB), OBJECT_NAMES | ATTEMPT_NAMES | CHANGE_NAMES),
    Kind.SYNC: OBJECT_NAMES | {"children", "related", "seq", "patch", "retry"},
    **dict.fromkeys((Kind.STARTUP, Kind.READY, Kind.CLEANUP), OPERATOR_NAMES | ATTEMPT_NAMES),
}


class OperatorRegistry:
    """A set of handlers. Decorators add to the default one unless they are given `registry=`."""

    def __init__(self) -> None:
        self._declarations: list[Declaration] = []


def add(registry: OperatorRegistry, declaration: Declaration) -> None:
    registry._declarations.append(declaration)


def declared(registry: OperatorRegistry, *kinds: Kind) -> list[Declaration]:
    """In the order of declaration; all of them unless `kinds` are named."""
    return [each for each in registry._declarations if not kinds or each.kind in kinds]


def check(registry: OperatorRegistry) -> None:
    """Find what can be found without a cluster."""
    seen: dict[object, Declaration] = {}
    for declaration in declared(registry):
        declaration.check_arguments(arguments_of(declaration.kind))
        if declaration.kind in CHANGE_KINDS:
            check_same_function(seen.setdefault((declaration.selector, declaration.id), declaration), declaration)


def arguments_of(kind: Kind) -> frozenset[str]:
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
