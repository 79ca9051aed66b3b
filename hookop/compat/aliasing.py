"""Making `import kopf` resolve to hookop."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from hookop.compat import internals
from hookop.compat.logs import use_kopfs_loggers
from hookop.errors import OperatorError
from hookop.logs import log

_FACADE = "hookop.compat.kopf"
# How many levels of modules each private package has. What lies deeper is a name, and an unknown one must not import.
_DEPTHS = {"_cogs": 2, "_core": 2, "_kits": 1}


def install() -> None:
    facade = importlib.import_module(_FACADE)
    if sys.modules.setdefault("kopf", facade) is not facade:
        raise OperatorError("The real kopf has been imported already, so hookop cannot stand in for it.")
    if _Submodules not in map(type, sys.meta_path):
        sys.meta_path.insert(0, _Submodules())
    use_kopfs_loggers()


class _Submodules:
    """Finds `kopf.on` and the like, and the private modules from which operators import public names."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        top, _, rest = name.partition(".")
        package, *below = rest.split(".")
        if (top == "kopf" and len(below) <= _DEPTHS.get(package, -1)) or name in (
            "kopf.on",
            "kopf.testing",
            "kopf.lifecycles",
        ):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return _Private(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if not module.__name__.startswith("kopf._"):
            sys.modules[module.__name__] = importlib.import_module(module.__name__.replace("kopf", _FACADE, 1))


class _Private(ModuleType):
    def __getattr__(self, name: str) -> Any:
        facade = sys.modules[_FACADE]
        if name in internals.NAMES:
            return internals.NAMES[name]
        if name not in facade.__all__:
            raise AttributeError(f"{self.__name__}.{name} is one of kopf's internals, which hookop does not have")
        log.debug("Taking %s.%s to be kopf.%s", self.__name__, name, name)
        return getattr(facade, name)
