"""Importing the files and modules that declare handlers."""

import importlib
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from hookop.errors import OperatorError
from hookop.handlers import registry as registries
from hookop.handlers.registry import OperatorRegistry


def load_handlers(
    files: list[Path] | None,
    modules: list[str] | None,
    amend: Callable[[OperatorRegistry], None] = lambda registry: None,
) -> OperatorRegistry:
    if not files and not modules:
        raise OperatorError("Name a file with handlers, or a module with -m.")
    load(files or (), modules or ())
    registry = registries.get_default_registry()
    amend(registry)
    registries.check(registry)
    if not registries.declared(registry):
        raise OperatorError(f"No handler is declared in {', '.join(map(str, [*(files or ()), *(modules or ())]))}.")
    return registry


_LOADERS = (__file__, str(Path(__file__).parents[1] / "testing"))


def load(files: Iterable[Path], modules: Iterable[str] = (), *, again: bool = False) -> None:
    """`again` runs files that have been imported before, to declare their handlers in another registry."""
    for file in dict.fromkeys(file.resolve() for file in files):
        if not file.is_file():
            raise OperatorError(f"There is no file {file}.")
        _explained(str(file), partial(_load_file, file, again))
    for module in modules:
        _importable_from(Path.cwd())  # as `python -m` would have it
        _explained(module, partial(importlib.import_module, module))


def _load_file(file: Path, again: bool) -> None:
    _importable_from(file.parent)
    loaded = sys.modules.get(file.stem)
    same = getattr(loaded, "__file__", None) == str(file)
    if same and not again:
        return  # an earlier file imported it, so its handlers are declared
    # Its own name lets its neighbours import it without declaring its handlers twice; operator.py cannot have that.
    taken = file.stem in sys.stdlib_module_names or (not same and _belongs_to_another(file))
    name = f"hookop_handlers_{file.stem}" if taken else file.stem
    loader = importlib.machinery.SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)


def _belongs_to_another(file: Path) -> bool:
    if file.stem in sys.modules or not file.stem.isidentifier():
        return True
    spec = importlib.util.find_spec(file.stem)
    return spec is not None and spec.origin != str(file)


def _importable_from(folder: Path) -> None:
    # Last, so that a user's operator.py or types.py hides nothing that hookop has yet to import.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _explained(what: str, load_it: Callable[[], object]) -> None:
    try:
        load_it()
    except OperatorError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [each for each in frames if not each.filename.startswith(_LOADERS) and "importlib" not in each.filename]
        where = "".join([*traceback.format_list(own), *traceback.format_exception_only(error)])
        raise OperatorError(f"Cannot import {what}:\n{where.rstrip()}") from None
