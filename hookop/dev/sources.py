"""The files that the running operator was made from.

Only those that it has imported count, so neither a test's file nor anything that handlers write causes a reload.
"""

import glob
from collections.abc import Sequence
from pathlib import Path

from hookop.dev.fingerprints import Stamp, differing, digest, stamp


class Sources:
    """`files` declare the handlers, and `extra` are those of --watch. Any save of these counts, as does `touch`."""

    def __init__(self, files: Sequence[Path], extra: Sequence[Path]) -> None:
        self._named = [path.resolve() for path in (*files, *extra)]
        self._roots = {file.resolve().parent for file in files} or {Path.cwd()}
        self._folders = {*self._roots, *(path if path.is_dir() else path.parent for path in self._named)}
        self.reset()

    def reset(self) -> None:
        """A new process is about to read them."""
        self._imported: dict[Path, bytes | None] = {}
        self._stamps = self._named_now()
        self._at_start = {*self._folders}, {*self._modules_now()}
        self._modules: dict[Path, Stamp] | None = None

    def add(self, path: Path, as_read: bytes | None) -> None:
        self._imported[path] = as_read
        self._folders.add(path.resolve().parent)

    def widen(self) -> None:
        """The operator has ended, perhaps for want of a module. Any Python file near it counts from now on."""
        folders, files = self._at_start
        # One that was made during the start may be the missing one, so it counts as a change.
        self._modules = {
            path: now
            for path, now in self._modules_now().items()
            if path in files or path in self._imported or path.parent not in folders
        }

    def folders(self) -> set[Path]:
        return self._folders

    def changes(self) -> dict[Path, object]:
        found: dict[Path, object] = {**differing(self._stamps, self._named_now())}
        if self._modules is not None:
            found |= differing(self._modules, self._modules_now())
        return found | {path: now for path, as_read in self._imported.items() if (now := digest(path)) != as_read}

    def _named_now(self) -> dict[Path, Stamp]:
        inside = [path for folder in self._named if folder.is_dir() for path in _matching(folder, "**")]
        return {path: stamp(path) for path in (*self._named, *inside) if "__pycache__" not in path.parts}

    def _modules_now(self) -> dict[Path, Stamp]:
        near = [path for folder in self._folders for path in _matching(folder, "*.py")]
        below = [path for folder in self._roots for path in _matching(folder, "*/*.py")]
        return {path: stamp(path) for path in (*near, *below, *self._imported)}


def _matching(folder: Path, pattern: str) -> list[Path]:
    """Unlike Path.glob, it leaves out hidden files, such as an editor's."""
    return [folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True)]
