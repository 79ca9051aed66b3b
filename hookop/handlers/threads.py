"""The threads in which plain handlers run."""

import asyncio
import contextlib
import contextvars
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from enum import Enum, auto
from typing import Any

from hookop.handlers.offloading import Offloaded, Tap

# Every so many turns the backlog goes first, or constant edits would starve it.
_BACKLOG_TURN = 10


class Pool(Enum):
    """Where a plain function runs. A call in a pool is seen to its end; one in its own thread can be left behind."""

    SHARED = auto()
    BACKGROUND = auto()
    """The shared pool too, but never its last quarter, which is kept for change and sync handlers."""
    RESERVED = auto()
    """For what other handlers wait for, which therefore cannot queue behind them."""
    OWN = auto()
    DAEMON = auto()
    """Its own thread too, but one that acts on an object: the Lease is kept while it runs."""


ACTING = (Pool.SHARED, Pool.BACKGROUND, Pool.DAEMON)
"""Those of the handlers that act on an object, which only the holder of the Lease may do."""


class Line:
    """Where passes wait for a shared thread. Unlike the pool's own queue, it can be jumped and left.

    A place is a future, whose result says whether a thread is free or the line was left.
    """

    def __init__(self, size: int) -> None:
        self._size, self._taken, self._turn = size, 0, 0
        self._fresh: OrderedDict[asyncio.Future[bool], None] = OrderedDict()
        self._backlog: OrderedDict[asyncio.Future[bool], None] = OrderedDict()

    async def wait(self, place: asyncio.Future[bool], *, backlog: bool) -> bool:
        """Whoever gets True should use the thread before its next await."""
        if self._taken < self._size and not (self._fresh or self._backlog):
            return True
        (self._backlog if backlog else self._fresh)[place] = None
        try:
            return await place
        finally:
            self._fresh.pop(place, None)
            self._backlog.pop(place, None)
            if place.done() and not place.cancelled() and place.result():
                asyncio.get_running_loop().call_soon(self.give_back)  # by then its call has taken the thread

    def promote(self, place: asyncio.Future[bool]) -> None:
        if place in self._backlog:
            self._fresh[place] = self._backlog.pop(place)

    def take(self) -> None:
        self._taken += 1

    def give_back(self) -> None:
        self._taken -= 1
        while self._taken < self._size and (self._fresh or self._backlog):
            self._turn += 1
            backlog_first = self._backlog and (not self._fresh or self._turn % _BACKLOG_TURN == 0)
            place, _ = (self._backlog if backlog_first else self._fresh).popitem(last=False)
            if not place.done():
                self.take()
                place.set_result(True)


class Threads:
    """`shared` is a user's own pool, in place of one of `size` threads."""

    def __init__(self, size: int = 1, shared: Executor | None = None) -> None:
        self._default = ThreadPoolExecutor(size, "hookop-handler")
        self._reserved = ThreadPoolExecutor(thread_name_prefix="hookop-reserved")
        self._pools = {Pool.SHARED: shared or self._default, Pool.RESERVED: self._reserved}
        size = getattr(shared, "_max_workers", size)  # the standard pools tell their size in no other way
        self.line = Line(size)
        self._background = asyncio.Semaphore(max(1, size * 3 // 4))
        self._acting: set[Future[Any]] = set()
        self._tap: Tap | None = None

    async def run(self, pool: Pool, call: Callable[[], Any]) -> Any:
        if pool is Pool.BACKGROUND:
            async with self._background:
                return await self.run(Pool.SHARED, call)
        if pool is not Pool.SHARED:
            return await self._run(pool, call)
        self.line.take()
        try:
            return await self._run(pool, call)
        finally:
            self.line.give_back()

    async def _run(self, pool: Pool, call: Callable[[], Any]) -> Any:
        submit = self._pools[pool].submit if pool in self._pools else _in_own_thread
        future = submit(contextvars.copy_context().run, _guarded, call)
        if pool in ACTING:
            self._acting.add(future)
            future.add_done_callback(self._acting.discard)
        result = asyncio.wrap_future(future)
        while pool in self._pools and not result.done():
            try:
                await asyncio.shield(result)
            except asyncio.CancelledError:
                # A thread cannot be stopped, and nothing else may start on its object while it runs.
                if result.done():
                    raise
        return await result

    def for_async_call(self) -> Offloaded:
        """Where to note the threads that it starts, which are `acting` as a plain handler's is."""
        self._tap = self._tap or Tap.on(asyncio.get_running_loop())
        return Offloaded(self._acting)

    @property
    def acting(self) -> list[Future[Any]]:
        """The calls that still act on an object, as one that outlasts the shutdown's grace period does."""
        return [future for future in self._acting.copy() if not future.done()]

    def when_idle(self, then: Callable[[], None]) -> None:
        if acting := self.acting:
            acting[0].add_done_callback(lambda _: self.when_idle(then))
        else:
            then()

    def close(self) -> None:
        for pool in (self._default, self._reserved):
            pool.shutdown(wait=False, cancel_futures=True)
        if self._tap:
            self._tap.remove()
            self._tap = None


async def outlast(threads: Iterable[Future[Any]]) -> None:
    """Return when they have ended, and not before, even if cancelled."""
    for ended in [asyncio.wrap_future(thread) for thread in threads]:
        while not ended.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([ended])


def _in_own_thread(fn: Callable[..., Any], *arguments: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(fn(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="hookop-call", daemon=True).start()
    return future


def _guarded(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except (StopIteration, SystemExit, KeyboardInterrupt, GeneratorExit) as error:  # none can travel through a future
        raise RuntimeError(f"the function raised {error!r}").with_traceback(error.__traceback__) from None
