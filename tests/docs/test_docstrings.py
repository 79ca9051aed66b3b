"""An editor can say what each public name is."""

import ast
import functools
import inspect
import typing
from pathlib import Path

import pytest

import hookop
import hookop.testing
from hookop.testing import fixtures

MODULES = (hookop, hookop.on, hookop.testing)


@functools.cache
def definitions():
    """Editors read the source, where a constant or a field has its docstring on the next line."""
    found = {}
    for path in Path(hookop.__file__).parent.rglob("*.py"):
        if "compat" not in path.parts:
            module = ".".join(path.relative_to(Path(hookop.__file__).parents[1]).with_suffix("").parts)
            found[module] = dict(documented(ast.parse(path.read_text())))
    return found


def documented(scope, prefix=""):
    for node, following in zip(scope.body, [*scope.body[1:], None], strict=True):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield prefix + node.name, ast.get_docstring(node)
            if isinstance(node, ast.ClassDef):
                yield from documented(node, f"{node.name}.")
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
            has_one = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            if isinstance(target, ast.Name):
                yield prefix + target.id, following.value.value if has_one else ""


def undocumented(thing):
    """Of a function or a class, with its methods and the settings inside it."""
    own = definitions()[thing.__module__]
    for name, docstring in own.items():
        owner, _, member = name.partition(".")
        if owner == thing.__name__ and not member.startswith("_") and docstring is None:
            yield name
    for hint in typing.get_type_hints(thing).values() if thing is hookop.OperatorSettings else ():
        yield from undocumented(hint)


def public():
    return {name: getattr(module, name) for module in MODULES for name in module.__all__ if name != "on"}


def test_every_public_function_and_class_has_a_docstring_and_so_has_each_method():
    things = [*public().values(), hookop.event, *(f.__wrapped__ for f in vars(fixtures).values() if is_fixture(f))]
    defined = [
        each for each in things if inspect.isfunction(each) or (inspect.isclass(each) and each is not hookop.Diff)
    ]
    assert len(defined) > 70
    assert sorted({name for each in defined for name in undocumented(each)}) == []


def is_fixture(thing):
    return type(thing).__name__ == "FixtureFunctionDefinition"


@pytest.mark.parametrize("name", ["ABSENT", "PRESENT", "EVERYTHING", "UNKNOWN", "Diff"])
def test_every_public_constant_has_a_docstring(name):
    assert any(module.get(name) for module in definitions().values())


def test_every_option_and_setting_has_a_docstring():
    options = {key: text for key, text in definitions()["hookop.handlers.options"].items() if "." in key}
    options |= {key: text for key, text in definitions()["hookop.options"].items() if key.startswith("Flags.")}
    settings = definitions()["hookop.handlers.settings"].items()
    options |= {key: text for key, text in settings if "." in key and not key.startswith("OperatorSettings.")}
    assert len(options) > 60
    assert [key for key, text in options.items() if not text] == []
