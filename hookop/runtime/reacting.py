"""Event handlers, indices, timers, daemons, and the admission, login and probe handlers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hookop.background.middleware import BackgroundMiddleware
from hookop.background.objects import Host
from hookop.controller.controller import Controller
from hookop.controller.store import Key, ObjectCache
from hookop.core.documents import Object, Path
from hookop.core.essence import parse_field
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.handlers.arguments import Environment
from hookop.handlers.cache import Cache
from hookop.handlers.declarations import Declaration, HandlerKind
from hookop.handlers.indices import Index
from hookop.handlers.observer import Observer
from hookop.handlers.registry import ADMISSION_KINDS, LOOP_KINDS, declared
from hookop.kube.access import own_username
from hookop.logs import log
from hookop.protocol import Reconcile, ReconcileReply, ReconcileRequest
from hookop.runtime.features import Feature, Parts
from hookop.runtime.logins import HandlerLogin
from hookop.runtime.preflight import retry_transient
from hookop.runtime.probes import Probes


class Reacting(Feature):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._indices = self._new_indices()
        parts.environment.shared.update(self._indices)
        self._reactor: BackgroundMiddleware | None = None
        self._standby: asyncio.Task[None] | None = None
        # What admission handlers read: on a replica that does not reconcile, a cache and indices kept just for them.
        self._source: tuple[BackgroundMiddleware | None, dict[str, Any]] = (None, {})
        self._complete = asyncio.Event()

    async def configured(self) -> None:
        if logins := self._declared(HandlerKind.LOGIN):
            self.parts.login = HandlerLogin(logins, self.parts.environment)

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        if probes := self._declared(HandlerKind.PROBE):
            self.parts.state.probes = Probes(probes, self.parts.environment)
        if self._declared(*ADMISSION_KINDS):
            self.parts.state.username = await retry_transient(
                "ask for its own name", lambda: own_username(self.parts.client)
            )
            if self.parts.state.username is None:
                log.warning("The cluster refuses a SelfSubjectReview, so bookkeeping is known by field manager alone")
        try:
            yield
        finally:
            if self._standby:
                self._standby.cancel()

    async def resolved(self) -> None:
        parts, admitting = self.parts, self._declared(*ADMISSION_KINDS)
        if not admitting:
            return
        if not parts.options.has_webhook:
            names = ", ".join(dict.fromkeys(repr(each.id) for each in admitting))
            log.warning("No webhook is registered for %s: give --webhook-url or --webhook-service", names)
        parts.environment.covers = parts.coverage.covers
        if any(each.asks_for({"cache", *self._indices}) for each in admitting):
            parts.environment.current_shared = self._current_shared
            if not parts.options.standalone:
                self._standby = asyncio.create_task(self._stand_by())

    def wrap(self, reconcile: Reconcile) -> Reconcile:
        if not self._declared(*LOOP_KINDS):
            return reconcile
        parts = self.parts
        host = self._host(parts.environment, parts.observer, parts.cache)
        self._reactor = BackgroundMiddleware(host, parts.catalog, parts.identity, self._indices)
        return partial(self._reactor.reconcile, reconcile)

    @contextlib.asynccontextmanager
    async def reconciling(self) -> AsyncIterator[None]:
        async with self._joined(self.parts.controller, self._reactor, self.parts.environment):
            yield

    async def draining(self) -> None:
        if self._reactor:
            await self._reactor.drain()

    @contextlib.asynccontextmanager
    async def _joined(
        self, controller: Controller, reactor: BackgroundMiddleware | None, environment: Environment
    ) -> AsyncIterator[None]:
        async def publish() -> None:
            self._source = reactor, environment.shared
            self._complete.set()
            if self._standby and environment is self.parts.environment:
                self._standby.cancel()

        if reactor:
            controller.listeners.append(reactor.heard)
            controller.gates.append(reactor.gate)
        controller.gates.append(publish)
        async with reactor.running() if reactor else contextlib.nullcontext():
            yield

    async def _stand_by(self) -> None:
        async def nothing(request: ReconcileRequest) -> ReconcileReply:
            return ReconcileReply()

        parts, cache, indices = self.parts, ObjectCache(), self._new_indices()
        shared = {**parts.environment.shared, "cache": Cache(cache), **indices}
        environment = replace(parts.environment, shared=shared, memos={})
        host = self._host(environment, Observer(), cache)
        reactor = BackgroundMiddleware(host, parts.catalog, parts.identity, indices, only_indices=True)
        controller = Controller(parts.client, parts.identity, nothing, replace(parts.coverage, concurrency=1), cache)
        controller.passive = True
        async with self._joined(controller, reactor, environment):
            await controller.run()

    async def _current_shared(self) -> dict[str, Any]:
        await self._complete.wait()
        reactor, shared = self._source
        if reactor:
            await reactor.prepared()
        return shared

    def _host(self, environment: Environment, observer: Observer, cache: ObjectCache) -> Host:
        parts = self.parts
        redacted = [parse_field(path) for path in environment.settings.persistence.redact]

        def redact(body: Object) -> Sequence[Path]:
            return Snapshot(body, parts.identity, redacted).redact

        def latest(resource: Resource, handle: Object) -> Object | None:
            entry = cache.get(Key.of(resource, handle))
            return entry.body if entry and entry.uid == handle["metadata"]["uid"] else None

        def wake(resource: Resource, handle: Object) -> None:
            parts.controller.queue.add(Key.of(resource, handle))

        return Host(environment, observer, redact, latest, wake)

    def _new_indices(self) -> dict[str, Index[Any, Any]]:
        return {declaration.id: Index() for declaration in self._declared(HandlerKind.INDEX)}

    def _declared(self, *kinds: HandlerKind) -> list[Declaration]:
        return declared(self.parts.registry, *kinds)
