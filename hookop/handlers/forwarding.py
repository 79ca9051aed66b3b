"""What a decorator's wrapper does with its arguments, as far as its source shows.

A signature cannot tell a wrapper that hands `**kwargs` on, and so may get only what the function inside takes, from
one that picks from them.
"""

import ast
import contextlib
import inspect
import math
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
    supplies: frozenset[str] = frozenset()
    """Those that would be given twice if they were in its `**kwargs`."""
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
    splatting = [call for call in calls if _splats(call, tree.args.vararg)]
    looked_at = [each.value for each in nodes if isinstance(each, ast.Attribute)]  # as in `fn.__name__`
    given_away = not calls or len(calls) < len([each for each in mentions if each not in looked_at])

    filled = [pair for call in calls for pair in _filled(call, takes)]
    changed = [(name, value) for name, value in filled if not _is_unchanged(name, value, nodes, rest)]
    by_call = [{pair[0] for pair in _filled(call, takes) if pair in changed} for call in splatting or calls]
    always = {name for name, _ in changed if all(name in each for each in by_call)}
    # Unlike what a fallback makes up.
    derived = {name for name, value in changed if not _variables_in(value).isdisjoint(wrapper.__code__.co_varnames)}
    stored = {_key(each, rest) for each in nodes if isinstance(getattr(each, "ctx", None), ast.Store)}
    makes = {name for name in filter(None, always | derived | stored) if not _reads_a_model(name, nodes, rest)}
    popped = {_key(each, rest) for each in nodes if isinstance(each, ast.Call) and _method(each, rest) == "pop"}
    read = {_key(each, rest) for each in nodes if isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Load)}
    tested = {getattr(each.left, "value", None) for each in nodes if isinstance(each, ast.Compare)}
    # What is handed on whole may hold only what the inner function takes.
    picked_from = [each.value for each in nodes if isinstance(each, ast.Subscript)] + looked_at
    whole = any(_is_name(each, rest) and each not in picked_from for each in nodes)
    return Forwarding(
        hands_on=given_away or bool(splatting),
        picks=frozenset(filter(None, popped | (read & {*takes} if whole else read - tested))),
        passes=frozenset(name for name, _ in filled if name not in makes),
        makes=frozenset(makes),
        supplies=frozenset(always - tested - {_key(each, rest) for each in nodes}),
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


def _splats(call: ast.Call, own: ast.arg | None) -> bool:
    """Its own `*args` are left out, as no argument of a handler is among them."""
    starred = [each.value for each in call.args if isinstance(each, ast.Starred)]
    name = own.arg if own else None
    return any(each.arg is None for each in call.keywords) or not all(_is_name(each, name) for each in starred)


def _filled(call: ast.Call, takes: Sequence[str]) -> Iterator[tuple[str, ast.expr]]:
    for name, value in zip(takes, call.args, strict=False):
        if isinstance(value, ast.Starred):
            break
        yield name, value
    yield from ((keyword.arg, keyword.value) for keyword in call.keywords if keyword.arg)


def _variables_in(value: ast.expr) -> set[str]:
    return {each.id for each in ast.walk(value) if isinstance(each, ast.Name)}


def _is_unchanged(name: str, value: ast.expr, nodes: Sequence[ast.AST], rest: str | None) -> bool:
    if not isinstance(value, ast.Name):
        return _key(value, rest) == name
    taken_out = _taken_out(name, nodes, rest)
    assigned = [e for e in nodes if isinstance(e, ast.Name) and isinstance(e.ctx, ast.Store) and e.id == value.id]
    is_own = value.id == name and any(isinstance(each, ast.arg) and each.arg == name for each in nodes)
    return bool(assigned or is_own) and all(each in taken_out for each in assigned)


def _taken_out(name: str, nodes: Sequence[ast.AST], rest: str | None) -> list[ast.Name]:
    """The variables that are set to that key's value."""
    sets = [e for e in nodes if isinstance(e, ast.Assign | ast.AnnAssign) and e.value and _key(e.value, rest) == name]
    targets = (each.targets[0] if isinstance(each, ast.Assign) else each.target for each in sets)
    return [each for each in targets if isinstance(each, ast.Name)]


def _reads_a_model(name: str, nodes: Sequence[ast.AST], rest: str | None) -> bool:
    """Whether it reads an attribute that no mapping has, of the `spec` as it came. `body` has its own."""
    if name != "spec":
        return False
    taken_out = _taken_out(name, nodes, rest)
    is_own = any(isinstance(each, ast.arg) and each.arg == name for each in nodes)
    variables = {each.id for each in taken_out} | ({name} if is_own else set())
    # An assignment counts from its end, so that `spec = spec.model_copy()` reads the argument.
    sets = [each for each in nodes if isinstance(each, ast.Assign) and each.targets[0] not in taken_out]

    def is_it(node: ast.expr) -> bool:
        return _key(node, rest) == name or (isinstance(node, ast.Name) and node.id in variables)

    replaced_at = min((each.end_lineno or 0 for each in sets if is_it(each.targets[0])), default=math.inf)
    reads = (each for each in nodes if isinstance(each, ast.Attribute) and each.lineno <= replaced_at)
    return any(is_it(each.value) and not hasattr(dict, each.attr) for each in reads)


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
