"""Keeping the indices. Changes are taken in batches, and each batch shows at once, so a relist never shows in part."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from hookop.controller.informer import Delta, Informer
from hookop.controller.informers import Informers
from hookop.controller.store import Key, Store
from hookop.core.progress import Attempts, State
from hookop.core.resources import Resource
from hookop.handlers.catalog import Catalog
from hookop.handlers.declarations import Declaration, by_id
from hookop.handlers.execution import Call, Executor
from hookop.handlers.indices import put
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.objects import HandlerObject
from hookop.handlers.reads import Read
from hookop.part import Part

# Every handler waits for the indices, so one call that hangs must not hold them for good.
CALL_SECONDS = 30.0
_AT_ONCE = 16

_Source = tuple[Key, str]
"""An object's key and uid."""
_Entries = Mapping[Any, Any] | None
"""What one object puts in one index; None keeps what is there."""


class Indexer(Part):
    """Fills the indices among the executor's shared arguments from the informers' stores."""

    def __init__(
        self,
        catalog: Catalog,
        informers: Informers,
        executor: Executor,
        on_change: Callable[[Iterable[Read]], None] = lambda reads: None,
    ) -> None:
        self.informers, self.executor, self._on_change = informers, executor, on_change
        self._catalog = catalog
        self._declared: dict[Resource, dict[str, list[Declaration]]] = {}
        self._stores: dict[Resource, Store] = {}
        self._waiting: dict[_Source, None] = {}
        self._next: asyncio.Event | None = None
        self._current: asyncio.Event | None = None
        self._work = asyncio.Event()
        self._failures: dict[tuple[str, str], Attempts] = {}
        self._retries: dict[str, asyncio.TimerHandle] = {}
        informers.each_handled(self._connect)

    async def prepared(self) -> None:
        """Return when the first lists are in, and the indices hold every change so far."""
        await self.informers.synced.wait()
        if batch := self._next or self._current:
            await batch.wait()

    async def shared(self) -> Mapping[str, Any]:
        """`cache` and the indices, once they are prepared."""
        await self.prepared()
        return self.executor.shared

    async def run(self) -> None:
        try:
            while await self._work.wait():
                self._work.clear()
                batch, self._waiting = iter(self._waiting), {}
                self._current, self._next = self._next, None
                done = await asyncio.gather(*(self._take(batch) for _ in range(_AT_ONCE)))
                for name, uid, entries in (each for part in done for each in part):
                    self._on_change(put(self.executor.shared[name], uid, entries))
                if self._current:
                    self._current.set()
                self._current = None
        finally:
            for retry in self._retries.values():
                retry.cancel()

    def _connect(self, informer: Informer) -> None:
        handlers = self._catalog.for_resource(informer.resource)
        if handlers and (found := by_id(handlers.of(HandlerKind.INDEX))):
            whole = self.informers.of(*informer.watch.whole)  # with shards, another informer
            self._declared[handlers.resource], self._stores[handlers.resource] = found, whole.store
            whole.on_delta(self._note)
            for key, entry in whole.store.entries():
                self._queue((key, entry.uid))

    def _note(self, delta: Delta) -> None:
        for entry in filter(None, (delta.old, delta.new)):
            self._queue((delta.key, entry.uid))

    def _queue(self, source: _Source) -> None:
        self._waiting[source] = None
        self._next = self._next or asyncio.Event()
        self._work.set()

    async def _take(self, batch: Iterator[_Source]) -> list[tuple[str, str, Mapping[Any, Any]]]:
        updates = []
        for key, uid in batch:
            if retry := self._retries.pop(uid, None):
                retry.cancel()
            entry = self._stores[key.resource].get(key, uid)
            (self.executor.memos.track if entry else self.executor.memos.forget)(uid)
            target, dues = self.executor.target(key.resource, entry.body) if entry else None, []
            for name, declarations in self._declared[key.resource].items():
                before = self._failures.pop((uid, name), None)
                entries, attempts = (
                    await entries_for(self.executor, declarations, target, before) if target else ({}, None)
                )
                if entries is not None:
                    updates.append((name, uid, entries))
                if attempts and attempts.due is not None:
                    self._failures[uid, name] = attempts
                    dues.append(attempts.due)
            if dues:
                self._retries[uid] = asyncio.get_running_loop().call_later(
                    min(dues) - time.time(), self._queue, (key, uid)
                )
        return updates


async def entries_for(
    executor: Executor, declarations: list[Declaration], target: HandlerObject, before: Attempts | None
) -> tuple[_Entries, Attempts | None]:
    """What one object puts in the index of these declarations, and the attempts if that has failed."""
    calls = (Call(executor, each, target, before) for each in declarations)
    if (call := next(filter(Call.matches, calls), None)) is None:
        return {}, None
    task = asyncio.create_task(call.execute())
    try:
        await asyncio.wait([task], timeout=CALL_SECONDS)
    finally:
        late = task.cancel()
    if late:
        call.logger().error("It has not returned in %gs, so the object is left out of the index", CALL_SECONDS)
        return {}, None
    if (outcome := task.result()).attempts.state is not State.SUCCEEDED:
        return {}, outcome.attempts
    if outcome.result is None:
        return None, None
    return dict(outcome.result) if isinstance(outcome.result, Mapping) else {None: outcome.result}, None
