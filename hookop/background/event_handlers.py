"""`on.event` handlers: each object's events one after another, and different objects side by side."""

import asyncio
from collections.abc import Awaitable, Callable

from hookop.background.objects import BackgroundObject, Invocation
from hookop.core.documents import Object
from hookop.handlers.arguments import Lazy, copy_of
from hookop.handlers.declarations import HandlerKind
from hookop.handlers.types import without_bookkeeping

_Lane = tuple[object, str | None, str]


class EventDispatcher:
    def __init__(self, prepared: Callable[[], Awaitable[None]], concurrency: int) -> None:
        self._prepared, self._slots = prepared, asyncio.Semaphore(concurrency)
        self._last: dict[_Lane, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, tracked: BackgroundObject, event_type: str | None, body: Object) -> None:
        lane = _lane(tracked, body)
        task = self._last[lane] = asyncio.create_task(self._handle(self._last.get(lane), tracked, event_type, body))
        self._tasks.add(task)
        task.add_done_callback(lambda _: self._done(lane, task))

    async def caught_up(self, tracked: BackgroundObject, body: Object, patience: float) -> None:
        if last := self._last.get(_lane(tracked, body)):
            await asyncio.wait([last], timeout=patience)

    async def finished(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    def abort(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _done(self, lane: _Lane, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if self._last.get(lane) is task:
            del self._last[lane]

    async def _handle(
        self, previous: asyncio.Task[None] | None, tracked: BackgroundObject, event_type: str | None, body: Object
    ) -> None:
        if previous:
            await asyncio.wait([previous])
        await self._prepared()
        event = Lazy(lambda: {"type": event_type, "object": copy_of(without_bookkeeping(body))})
        subject, called = tracked.subject(body), []
        async with self._slots:
            for declaration in tracked.handlers.of(HandlerKind.EVENT):
                call = Invocation(tracked, declaration, subject, event=event, type=event_type)
                if (handler := (declaration.id, declaration.signature.fn)) not in called and call.matches():
                    called.append(handler)
                    await call.make()


def _lane(tracked: BackgroundObject, body: Object) -> _Lane:
    """By name rather than uid, so that an object's DELETED comes before the ADDED of its namesake."""
    return tracked.resource, body["metadata"].get("namespace"), body["metadata"]["name"]
