"""An operator that runs inside the test's process."""

import asyncio
import ssl
from collections.abc import Callable, Sequence
from typing import Any, Self, Unpack

from hookop.core.resources import MUTATING, VALIDATING, Resource
from hookop.handlers import registry as registries
from hookop.handlers.declarations import check_options
from hookop.handlers.settings import OperatorSettings
from hookop.handlers.types import Memo
from hookop.manager.manager import Manager
from hookop.models.kind import kind_at
from hookop.options import Flags, Options
from hookop.server.https import HttpsServer
from hookop.testing.background import BackgroundLoop
from hookop.testing.cluster import Cluster
from hookop.testing.loading import Handlers, Loaded
from hookop.testing.waiting import wait_until


class _Options(Flags, total=False):
    namespaces: Sequence[str]


class RunningOperator:
    """A context manager: an operator on a thread, in the cluster's namespace, with its CRDs and its webhook.

    `handlers` is a file, which is executed anew; a module, which runs as it is; or a registry.
    `options` are the flags of `hookop run`, as in `name="acme"`.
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
        self._options = Options(**{**defaults, **options})
        self._loaded = Loaded(handlers)
        registry = self._loaded.registry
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
            self._loaded.close()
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
