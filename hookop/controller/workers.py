"""How many objects the controller works on at once."""

import asyncio
import time
from collections.abc import Awaitable, Sized
from typing import TypeVar

from hookop.logs import log

T = TypeVar("T")

# A call that takes longer is waiting for a handler. So 100 workers start at most 400 slow objects a second,
# which is more than one core can reconcile.
_SLOW_SECONDS = 0.25
_WARNING_SECONDS = 300


class Workers:
    """One that waits for a handler is free for other objects meanwhile, unless their number is a `cap` on handlers."""

    def __init__(self, count: int, *, cap: bool, queue: Sized) -> None:
        self._count, self._cap, self._queue = count, cap, queue
        self._free = asyncio.Semaphore(count)
        self._warn_at = 0.0
        self.busy = 0

    @property
    def held_up(self) -> bool:
        """Whether objects wait because of the cap."""
        return self._cap and self.busy >= self._count and len(self._queue) > 0

    async def acquire(self) -> None:
        await self._free.acquire()

    def release(self) -> None:
        self._free.release()

    async def waiting_for(self, call: Awaitable[T]) -> T:
        released = False

        def slow() -> None:
            nonlocal released
            if not self._cap:
                released = True
                self.busy -= 1
                self.release()
            elif self.held_up and time.monotonic() >= self._warn_at:
                self._warn_at = time.monotonic() + _WARNING_SECONDS
                log.warning(
                    "%d objects wait, as settings.execution.concurrency lets only %d have handlers running. "
                    "Raise it, or leave it unset so that slow handlers hold up no other object.",
                    *(len(self._queue), self._count),
                )

        timer = asyncio.get_running_loop().call_later(_SLOW_SECONDS, slow)
        try:
            return await call
        finally:
            timer.cancel()
            if released:  # writes stay bounded, however many handlers end at once
                await self.acquire()
                self.busy += 1
