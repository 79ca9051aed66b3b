"""`on.event` handlers: each object's events one after another, and different objects side by side."""

import asyncio
from collections.abc import Awaitable, Callable

from hookop.background.objects import BackgroundObject
from hookop.controller.store import Key
from hookop.core.documents import Object
from hookop.handlers.arguments import Lazy, copy_of
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.types import without_bookkeeping
from hookop.tasks import TaskSet


class EventDispatcher:
    def __init__(self, prepared: Callable[[], Awaitable[None]], concurrency: int) -> None:
        self._prepared, self._slots = prepared, asyncio.Semaphore(concurrency)
        # By name rather than uid, so that an object's DELETED comes before the ADDED of its namesake.
        self._last: dict[Key, asyncio.Task[None]] = {}
        self.tasks = TaskSet()

    def add(self, target: BackgroundObject, event_type: str | None, body: Object) -> None:
        key = target.key
        task = self._last[key] = self.tasks.spawn(self._handle(self._last.get(key), target, event_type, body))
        task.add_done_callback(lambda _: self._last.pop(key) if self._last.get(key) is task else None)

    async def caught_up(self, key: Key, patience: float) -> None:
        if last := self._last.get(key):
            await asyncio.wait([last], timeout=patience)

    async def _handle(
        self, previous: asyncio.Task[None] | None, target: BackgroundObject, event_type: str | None, body: Object
    ) -> None:
        if previous:
            await asyncio.wait([previous])
        await self._prepared()
        event, called = Lazy(lambda: {"type": event_type, "object": copy_of(without_bookkeeping(body))}), []
        async with self._slots:
            for declaration in target.handlers.of(HandlerKind.EVENT):
                call = target.call(declaration, body, event=event, type=event_type)
                if (handler := (declaration.id, declaration.signature.fn)) not in called and call.matches():
                    called.append(handler)
                    await target.execute(call)
