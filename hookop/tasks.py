"""Ways to wait for tasks, and to end them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


async def until(stop: asyncio.Event, work: Coroutine[Any, Any, T]) -> T | None:
    """The work's result, or None if `stop` came first and cancelled it."""
    if stop.is_set():
        work.close()
        return None
    task, stopping = asyncio.create_task(work), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([task, stopping], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopping.cancel()
        if task.cancel():
            await asyncio.wait([task])
    return None if task.cancelled() else task.result()


async def within(seconds: float, work: Awaitable[object]) -> bool:
    """Whether the work finished in time; if not, it is cancelled."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await work
            return True
    return False


@contextlib.asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Do the work for as long as the block lasts. It must deal with its own errors."""
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


@contextlib.asynccontextmanager
async def alongside(*work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Work that raises ends the block, with that very exception. The task that enters it must also leave it."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
            yield
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as errors:
        first: BaseException = errors
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
        raise first from first.__cause__


class TaskSet(set[asyncio.Task[None]]):
    """The tasks that have not ended yet. Nothing else keeps one alive."""

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self.add(task := asyncio.create_task(work))
        task.add_done_callback(self.discard)
        return task

    def cancel(self) -> None:
        for task in self:
            task.cancel()

    async def wait(self) -> None:
        if self:
            await asyncio.wait(self)


class KeyedTasks(dict[asyncio.Task[Any], T]):
    """The tasks that have not ended yet, each with what it works on."""

    def spawn(self, key: T, work: Coroutine[Any, Any, R]) -> asyncio.Task[R]:
        self[task := asyncio.create_task(work)] = key
        task.add_done_callback(self.pop)
        return task

    def cancel(self) -> None:
        for task in self:
            task.cancel()
