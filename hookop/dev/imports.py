"""Learning which of the user's files the operator imports, and keeping cached bytecode away from them."""

import sysconfig
from collections.abc import Callable, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

import hookop
from hookop.dev.fingerprints import digest
from hookop.dev.messages import Imported

_NOT_THE_USERS = (Path(sysconfig.get_path("stdlib")), Path(hookop.__file__).parent)
_INSTALLED = {"site-packages", "dist-packages"}


def report_imports(tell: Callable[[Imported], None]) -> None:
    """From now on, also for a file that fails to compile and one that a handler imports late."""
    usual = SourceFileLoader.path_stats

    def path_stats(self: SourceFileLoader, path: str) -> Mapping[str, Any]:
        file = Path(path).absolute()
        if _INSTALLED.intersection(file.parts) or any(map(file.is_relative_to, _NOT_THE_USERS)):
            return usual(self, path)
        tell(Imported(file, digest(file)))
        # A .pyc passes for current if the size and the whole second match. With no stats, none is read or written.
        raise OSError

    SourceFileLoader.path_stats = path_stats  # type: ignore[method-assign]
