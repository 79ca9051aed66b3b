"""Metrics, Events, the condition and the probes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any
from urllib.parse import urlsplit

from hookop.protocol import Reconcile
from hookop.runtime.features import Feature, Parts
from hookop.status.condition import Conditions
from hookop.telemetry.monitor import Monitor


class Observing(Feature):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        parts.observer = self._monitor = Monitor(parts.options.name, parts.environment.settings)
        parts.environment.post_event = self._monitor.events.post

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        parts, monitor = self.parts, self._monitor
        host = urlsplit(parts.client.credentials.server).netloc

        def count(method: str, code: int | None) -> None:
            monitor.metrics.requests(code or "<error>", method, host).inc()

        parts.client.on_response, parts.state.monitor = count, monitor
        async with monitor.events.sending(parts.client, parts.identity.manager), _beside(monitor.health.beat()):
            yield

    async def resolved(self) -> None:
        self._monitor.expect(self.parts.catalog)
        self.parts.state.coverage = self.parts.coverage

    def wrap(self, reconcile: Reconcile) -> Reconcile:
        parts = self.parts
        self._monitor.reconciler = parts.reconciler
        if not parts.environment.settings.persistence.condition:
            return reconcile
        return Conditions(reconcile, parts.catalog, parts.identity, parts.client)

    @contextlib.asynccontextmanager
    async def reconciling(self) -> AsyncIterator[None]:
        monitor, controller = self._monitor, self.parts.controller
        monitor.follow(controller)
        async with _beside(monitor.health.look_for_outages(self.parts.client, controller)):
            try:
                yield
            finally:
                monitor.controller = monitor.reconciler = None


@contextlib.asynccontextmanager
async def _beside(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
