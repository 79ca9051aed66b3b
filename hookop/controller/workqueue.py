"""A queue of keys: each is worked on by one worker at a time, and again if it changed meanwhile."""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

# Every so many turns the backlog goes first, or constant edits would starve it.
_BACKLOG_TURN = 10


class WorkQueue(Generic[K]):
    def __init__(self) -> None:
        self._fresh: OrderedDict[K, None] = OrderedDict()
        self._backlog: OrderedDict[K, None] = OrderedDict()
        self._active: set[K] = set()
        self._dirty: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._available = asyncio.Semaphore(0)
        self._turn = 0
        self.adds = 0

    def __len__(self) -> int:
        return len(self._fresh) + len(self._backlog)

    def add(self, key: K, *, backlog: bool = False) -> None:
        """Fresh changes go ahead of the `backlog` of a first list."""
        if key in self._active:
            self._dirty.add(key)
        elif key in self._backlog:
            if not backlog:
                self._fresh[key] = self._backlog.pop(key)
        elif key not in self._fresh:
            (self._backlog if backlog else self._fresh)[key] = None
            self.adds += 1
            self._available.release()

    async def take(self) -> K:
        await self._available.acquire()
        self._turn += 1
        backlog_first = self._backlog and self._turn % _BACKLOG_TURN == 0
        line = self._backlog if backlog_first or not self._fresh else self._fresh
        key, _ = line.popitem(last=False)
        if not line:
            line.clear()  # only this frees its table
        self._active.add(key)
        if timer := self._timers.pop(key, None):
            timer.cancel()
        return key

    def caught_up(self, key: K) -> None:
        """The worker is about to read the latest state, so changes up to now need no other turn."""
        self._dirty.discard(key)

    def done(self, key: K, again_in: float | None = None) -> None:
        self._active.remove(key)
        if key in self._dirty or again_in == 0:
            self._dirty.discard(key)
            self.add(key)
        elif again_in is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(again_in, self.add, key)

    def __contains__(self, key: K) -> bool:
        """Whether it waits for a worker."""
        return key in self._fresh or key in self._backlog

    def is_active(self, key: K) -> bool:
        return key in self._active

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
