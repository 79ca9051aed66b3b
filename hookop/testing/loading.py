"""The registry of the operator in a file or a module, whatever the tests have imported before."""

import os
import sys
import weakref
from collections import defaultdict
from pathlib import Path
from types import ModuleType
from typing import Self

from hookop.errors import OperatorError
from hookop.handlers import registry as registries
from hookop.handlers.loader import load
from hookop.handlers.origins import origin_in
from hookop.handlers.registry import OperatorRegistry
from hookop.testing import imports
from hookop.testing.modules import Neighbours, forget, globals_of, import_packages_of, root_of
from hookop.testing.replay import Replay

Handlers = OperatorRegistry | ModuleType | str | os.PathLike[str]

_made: weakref.WeakSet[OperatorRegistry] = weakref.WeakSet()
_open: list["Loaded"] = []


def registries_to_search() -> list[OperatorRegistry]:
    """The default one first, and last those that were made here, which hold copies."""
    default, newest_first = registries.get_default_registry(), registries.existing()[::-1]
    return sorted(newest_first, key=lambda each: (each is not default, each in _made))


class Loaded:
    """Until it is closed, or another is loaded, an import finds the modules that this operator runs."""

    def __init__(self, handlers: Handlers) -> None:
        self._own: dict[str, ModuleType] = {}
        """The modules that the next operator must execute again."""
        self._replaced: dict[str, ModuleType] = {}
        self._neighbours: Neighbours | None = None
        if isinstance(handlers, OperatorRegistry):
            self.registry = handlers
            return
        self.registry = OperatorRegistry()
        _made.add(self.registry)
        try:
            self._load(handlers if isinstance(handlers, ModuleType) else Path(handlers).resolve())
            if not registries.declared(self.registry):
                where = getattr(handlers, "__name__", handlers)
                raise OperatorError(f"No handler is declared in {where}, or in the modules that it imports.")
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self not in _open:
            return
        _open.remove(self)
        for name, module in self._own.items():
            if sys.modules.get(name) is module:
                forget(name)
        sys.modules.update(self._replaced)
        if self._neighbours:
            self._neighbours.restore()

    def _load(self, source: ModuleType | Path) -> None:
        for earlier in _open[:]:
            earlier.close()
        _open.append(self)
        file = source if isinstance(source, Path) else None
        self._neighbours = Neighbours(file.parent) if file else None
        before, default = dict(sys.modules), registries.get_default_registry()
        replay, importers = Replay(self.registry), defaultdict[str, set[str]](set)

        def seen(importer: str, name: str) -> None:
            # `from .models import x` names the package too, but takes nothing of it.
            if not importer.startswith(f"{name}."):
                importers[name].add(importer)
            replay.imported(name)

        registries.set_default_registry(self.registry)
        try:
            with imports.watching(seen):
                _execute(source, replay) if isinstance(source, Path) else _take(source, replay)
        finally:
            registries.set_default_registry(default)
            new = {name: module for name, module in list(sys.modules.items()) if before.get(name) is not module}
            self._own = {name: new[name] for name in self._stateful(file, new, importers)}
            self._replaced = {name: before[name] for name in self._own if name in before}

    def _stateful(self, file: Path | None, new: dict[str, ModuleType], importers: dict[str, set[str]]) -> list[str]:
        """Of the new modules: the file, those with handlers, and those that would hold on to an old copy of one."""
        written_in = {getattr(each.signature.fn, "__module__", "") for each in registries.declared(self.registry)}

        def has_handlers(name: str) -> bool:
            origin = origin_in(names := globals_of(name))
            return name in written_in or names.get("__file__") == str(file) or bool(origin and origin.has_handlers)

        found = list(filter(has_handlers, new))
        for name in found:
            found += [each for each in importers[name] if each in new and each not in found]
        return found


def _execute(file: Path, replay: Replay) -> None:
    if globals_of(file.stem).get("__file__") == str(file):
        replay.leave_out(file.stem)
    load([file], again=True)
    replay.warn_of_doubts(file.parent)


def _take(module: ModuleType, replay: Replay) -> None:
    parts = module.__name__.split(".")
    import_packages_of(module.__name__)
    for end in range(1, len(parts)):
        replay.imported(".".join(parts[:end]))
    replay.module(module.__name__, vars(module))
    if file := getattr(module, "__file__", None):
        replay.warn_of_doubts(root_of(module.__name__, file))
