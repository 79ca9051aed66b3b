"""Joins events, indices, timers and daemons to the loop: it hears every event, and adds to the reconciler's replies."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from hookop.background.event_handlers import EventDispatcher
from hookop.background.indexer import Indexer
from hookop.background.objects import BackgroundObject, Host
from hookop.background.supervisor import Supervisor
from hookop.core.annotations import Identity
from hookop.core.documents import Object
from hookop.core.resources import Resource
from hookop.handlers.catalog import Catalog
from hookop.handlers.declarations import HandlerKind
from hookop.handlers.indices import Index
from hookop.handlers.registry import BACKGROUND_KINDS, LOOP_KINDS
from hookop.handlers.stopper import DaemonStoppingReason as Why
from hookop.protocol import LoopOrders, Reconcile, ReconcileReply, ReconcileRequest

# Quick event handlers go first, so what they put in the memo is there. Slow ones must not hold up the promise.
_HEAD_START = 1.0


class BackgroundMiddleware:
    def __init__(
        self,
        host: Host,
        catalog: Catalog,
        identity: Identity,
        indices: Mapping[str, Index[Any, Any]],
        *,
        only_indices: bool = False,
    ) -> None:
        self._host, self._catalog, self._identity, self._only_indices = host, catalog, identity, only_indices
        self._kinds = {handlers.resource: handlers for handlers in catalog if handlers.of(*LOOP_KINDS)}
        # Handlers wait for the indices, so these cannot queue behind them for a thread.
        self._threads = ThreadPoolExecutor(thread_name_prefix="hookop-index")
        self._indexer = Indexer(indices, replace(host.environment, executor=self._threads))
        self._events = EventDispatcher(self.prepared, host.environment.settings.execution.concurrency)
        self._tracked: dict[str, BackgroundObject] = {}
        self._crews: dict[str, Supervisor] = {}
        self._leftovers: set[asyncio.Task[None]] = set()
        self._listed, self._draining = asyncio.Event(), False

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        indexing = asyncio.create_task(self._indexer.run())
        try:
            yield
        finally:
            self._draining = True
            self._events.abort()
            for crew in self._crews.values():
                crew.stop(Why.OPERATOR_EXITING)
            for task in (indexing, *self._background_tasks()):
                task.cancel()
            self._threads.shutdown(wait=False, cancel_futures=True)

    async def gate(self) -> None:
        """The first lists are in."""
        await self._indexer.caught_up()
        self._listed.set()

    async def prepared(self) -> None:
        """Return when the indices are complete, and hold every event so far."""
        await self._listed.wait()
        await self._indexer.caught_up()

    def heard(self, resource: Resource, event_type: str | None, body: Object) -> None:
        if (handlers := self._kinds.get(resource)) is None:
            return
        uid, memos = body["metadata"]["uid"], self._host.environment.memos
        if (tracked := self._tracked.get(uid)) is None:
            tracked = self._tracked[uid] = BackgroundObject(self._host, handlers, body)
            memos[uid] = tracked.memo
        if event_type == "DELETED":
            self._forget(tracked, body)
        elif (crew := self._crews.get(uid)) and (latest := tracked.latest):
            crew.seen(latest)
        if handlers.of(HandlerKind.INDEX):
            self._indexer.changed(tracked, None if tracked.gone else body)
        if handlers.of(HandlerKind.EVENT) and not (self._draining or self._only_indices):
            self._events.add(tracked, event_type, body)

    async def reconcile(self, inner: Reconcile, request: ReconcileRequest) -> ReconcileReply:
        body, report = request.object, request.hookop
        tracked = self._tracked.get(body["metadata"].get("uid", ""))
        if report is None or tracked is None or report.gone:
            await self.prepared()
            return await inner(request)
        if tracked.handlers.of(HandlerKind.INDEX):
            self._indexer.changed(tracked, body)  # the reply to a write can be ahead of the watch
        await self.prepared()
        await self._events.caught_up(tracked, body, _HEAD_START)
        tracked.settle(report)
        needed = self._adjust(tracked)
        if needed and not (request.finalizing or self._has_finalizer(body) or report.stored or report.rejected):
            return ReconcileReply(hookop=LoopOrders(finalizer=True, preparing=True))
        # Merely watching a kind gives no say over its finalizers.
        reply = await inner(request) if tracked.handlers.written else ReconcileReply()
        orders = reply.hookop = reply.hookop or LoopOrders()
        orders.changes = [*orders.changes, *tracked.changes]
        if needed:
            orders.finalizer, reply.finalized = True, False
        return reply

    async def drain(self) -> None:
        """Stop timers and daemons, and return when what they and the event handlers did is stored."""
        self._draining = True
        if not self._listed.is_set():
            return
        for crew in self._crews.values():
            crew.stop(Why.OPERATOR_EXITING)
        await self._events.finished()
        if tasks := self._background_tasks():
            await asyncio.wait(tasks)
        for tracked in list(self._tracked.values()):
            await tracked.stored()

    def _adjust(self, tracked: BackgroundObject) -> bool:
        # From the cache: calls overlap when an object is deleted, and the older one must start nothing.
        if not tracked.handlers.of(*BACKGROUND_KINDS) or (latest := tracked.latest) is None:
            return False
        crew = self._crews.get(tracked.uid) or self._crews.setdefault(tracked.uid, Supervisor(tracked))
        return crew.adjust(latest, has_finalizer=self._has_finalizer(latest), may_start=not self._draining)

    def _has_finalizer(self, body: Object) -> bool:
        return self._identity.keys(body).finalizer in (body["metadata"].get("finalizers") or ())

    def _forget(self, tracked: BackgroundObject, body: Object) -> None:
        del self._tracked[tracked.uid]
        self._host.environment.memos.pop(tracked.uid, None)
        tracked.forget()
        if crew := self._crews.pop(tracked.uid, None):
            crew.seen(body)
            crew.stop(Why.RESOURCE_DELETED)
            for task in crew.tasks:
                self._leftovers.add(task)
                task.add_done_callback(self._leftovers.discard)

    def _background_tasks(self) -> list[asyncio.Task[None]]:
        return [*self._leftovers, *(task for crew in self._crews.values() for task in crew.tasks)]
