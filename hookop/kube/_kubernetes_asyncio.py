"""kubernetes-asyncio's config loaders and transport, without its generated API.

The package imports all of its hundreds of models at once, which doubles an operator's memory and takes a second.
hookop uses none of them, so it imports the few modules that it needs under stand-ins for the two packages whose
`__init__` does that. It then takes them out of `sys.modules` again: a handler's own import gets the whole library.
"""

import importlib
import importlib.util
import sys
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = [
    "Configuration",
    "RESTClientObject",
    "load_incluster_config",
    "load_kube_config",
    "load_kube_config_from_dict",
]

_PACKAGE = "kubernetes_asyncio"
_NEEDED = ("client.configuration", "client.rest", "config")


def _import_needed() -> list[ModuleType]:
    return [importlib.import_module(f"{_PACKAGE}.{name}") for name in _NEEDED]


def _import_lean() -> list[ModuleType]:
    try:
        for name in (_PACKAGE, f"{_PACKAGE}.client"):
            if (spec := importlib.util.find_spec(name)) is None:
                raise ImportError(name)
            stand_in = sys.modules[name] = importlib.util.module_from_spec(spec)  # never executed
        configuration = importlib.import_module(f"{_PACKAGE}.client.configuration").Configuration
        vars(stand_in).update(Configuration=configuration, ApiClient=object)  # what the loaders import from it
        return _import_needed()
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
            del sys.modules[name]


def _import() -> list[ModuleType]:
    if _PACKAGE in sys.modules:
        return _import_needed()
    try:
        return _import_lean()
    except (ImportError, AttributeError):  # a release that is laid out differently
        return _import_needed()


if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.client.rest import RESTClientObject
    from kubernetes_asyncio.config import load_incluster_config, load_kube_config, load_kube_config_from_dict
else:
    _configuration, _rest, _config = _import()
    Configuration, RESTClientObject = _configuration.Configuration, _rest.RESTClientObject
    load_incluster_config, load_kube_config = _config.load_incluster_config, _config.load_kube_config
    load_kube_config_from_dict = _config.load_kube_config_from_dict
