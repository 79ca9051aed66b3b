"""`on.event` handlers: each object's events one after another, and different objects side by side."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from hookop.assembly import Context
from hookop.background.objects import BackgroundObject
from hookop.controller.store import Entry, Key
from hookop.handlers.arguments import Lazy, copy_of
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.types import without_bookkeeping
from hookop.logs import log
from hookop.tasks import KeyedTasks

# Of the events that wait behind another of their object's: a thirty-second of the chart's memory limit.
MAX_WAITING_BYTES = 16 * 1024 * 1024
_WARNING_SECONDS = 300


class _Event(NamedTuple):
    target: BackgroundObject
    type: str | None
    entry: Entry


class EventDispatcher:
    def __init__(self, context: Context, prepared: Callable[[], Awaitable[None]]) -> None:
        self._prepared, self._observers, self._capped = prepared, context.executor.observers, context.scope.capped
        self._slots = asyncio.Semaphore(context.scope.concurrency)
        # By name rather than uid, so that an object's DELETED comes before the ADDED of its namesake.
        self._lanes: dict[Key, tuple[asyncio.Task[None], deque[_Event]]] = {}
        self._waiting_bytes, self._warn_at = 0, 0.0
        self.tasks: KeyedTasks[Key] = KeyedTasks()

    def add(self, target: BackgroundObject, event_type: str | None, entry: Entry) -> None:
        filters = [each.filter for each in target.handlers.of(HandlerKind.EVENT)]
        body = entry.body if filters and all(each.labels or each.annotations for each in filters) else None
        if not any(body is None or each.may_select(body) for each in filters):
            return
        event = _Event(target, event_type, entry)
        if (lane := self._lanes.get(target.key)) is None:
            waiting: deque[_Event] = deque()
            self._lanes[target.key] = self.tasks.spawn(target.key, self._drain(event, waiting)), waiting
            return
        waiting = lane[1]
        if self._waiting_bytes > MAX_WAITING_BYTES and waiting and waiting[-1].type == event_type == "MODIFIED":
            self._waiting_bytes -= len(waiting.pop().entry.encoded)
            self._report_skipped(target.key)
        waiting.append(event)
        self._waiting_bytes += len(entry.encoded)

    async def caught_up(self, key: Key, patience: float) -> None:
        if lane := self._lanes.get(key):
            await asyncio.wait([lane[0]], timeout=patience)

    async def _drain(self, event: _Event, waiting: deque[_Event]) -> None:
        try:
            await self._handle(*event)
            while waiting:
                self._waiting_bytes -= len((event := waiting.popleft()).entry.encoded)
                await self._handle(*event)
        finally:
            self._waiting_bytes -= sum(len(each.entry.encoded) for each in waiting)
            del self._lanes[event.target.key]

    async def _handle(self, target: BackgroundObject, event_type: str | None, entry: Entry) -> None:
        await self._prepared()
        declarations, called = target.handlers.of(HandlerKind.EVENT), []
        # What must wait for a thread waits here, where it is still encoded.
        limited = self._capped or not all(each.signature.is_async for each in declarations)
        async with self._slots if limited else contextlib.nullcontext():
            body = entry.body
            event_type = target.owed_event = target.owed_event if event_type == "MODIFIED" else event_type
            event = Lazy(lambda: {"type": event_type, "object": copy_of(without_bookkeeping(body))})
            for declaration in declarations:
                if target.is_paused(body):
                    return
                call = target.call(declaration, body, event=event, type=event_type)
                if (handler := (declaration.id, declaration.signature.fn)) not in called and call.matches():
                    called.append(handler)
                    await target.execute(call)
            target.owed_event = "MODIFIED"

    def _report_skipped(self, key: Key) -> None:
        for observer in self._observers:
            observer.skipped(key.resource)
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARNING_SECONDS
            log.warning(
                "Over %d MiB of events wait for on.event handlers, so those of %s now skip to an object's latest state",
                *(MAX_WAITING_BYTES // 2**20, key.resource),
            )
