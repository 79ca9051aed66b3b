"""Which arguments a function asks for, and which of them as models."""

import contextlib
import functools
import inspect
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from hookop.errors import DeclarationError, PermanentError
from hookop.handlers.models import TYPED
from hookop.handlers.wrappers import layers, takes
from hookop.models.parsing import Parser, mentions_model

Function = Callable[..., Any]

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
# What a call gives back when the function's code has yet to run.
_UNRUN: dict[type, str] = {
    types.GeneratorType: "a generator",
    types.AsyncGeneratorType: "an async generator",
    types.CoroutineType: "a coroutine that it did not await",
    contextlib._GeneratorContextManager: "a context manager",
    contextlib._AsyncGeneratorContextManager: "a context manager",
}


@dataclass(frozen=True, slots=True)
class Signature:
    fn: Function
    names: tuple[str, ...]
    required: tuple[str, ...]
    wants_all: bool
    is_async: bool
    taken: frozenset[str] = frozenset()
    """Names that the caller fills by position, or a wrapper by itself."""
    defaulted: frozenset[str] = frozenset()
    """Names that have a value of their own, as a default or from a `partial`, or that may get one from a wrapper."""
    parsers: Callable[[], Mapping[str, Parser | None]] | None = field(default=None, compare=False)
    """By annotated argument; None for one that is to stay plain JSON."""

    def asks_for(self, names: Collection[str]) -> bool:
        return bool(names) and (self.wants_all or any(name in names for name in self.names))

    @classmethod
    def of(cls, fn: Function) -> "Signature":
        if not callable(fn):
            raise DeclarationError(f"{fn!r} is not a function")
        try:
            whole = takes(fn)
        except ValueError:
            raise DeclarationError(f"{fn!r} does not tell its parameters; wrap it in a function") from None
        for parameter in whole.parameters:
            if parameter.kind is parameter.POSITIONAL_ONLY and parameter.name in whole.required:
                raise DeclarationError(f"{describe(fn)} takes {parameter.name!r} by position; arguments go by name")
        named = [parameter for parameter in whole.parameters if parameter.kind in _NAMED]
        return cls(
            fn,
            names=tuple(parameter.name for parameter in named),
            required=tuple(whole.required),
            wants_all=whole.wants_all,
            is_async=is_async(fn),
            taken=whole.withheld,
            defaulted=frozenset(each.name for each in named if each.name not in whole.required and _is_own(fn, each)),
            parsers=parsers_of(fn, [each for each in named if each.name in TYPED]),
        )


def _is_own(fn: Function, parameter: inspect.Parameter) -> bool:
    """A wrapper may pass in a `client` of its own, so only an annotation with hookop's type says that it does not."""
    if parameter.default is not parameter.empty:
        return True
    return not getattr(_evaluated(fn, parameter.annotation), "__module__", "").startswith("hookop.")


def name_of(fn: Function) -> str:
    if isinstance(fn, functools.partial):
        return name_of(fn.func)
    return getattr(fn, "__qualname__", type(fn).__qualname__)


def module_of(fn: Function) -> str:
    """Where the function is written, whatever wraps it."""
    fn = inspect.unwrap(fn)
    return module_of(fn.func) if isinstance(fn, functools.partial) else str(getattr(fn, "__module__", ""))


def describe(fn: Function) -> str:
    """The function's name and where it is written."""
    code = getattr(inspect.unwrap(fn), "__code__", None)
    return f"{name_of(fn)} ({code.co_filename}:{code.co_firstlineno})" if code else name_of(fn)


def is_async(fn: object) -> bool:
    return callable(fn) and (inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__))


def is_generator(fn: Function) -> bool:
    """Plain or async. What it wraps does not count, as a decorator may well drive a generator."""
    return any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in (fn, type(fn).__call__))


class NotRunError(PermanentError):
    """The call has returned the function's work, undone."""


def check_ran(result: object) -> None:
    """Raise NotRunError for a result that shows it."""
    if what := _UNRUN.get(type(result)):
        if isinstance(result, types.CoroutineType):
            result.close()
        raise NotRunError(f"it returned {what}, whose code never ran")


def taking(parameters: Iterable[inspect.Parameter], fn: Function) -> Function:
    """`fn` with a signature of these parameters, all by keyword, for a library that reads signatures."""

    def call(**given: Any) -> Any:
        return fn(**given)

    by_keyword = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in parameters]
    call.__signature__ = inspect.Signature(by_keyword)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in by_keyword}
    return call


def parsers_of(fn: Function, parameters: Iterable[inspect.Parameter]) -> Callable[[], dict[str, Parser | None]] | None:
    """An annotation in quotes is looked up at the first call, since the model may stand further down the file."""
    given = {each.name: each.annotation for each in parameters if each.annotation is not each.empty}

    def find() -> dict[str, Parser | None]:
        types_ = {name: _evaluated(fn, each) for name, each in given.items()}
        telling = {name: each for name, each in types_.items() if not (each is None or each is Any or each is object)}
        return {name: Parser(each) if mentions_model(each) else None for name, each in telling.items()}

    return functools.cache(find) if given else None


def _evaluated(fn: Callable[..., Any], annotation: Any) -> Any:
    """With what is in quotes looked up, as in `Optional["Spec"]` too."""
    *_, fn = layers(fn)
    names = getattr(fn, "__globals__", None) or getattr(type(fn).__call__, "__globals__", {})
    alone = types.SimpleNamespace(__annotations__={"it": annotation})  # as another argument's may fail
    try:
        return typing.get_type_hints(alone, names, {}, include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError, TypeError):  # imported only for the type checker
        return None if isinstance(annotation, str) else annotation
