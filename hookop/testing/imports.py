"""Which modules a module imports: seen as it happens, or read from the source of one that has run already."""

import ast
import builtins
import contextlib
import functools
import importlib
import importlib.util
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

ANY_MODULE = "*"

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_INSTALLED = tuple({sysconfig.get_path(each) for each in ("stdlib", "platstdlib", "purelib", "platlib")})


class Import(NamedTuple):
    line: int
    name: str
    """ANY_MODULE for one that is computed."""
    certain: bool
    """Otherwise it is in a function, or computed, and may never have been made."""


@contextlib.contextmanager
def watching(seen: Callable[[str, str], None]) -> Iterator[None]:
    """Tell the importer and the imported of each import on this thread, also where the module is there already."""
    statement, function = builtins.__import__, importlib.import_module
    thread: int | None = threading.get_ident()

    def tell(name: str, package: str | None, members: Iterable[str]) -> None:
        if threading.get_ident() != thread:
            return
        frame = sys._getframe(2)
        while frame.f_code.co_name != "<module>" and frame.f_back:
            frame = frame.f_back
        for each in _involved(name, package, members):
            seen(frame.f_globals.get("__name__", ""), each)

    def by_statement(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:  # noqa: A002
        module = statement(name, globals, locals, fromlist, level)
        tell(module.__name__ if level and fromlist else name, None, fromlist or ())
        return module

    def by_function(name: str, package: str | None = None) -> Any:
        module = function(name, package)
        tell(name, package, ())
        return module

    builtins.__import__, importlib.import_module = by_statement, by_function
    try:
        yield
    finally:
        builtins.__import__, importlib.import_module, thread = statement, function, None


def is_installed(file: str) -> bool:
    return file.startswith(_INSTALLED)


@functools.cache
def mentions(file: str, words: frozenset[str]) -> bool:
    source = b""
    with contextlib.suppress(OSError):
        source = Path(file).read_bytes() if file.endswith(".py") else b""
    return any(word.encode() in source for word in words)


def imports_of(names: dict[str, Any]) -> Iterator[Import]:
    """Those of the module that has these globals."""
    package = names.get("__package__")
    try:
        file = Path(names["__file__"])
        statements = _statements(file, file.stat().st_mtime_ns)
    except (KeyError, TypeError, OSError, SyntaxError, ValueError):  # it has no source
        return
    for node, conditional, in_function in statements:
        if isinstance(node, ast.Call):
            first = node.args[0] if node.args else None
            word = first.value if isinstance(first, ast.Constant) and isinstance(first.value, str) else None
            for name in _involved(word, package, ()) if word else [ANY_MODULE]:
                yield Import(node.lineno, name, bool(word) and not (conditional or in_function))
            continue
        for alias in node.names:
            bound = alias.asname or alias.name.partition(".")[0]
            if conditional and not in_function and bound != "*" and bound not in names:
                continue  # its branch was not taken, as under TYPE_CHECKING
            if isinstance(node, ast.Import):
                involved = _involved(alias.name, None, ())
            else:
                involved = _involved("." * node.level + (node.module or ""), package, [alias.name])
            yield from (Import(node.lineno, name, not in_function) for name in involved)


def _involved(name: str, package: str | None, members: Iterable[str]) -> list[str]:
    """The packages above the module, the module, and those of its members that are modules."""
    try:
        name = importlib.util.resolve_name(name, package)
    except ImportError:
        return []
    parts, members = name.split("."), list(members)
    if "*" in members:
        members = list(getattr(sys.modules.get(name), "__all__", ()))
    above = (".".join(parts[: at + 1]) for at in range(len(parts)))
    return [each for each in (*above, *(f"{name}.{member}" for member in members)) if each in sys.modules]


@functools.cache
def _statements(file: Path, _modified: int) -> list[tuple[ast.Import | ast.ImportFrom | ast.Call, bool, bool]]:
    """Each with whether it is under a condition, and whether in a function."""

    def find(node: ast.AST, conditional: bool, in_function: bool) -> Iterator[Any]:
        for child in ast.iter_child_nodes(node):
            called = child.func if isinstance(child, ast.Call) else None
            function = getattr(called, "attr", None) or getattr(called, "id", None)
            if isinstance(child, ast.Import | ast.ImportFrom) or function in ("import_module", "__import__"):
                yield child, conditional, in_function
            else:
                branches = isinstance(child, ast.If | ast.Try | ast.Match)
                yield from find(child, conditional or branches, in_function or isinstance(child, _FUNCTIONS))

    return list(find(ast.parse(file.read_bytes()), False, False))
