"""Sub-handlers: steps of one handler, each with a record of its own."""

from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar, Unpack

from hookop.core.progress import Attempts
from hookop.errors import DeclarationError
from hookop.handlers.declarations import Declaration, check_options
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.options import SubOptions
from hookop.handlers.signatures import Function

F = TypeVar("F", bound=Function)


class Parent(Protocol):
    registered: list[Declaration]

    async def execute(self, declarations: Sequence[Declaration]) -> None: ...

    def standing(self) -> Mapping[str, Attempts]:
        """How the object's handlers and sub-handlers have fared with this change so far, by id."""


current_parent: ContextVar[Parent] = ContextVar("hookop_parent")


def execute(*, fns: Mapping[Any, Function] | Iterable[Function] | None = None) -> Coroutine[Any, Any, None]:
    """Run sub-handlers now: `fns` by id, or else those registered so far.

    Returns when all have succeeded. Otherwise it raises, and the calling handler is retried for the rest.
    If it is not awaited, as in a plain `def`, they run when the calling handler returns.
    """
    parent = _parent("execute")
    if fns is None:
        declarations = list(parent.registered)
    elif isinstance(fns, Mapping):
        declarations = [Declaration.of(HandlerKind.SUB, fn, None, {"id": key}) for key, fn in fns.items()]
    else:
        declarations = [Declaration.of(HandlerKind.SUB, fn, None, {}) for fn in fns]
    if fns is not None:
        parent.registered.extend(declarations)

    async def now() -> None:
        taken = set(declarations)
        parent.registered = [each for each in parent.registered if each not in taken]
        await parent.execute(declarations)

    return now()


def register(fn: F, **options: Unpack[SubOptions]) -> F:
    """Add a sub-handler, to run when the calling handler returns or calls `execute()`."""
    check_options("A sub-handler", options, SubOptions.__annotations__)
    _parent("register").registered.append(Declaration.of(HandlerKind.SUB, fn, None, options))
    return fn


def subhandler(**options: Unpack[SubOptions]) -> Callable[[F], F]:
    """`register`, as a decorator."""
    return lambda fn: register(fn, **options)


def _parent(caller: str) -> Parent:
    try:
        return current_parent.get()
    except LookupError:
        raise DeclarationError(f"{caller}() works only inside a create, update, delete or resume handler") from None
