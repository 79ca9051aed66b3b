"""Keeping the modules of the operators that one process tests apart, in `sys.modules` and on `sys.path`."""

import importlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from hookop.handlers.origins import Origin, origin_in
from hookop.testing.imports import is_installed

_folders: list[Path] = []
"""Those that were put on `sys.path` for a file of handlers."""


def globals_of(name: str) -> dict[str, Any]:
    """Read past any `__getattr__`, with which a lazy module would import more."""
    try:
        names: dict[str, Any] = object.__getattribute__(sys.modules.get(name), "__dict__")
    except AttributeError:
        return {}
    return names


def origins() -> list[Origin]:
    """Of the imported modules that have declared something, or were the first to import one that has."""
    return [found for name in list(sys.modules) if (found := origin_in(globals_of(name)))]


class _Finder:
    def __init__(self) -> None:
        self.homes: dict[str, Path] = {}
        """Where to find the modules whose namesakes come earlier on `sys.path`."""
        self.forgotten: set[str] = set()
        """The packages that are to be executed again, while some of their modules stay."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = None
        if name in self.homes:
            spec = PathFinder.find_spec(name, [str(self.homes[name])])
        elif name in self.forgotten:
            found = (each.find_spec(name, path, target) for each in sys.meta_path if each is not self)
            spec = next(filter(None, found), None)
        if spec and spec.origin and name in self.forgotten and type(spec.loader) is SourceFileLoader:
            spec.loader = _PackageLoader(name, spec.origin)
        return spec

    def install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)


class _PackageLoader(SourceFileLoader):
    """Python makes a module an attribute of its package only when it executes the module."""

    def exec_module(self, module: ModuleType) -> None:
        for name, inner in list(sys.modules.items()):
            package, _, attribute = name.rpartition(".")
            if package == module.__name__:
                setattr(module, attribute, inner)
        super().exec_module(module)


_finder = _Finder()


def forget(name: str) -> None:
    """Have the next import execute it again."""
    if "__path__" in globals_of(name):
        _finder.forgotten.add(name)
        _finder.install()
    module = sys.modules.pop(name)
    package, _, attribute = name.rpartition(".")
    if globals_of(package).get(attribute) is module:
        del globals_of(package)[attribute]


def import_packages_of(name: str) -> None:
    """Python does not look at the packages above a module that it has already."""
    package = name.rpartition(".")[0] if _finder.forgotten else ""
    if package:
        import_packages_of(package)
    if package in _finder.forgotten and package not in sys.modules:
        importlib.import_module(package)


class Neighbours:
    """Has an operator import the modules in its own folder, whatever another operator's are named."""

    def __init__(self, folder: Path) -> None:
        for name in _modules_in([each for each in _folders if each != folder], _names_in(folder)):
            del sys.modules[name]
        if str(folder) not in sys.path or folder in _folders:  # else it is the tests' own, and stays where it is
            _folders[:] = [folder, *(each for each in _folders if each != folder)]
            sys.path[:] = [*(each for each in sys.path if Path(each) not in _folders), *map(str, _folders)]
        # The tests hold on to the modules that they have imported, so those come back afterwards.
        others = {*_imported_operators()} - {folder, *_folders}
        self._folder, self._shared = folder, _names_in(folder) & {name for each in others for name in _names_in(each)}
        self._hidden = {name: sys.modules.pop(name) for name in _modules_in(others, self._shared)}
        if self._shared:
            _finder.homes |= dict.fromkeys(self._shared, folder)
            _finder.install()

    def restore(self) -> None:
        for name in self._shared:
            _finder.homes.pop(name, None)
        for name in _modules_in([self._folder], {name.partition(".")[0] for name in self._hidden}):
            del sys.modules[name]
        sys.modules.update(self._hidden)


def root_of(name: str, file: str) -> Path:
    """The folder from which a module of this name was imported."""
    path = Path(file).resolve()
    return path.parents[min(name.count(".") + (path.stem == "__init__"), len(path.parents) - 1)]


def _imported_operators() -> Iterator[Path]:
    for origin in origins():
        if origin.registries and (file := origin.names.get("__file__")) and not is_installed(file):
            yield root_of(origin.name, file)


def _names_in(folder: Path) -> set[str]:
    found = {each.stem for each in folder.glob("*") if each.suffix == ".py" or (each.is_dir() and not each.suffix)}
    return found - {"conftest", "tests", "hookop", "__pycache__", "__main__", *sys.stdlib_module_names}


def _modules_in(folders: Iterable[Path], tops: set[str]) -> list[str]:
    """The imported modules from these folders whose names start with one of `tops`."""
    found, folders = [], list(folders)
    for name in list(sys.modules) if folders and tops else ():
        if (top := name.partition(".")[0]) in tops and (file := globals_of(name).get("__file__")):
            path = Path(file).resolve()
            if any(path.is_relative_to(each / top) or path == each / f"{top}.py" for each in folders):
                found.append(name)
    return found
