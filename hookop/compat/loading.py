"""Importing an operator's files as kopf does: their own folders come first."""

import importlib
import pkgutil
import sys
from collections.abc import Iterable
from pathlib import Path

from hookop.compat.namesakes import settle_namesakes
from hookop.handlers import loader
from hookop.handlers.registry import OperatorRegistry

# What hookop has imported of the standard library by then, and kopf has not. Under kopf, a neighbour of that name wins.
_ONLY_OURS = {
    *("colorsys", "configparser", "csv", "fractions", "gzip", "hmac", "mmap", "multiprocessing", "resource"),
    *("secrets", "socketserver", "timeit", "wsgiref", "zipfile", "zoneinfo"),
}


def load_handlers(files: list[Path] | None, modules: list[str] | None) -> OperatorRegistry:
    put_first(file.resolve().parent for file in files or ())
    return loader.load_handlers(files, modules, settle_namesakes)


def put_first(folders: Iterable[Path]) -> None:
    for module in ("hookop.compat.dialect", "hookop.manager.manager"):  # while nothing can hide what they import
        importlib.import_module(module)
    for folder in map(str, folders):
        sys.path[:] = [folder, *(each for each in sys.path if each != folder)]
        for name in _ONLY_OURS.intersection(each.name for each in pkgutil.iter_modules([folder])):
            if not (getattr(sys.modules.get(name), "__file__", None) or "").startswith(folder):
                sys.modules.pop(name, None)
