"""Sync handlers and their children."""

import contextlib
from collections.abc import AsyncIterator, Iterable

from hookop.children.declarations import SyncHandler, owned_kinds
from hookop.children.middleware import SyncMiddleware
from hookop.children.owned import OwnedKinds
from hookop.core.resources import Resource
from hookop.kube.access import Permission
from hookop.protocol import Reconcile
from hookop.reconciler.passes import Services
from hookop.runtime.families import needed_for, needs, served_once, sync_handlers
from hookop.runtime.features import Feature, Parts


class Children(Feature):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.writes_children = True
        """False where a loop in another process does."""
        self.families: list[OwnedKinds] = []
        self._handlers: dict[Resource, list[SyncHandler]] = {}
        self._kinds = [selector for selector, _ in needs(parts.registry)]

    async def resolved(self) -> None:
        served = await served_once(self.parts.client, self._kinds) if self._kinds else []
        self._handlers = sync_handlers(self.parts.catalog, served)
        self.families = [owned_kinds(parent, handlers) for parent, handlers in self._handlers.items()]

    def permissions(self) -> Iterable[Permission]:
        return needed_for(self.families, self.parts.coverage) if self.writes_children else ()

    def wrap(self, reconcile: Reconcile) -> Reconcile:
        parts = self.parts
        services = Services(parts.environment, parts.observer)
        self._syncer = SyncMiddleware(
            reconcile, parts.reconciler, self._handlers, parts.identity, services, parts.coverage.covers
        )
        return self._syncer

    @contextlib.asynccontextmanager
    async def reconciling(self) -> AsyncIterator[None]:
        parts, customize = self.parts, self._syncer.customize
        if self.families and self.writes_children:
            parts.controller.keep(self.families, customize)
        parts.state.customize = customize
        try:
            yield
        finally:
            parts.state.customize = None
            self._syncer.abort()

    async def draining(self) -> None:
        self._syncer.draining = True
