"""A function under decorators and partials: which function it is, and which arguments the whole takes."""

import dis
import functools
import inspect
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from hookop.core.copying import replace
from hookop.handlers.forwarding import Forwarding, forwarding

Function = Callable[..., Any]

_STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True, slots=True)
class Takes:
    parameters: Sequence[Parameter]
    """Without `*args` and `**kwargs`."""
    required: Collection[str]
    """Those that no wrapper could fill by itself."""
    has_rest: bool = False
    wants_all: bool = False
    """Something reads that `**kwargs`."""
    withheld: frozenset[str] = frozenset()
    """What a wrapper passes beside `**kwargs`, and so must not be among them."""


def layers(fn: Function) -> Iterator[Function]:
    """The function, and those inside it."""
    yield fn
    if isinstance(fn, functools.partial):
        yield from layers(fn.func)
    elif inner := _inside(fn):
        yield from layers(inner)


def origin(fn: Function) -> Function:
    """What its decorators were applied to. A partial counts as a function of its own, as its arguments differ."""
    return next(each for each in layers(fn) if isinstance(each, functools.partial) or not _inside(each))


def takes(fn: Function) -> Takes:
    """Raises ValueError for a function that does not tell."""
    if not any(map(_inside, layers(fn))):
        return _as_written(fn, inspect.signature(fn).parameters.values())
    if isinstance(fn, functools.partial):
        return _bound(takes(fn.func), len(fn.args), fn.keywords)
    if type(fn) is types.MethodType:
        return _bound(takes(fn.__func__), 1, {})
    inner = _inside(fn)
    assert inner
    said = getattr(fn, "__signature__", None)
    if isinstance(said, inspect.Signature) and said != getattr(inner, "__signature__", None):  # `wraps` copies it
        told = _as_written(fn, said.parameters.values())
        return replace(told, required=(), wants_all=told.has_rest)
    # By its type, since a proxy claims the class of what it wraps.
    wrapper, holder = (fn, None) if type(fn) is types.FunctionType else (type(fn).__call__, fn)
    within = takes(inner)
    names = [each.name for each in within.parameters]
    around = getattr(holder, "_self_wrapper", None)  # wrapt's, which takes `(wrapped, instance, args, kwargs)`
    if isinstance(around, types.FunctionType) and around.__code__.co_argcount == 4:
        does = forwarding(around, inner, inner, names, rest=around.__code__.co_varnames[3])
        return _joined(Takes((), (), has_rest=True, wants_all=True), does, within)
    if not isinstance(wrapper, types.FunctionType):  # written in C, as caches and proxies are
        return replace(within, required=(), wants_all=within.has_rest)
    bare = _without_disguise(wrapper)
    own = _bound(_as_written(bare, inspect.signature(bare).parameters.values()), holder is not None, {})
    return _joined(own, forwarding(wrapper, holder, inner, names), within)


def _inside(fn: Function) -> Function | None:
    inner = getattr(fn, "__wrapped__", None)
    return inner if callable(inner) else None


def _as_written(fn: Function, parameters: Collection[Parameter]) -> Takes:
    named = [each for each in parameters if each.kind not in _STARRED]
    rest = next((each.name for each in parameters if each.kind is each.VAR_KEYWORD), None)
    required = [each.name for each in named if each.default is each.empty]
    return Takes(named, required, has_rest=bool(rest), wants_all=rest is not None and _uses_variable(fn, rest))


def _without_disguise(wrapper: types.FunctionType) -> types.FunctionType:
    bare = types.FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, wrapper.__closure__)
    bare.__kwdefaults__ = wrapper.__kwdefaults__
    return bare


def _bound(whole: Takes, positions: int, keywords: Mapping[str, Any]) -> Takes:
    filled = [each for each in whole.parameters if each.kind is not each.KEYWORD_ONLY][:positions]
    left = [each for each in whole.parameters if each not in filled]
    left = [each.replace(default=keywords.get(each.name, each.default)) for each in left]
    required = [each.name for each in left if each.name in whole.required and each.default is each.empty]
    return replace(whole, parameters=left, required=required, withheld=whole.withheld | {each.name for each in filled})


def _joined(own: Takes, does: Forwarding, within: Takes) -> Takes:
    """The inner function's annotation counts for each argument that reaches it as it is."""
    inner = {each.name: each for each in within.parameters}

    def annotated(parameter: Parameter) -> Parameter:
        name = parameter.name
        as_it_is = name in inner and name not in does.makes and (does.hands_on or name in does.passes)
        if as_it_is and inner[name].annotation is not Parameter.empty:
            return parameter.replace(annotation=inner[name].annotation)
        return parameter.replace(annotation=does.annotations.get(name, Parameter.empty))

    # As in `def wrapper(*args, retry=3, **kwargs)`: a setting, unless the function inside takes that name too.
    settings = {each.name for each in own.parameters if each.default is not each.empty and each.default is not None}
    settings = set() if within.has_rest or not own.has_rest else settings - inner.keys()
    found = {each.name: annotated(each) for each in own.parameters if each.name not in settings}
    if not own.has_rest:
        return replace(own, parameters=list(found.values()))
    skipped = False
    for name, parameter in inner.items():
        if name in does.supplies or not (does.hands_on or name in does.passes):
            skipped = True  # so a position no longer tells which of the others is meant, as for `self`
        else:
            found.setdefault(name, annotated(parameter.replace(kind=Parameter.KEYWORD_ONLY) if skipped else parameter))
    for name in sorted(filter(str.isidentifier, does.picks)):
        found.setdefault(name, annotated(Parameter(name, Parameter.KEYWORD_ONLY)))
    if not does.hands_on:
        return replace(own, parameters=list(found.values()), withheld=own.withheld | settings)
    withheld = (within.withheld | (does.supplies & inner.keys())) - found.keys()
    return Takes(list(found.values()), own.required, within.has_rest, within.has_rest, frozenset(withheld))


def _uses_variable(fn: Function, variable: str) -> bool:
    """Building every argument is wasted on the usual `**_`, which nothing reads."""
    if not inspect.isfunction(fn) or {"locals", "vars"} & set(fn.__code__.co_names):
        return True
    operands = (instruction.argval for instruction in dis.get_instructions(fn))
    return any(variable == each or (isinstance(each, tuple) and variable in each) for each in operands)
