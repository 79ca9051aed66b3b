"""Declaring again, in another registry, what modules declared when they were imported."""

import sys
import warnings
from operator import itemgetter
from pathlib import Path
from typing import Any

from hookop.handlers.origins import Declare, Origin, origin_in
from hookop.handlers.registry import OperatorRegistry
from hookop.testing.imports import ANY_MODULE, imports_of, is_installed, mentions
from hookop.testing.modules import globals_of, import_packages_of, origins


class Replay:
    """Each module once, in the order that a new process would import them."""

    def __init__(self, registry: OperatorRegistry) -> None:
        self._registry, self._origins = registry, origins()
        self._earlier, self._done = set(sys.modules), set[str]()
        installed = (each.name for each in self._origins if is_installed(str(each.names.get("__file__"))))
        self._packages = frozenset(name.partition(".")[0] for name in installed)
        """The installed ones that declare something."""
        self._libraries: dict[str, bool] = {}
        self._doubts: dict[str, str] = {}
        """By what may have been imported, its importer."""

    def leave_out(self, name: str) -> None:
        """It is executed anew, and declares for itself."""
        self._done.add(name)

    def imported(self, name: str) -> None:
        import_packages_of(name)
        if name in self._earlier and self._origins:
            self.module(name, globals_of(name))

    def module(self, name: str, names: dict[str, Any]) -> None:
        if name in self._done:
            return
        self._done.add(name)
        file, top = str(names.get("__file__")), name.partition(".")[0]
        if top == "hookop" or (is_installed(file) and not self._may_declare(top)):
            return
        steps: list[tuple[int, str | Origin | Declare]] = []
        for line, other, certain in imports_of(names):
            if certain:
                steps.append((line, other))
            elif not is_installed(file):
                self._doubts.setdefault(other, name)
        origin = origin_in(names)
        for _, step in sorted([*steps, *(origin.entries if origin else ())], key=itemgetter(0)):
            if isinstance(step, str):
                self.imported(step)
            elif isinstance(step, Origin):
                self.module(step.name, step.names)
            else:
                step(self._registry)

    def _may_declare(self, top: str) -> bool:
        """Whether an installed package declares something or names one that does. Parsing all would take seconds."""
        if not self._packages or top in sys.stdlib_module_names:
            return False
        if top not in self._libraries:
            files = (globals_of(name).get("__file__") for name in self._earlier if name.partition(".")[0] == top)
            self._libraries[top] = top in self._packages or any(mentions(str(file), self._packages) for file in files)
        return self._libraries[top]

    def warn_of_doubts(self, folder: Path) -> None:
        """Of the modules in the operator's folder that are left out, though an import may have meant them."""
        for origin in self._origins:
            file = Path(origin.names.get("__file__") or "")
            is_test = file.stem.startswith("test_") or file.stem.endswith("_test") or file.stem == "conftest"
            near = file.is_relative_to(folder) and not is_test
            importer = self._doubts.get(origin.name) or (near and self._doubts.get(ANY_MODULE))
            if importer and origin.registries and origin.name not in self._done:
                warnings.warn(
                    f"Cannot tell whether {importer} imports {origin.name}, as both were imported before the operator "
                    f"started, so it runs without what {origin.name} declares. If it needs that, import {origin.name} "
                    f"by a plain statement at the top of {importer}.",
                    stacklevel=2,
                )
