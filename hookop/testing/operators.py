"""An operator that runs inside the test's process."""

import asyncio
import os
import ssl
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, Unpack

from hookop.core.resources import MUTATING, VALIDATING, Resource
from hookop.errors import OperatorError
from hookop.handlers import registry as registries
from hookop.handlers.declarations import check_options
from hookop.handlers.loader import load
from hookop.handlers.registry import OperatorRegistry
from hookop.handlers.settings import OperatorSettings
from hookop.handlers.types import Memo
from hookop.manager.manager import Manager
from hookop.models.kind import kind_at
from hookop.options import Flags, Options
from hookop.server.https import HttpsServer
from hookop.testing.background import BackgroundLoop
from hookop.testing.cluster import Cluster
from hookop.testing.waiting import wait_until

Handlers = OperatorRegistry | str | os.PathLike[str]

_folders: list[Path] = []
"""Those that were put on `sys.path` for a file of handlers."""


class _Options(Flags, total=False):
    namespaces: Sequence[str]


class RunningOperator:
    """A context manager: an operator on a thread, in the cluster's namespace, with its CRDs and its webhook.

    `handlers` is a registry or a file. `options` are the flags of `hookop run`, as in `name="acme"`.
    """

    def __init__(
        self,
        cluster: Cluster,
        handlers: Handlers,
        *,
        webhook: bool = True,
        settings: OperatorSettings | None = None,
        memo: Memo | None = None,
        wait: bool = True,
        _manager: Callable[..., Manager] = Manager,
        **options: Unpack[_Options],
    ) -> None:
        check_options("RunningOperator", options, Options.__dataclass_fields__)
        defaults: dict[str, Any] = {
            "kubeconfig": str(cluster.kubeconfig),
            "namespaces": [cluster.namespace],
            "standalone": True,
            "listen": "127.0.0.1:0",
            "local_webhook": webhook,
        }
        registry = handlers if isinstance(handlers, OperatorRegistry) else _registry_of(Path(handlers))
        self._options = Options(**{**defaults, **options})
        self._manager = _manager(registry, self._options, settings=settings, memo=memo)
        self._cluster, self._wait, self._stop = cluster, wait, asyncio.Event()
        self._registry, self._stopped = registry, False

    def __enter__(self) -> Self:
        if kinds := [kind_at(each, each.storage) for each in registries.definitions(self._registry)]:
            self._cluster.apply(*kinds)
        self._background = BackgroundLoop()
        self._running = self._background.start(self._manager.run(self._stop))
        try:
            if self._wait:
                self.wait_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.stop()
        finally:
            self._unregister(MUTATING, VALIDATING)

    def wait_ready(self) -> None:
        """Return when the objects that existed have had their first pass; raise what kept it from starting."""
        wait_until(lambda: self._manager.ready.is_set() or self._running.done(), "the operator to be ready")
        if self._running.done():
            self.stop()

    def stop(self) -> None:
        """As on SIGTERM. The webhook configuration stays until the `with` block ends."""
        if self._stopped:
            return
        self._stopped = True
        self._background.loop.call_soon_threadsafe(self._stop.set)
        try:
            self._running.result()
        finally:
            self._background.close()

    @property
    def url(self) -> str:
        """Of its HTTPS server."""
        return self._https().url

    def ssl_context(self) -> ssl.SSLContext:
        """One that trusts its server."""
        return ssl.create_default_context(cadata=self._https().bundle.trusted.decode())

    def _https(self) -> HttpsServer:
        return wait_until(lambda: self._manager.process, "the operator to listen").https

    def _unregister(self, *kinds: Resource) -> None:
        options = self._manager.process.options if self._manager.process else self._options
        name = f"hookop-{options.name}"
        for kind in kinds:
            if options.has_webhook and self._cluster.get(kind.name, name):
                self._cluster.delete(kind.name, name)


def _put_first(folder: Path) -> None:
    """Of the operators that one process tests, each must import its own neighbours, whatever they are named."""
    others = [each for each in _folders if each != folder]
    for name, module in list(sys.modules.items()) if others else ():
        top, path = name.partition(".")[0], Path(getattr(module, "__file__", None) or "")
        homes = [each for each in others if path.is_relative_to(each / top) or path == each / f"{top}.py"]
        if homes and ((folder / f"{top}.py").exists() or (folder / top).is_dir()):
            del sys.modules[name]
    if str(folder) not in sys.path or folder in _folders:  # else it is the tests' own, and stays where it is
        _folders[:] = [folder, *others]
        sys.path[:] = [*(each for each in sys.path if Path(each) not in _folders), *map(str, _folders)]


def _registry_of(file: Path) -> OperatorRegistry:
    before, registry = registries.get_default_registry(), OperatorRegistry()
    registries.set_default_registry(registry)
    _put_first(file.resolve().parent)
    imported = set(sys.modules)
    try:
        load([file], again=True)
    finally:
        registries.set_default_registry(before)
    if not (declarations := registries.declared(registry)):
        raise OperatorError(f"No handler is declared in {file}. Had the modules that hold them been imported already?")
    # The modules that it brought in must declare their handlers again for the next test.
    for name in {getattr(each.signature.fn, "__module__", "") for each in declarations} - imported:
        module = sys.modules.get(name)
        if module and getattr(module, "__file__", None) != str(file.resolve()):
            del sys.modules[name]
            package, _, attribute = name.rpartition(".")
            if getattr(sys.modules.get(package), attribute, None) is module:
                delattr(sys.modules[package], attribute)
    return registry
