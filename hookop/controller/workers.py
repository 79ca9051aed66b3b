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
# The least delay that uvloop's timers know.
_TICK = 0.001
_WARNING_SECONDS = 300


class Workers:
    """One that waits for a handler is free for other objects meanwhile, unless their number is a `cap` on handlers."""

    def __init__(self, count: int, *, cap: bool, queue: Sized) -> None:
        self._count, self._cap, self._queue = count, cap, queue
        self._free = asyncio.Semaphore(count)
        self._warn_at = 0.0
        self._slow_at: dict[object, float] = {}
        """When each call that is under way will count as slow, soonest first. Few do, so they share one timer."""
        self._timer: asyncio.TimerHandle | None = None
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
        self._slow_at[call] = time.monotonic() + _SLOW_SECONDS
        self._timer = self._timer or asyncio.get_running_loop().call_later(_SLOW_SECONDS, self._find_slow)
        try:
            return await call
        finally:
            was_slow = self._slow_at.pop(call, None) is None
            if was_slow and not self._cap:  # writes stay bounded, however many handlers end at once
                await self.acquire()
                self.busy += 1

    def _find_slow(self) -> None:
        now, self._timer = time.monotonic(), None
        for call, moment in list(self._slow_at.items()):
            if moment > now:
                self._timer = asyncio.get_running_loop().call_later(max(moment - now, _TICK), self._find_slow)
                return
            del self._slow_at[call]
            self._on_slow()

    def _on_slow(self) -> None:
        if not self._cap:
            self.busy -= 1
            self.release()
        elif self.held_up and time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARNING_SECONDS
            log.warning(
                "%d objects wait, as settings.execution.concurrency lets only %d have handlers running. "
                "Raise it, or leave it unset so that slow handlers hold up no other object.",
                *(len(self._queue), self._count),
            )
