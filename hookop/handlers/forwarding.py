"""What a decorator's wrapper does with its arguments, as far as its source shows.

A signature cannot tell a wrapper that hands `**kwargs` on, and so may get only what the function inside takes, from
one that picks from them.
"""

import ast
import contextlib
import inspect
import textwrap
import types
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Forwarding:
    """The defaults are those of a wrapper that changes nothing, which is assumed where the source does not say."""

    hands_on: bool = True
    """Its `**kwargs` may reach the function inside."""
    picks: frozenset[str] = frozenset()
    """The keys that it needs in `**kwargs` for itself."""
    passes: frozenset[str] = frozenset()
    """The inner function's parameters that it fills with its own argument of that name."""
    makes: frozenset[str] = frozenset()
    """Those that it fills with anything else."""
    annotations: Mapping[str, Any] = field(default_factory=dict)
    """Its own, which `functools.wraps` has overwritten."""


def forwarding(
    wrapper: types.FunctionType, holder: object, inner: object, takes: Sequence[str], rest: str | None = None
) -> Forwarding:
    """`holder`: its first argument, where that is known. `takes`: the inner function's parameters, in order.

    `rest` names the parameter with the keywords, for a wrapper that gets them as one dict.
    """
    if (tree := _tree(wrapper)) is None:
        return Forwarding()
    rest = tree.args.kwarg.arg if tree.args.kwarg else rest
    nodes = [node for part in (tree.args, *tree.body) for node in ast.walk(part)]  # not `@wraps(fn)`
    known = _variables(wrapper, holder)
    mentions = [each for each in nodes if _value(each, known) is inner]
    calls = [each for each in nodes if isinstance(each, ast.Call) and each.func in mentions]
    splats = [keyword.value for call in calls for keyword in call.keywords if keyword.arg is None]
    looked_at = [each.value for each in nodes if isinstance(each, ast.Attribute)]  # as in `fn.__name__`
    given_away = not calls or len(calls) < len([each for each in mentions if each not in looked_at])

    filled = [pair for call in calls for pair in _filled(call, takes)]
    stored = {_key(each, rest) for each in nodes if isinstance(getattr(each, "ctx", None), ast.Store)}
    makes = {name for name, value in filled if not _is_unchanged(name, value, nodes, rest)} | stored
    popped = {_key(each, rest) for each in nodes if isinstance(each, ast.Call) and _method(each, rest) == "pop"}
    read = {_key(each, rest) for each in nodes if isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Load)}
    tested = {getattr(each.left, "value", None) for each in nodes if isinstance(each, ast.Compare)}
    # What is handed on whole may hold only what the inner function takes.
    picked_from = [each.value for each in nodes if isinstance(each, ast.Subscript)] + looked_at
    whole = any(_is_name(each, rest) and each not in picked_from for each in nodes)
    return Forwarding(
        hands_on=given_away or bool(splats),
        picks=frozenset(filter(None, popped | (read & {*takes} if whole else read - tested))),
        passes=frozenset(name for name, _ in filled if name not in makes),
        makes=frozenset(filter(None, makes)),
        annotations=dict(_annotations(tree, wrapper.__globals__)),
    )


def _tree(wrapper: types.FunctionType) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    try:
        first = ast.parse(textwrap.dedent(inspect.getsource(wrapper.__code__))).body[0]
    except (OSError, SyntaxError, IndexError):
        return None
    is_it = isinstance(first, ast.FunctionDef | ast.AsyncFunctionDef) and first.name == wrapper.__code__.co_name
    return first if is_it else None  # type: ignore[return-value]


def _variables(wrapper: types.FunctionType, holder: object) -> dict[str, object]:
    code, found = wrapper.__code__, dict(wrapper.__globals__)
    for name, cell in zip(code.co_freevars, wrapper.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found | ({code.co_varnames[0]: holder} if holder is not None and code.co_argcount else {})


def _value(node: ast.AST, known: Mapping[str, object]) -> object:
    match node:
        case ast.Name(name):
            return known.get(name)
        case ast.Attribute(ast.Name(name), attribute) if name in known:
            return inspect.getattr_static(known[name], attribute, None)
    return None


def _filled(call: ast.Call, takes: Sequence[str]) -> Iterator[tuple[str, ast.expr]]:
    for name, value in zip(takes, call.args, strict=False):
        if isinstance(value, ast.Starred):
            break
        yield name, value
    yield from ((keyword.arg, keyword.value) for keyword in call.keywords if keyword.arg)


def _is_unchanged(name: str, value: ast.expr, nodes: Sequence[ast.AST], rest: str | None) -> bool:
    if not _is_name(value, name):
        return _key(value, rest) == name
    taken_out = [each.targets[0] for each in nodes if isinstance(each, ast.Assign) and _key(each.value, rest) == name]
    assigned = [each for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]
    given = taken_out or any(isinstance(each, ast.arg) and each.arg == name for each in nodes)
    return bool(given) and all(each in taken_out for each in assigned if each.id == name)


def _key(node: ast.AST, rest: str | None) -> str | None:
    """The key in `kwargs["key"]`, `kwargs.get("key")` or `kwargs.pop("key")`."""
    match node:
        case ast.Subscript(value, ast.Constant(str() as key)) if _is_name(value, rest):
            return key
        case ast.Call(args=[ast.Constant(str() as key), *_]) if _method(node, rest) in ("get", "pop"):
            return key
    return None


def _method(call: ast.Call, rest: str | None) -> str | None:
    return call.func.attr if isinstance(call.func, ast.Attribute) and _is_name(call.func.value, rest) else None


def _is_name(node: ast.AST, name: str | None) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _annotations(tree: ast.FunctionDef | ast.AsyncFunctionDef, names: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for each in (*tree.args.args, *tree.args.kwonlyargs):
        if each.annotation:
            with contextlib.suppress(NameError, AttributeError, TypeError):  # imported only for the type checker
                yield each.arg, eval(ast.unparse(each.annotation), names)
