"""This replica's share of the shards. The election's thread adds to it, and the operator's loop gives back."""

import asyncio
import contextlib
import threading
from collections.abc import Iterable, Mapping

from hookop.core.resources import Resource
from hookop.core.shards import shard_of


class Share:
    """A `count` of 1 means no shards: the leader has every object. Any thread may read it."""

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self.held: frozenset[int] = frozenset()
        """Those that no other replica works on. One that is given back is released."""
        self.quota = count
        self.working: frozenset[int] = frozenset()
        """Those of the held whose objects are being reconciled."""
        self.holders: Mapping[int, str] = {}
        """Every replica's, as last heard."""
        self.closing = False
        """This replica is stopping, and takes no more."""
        self._lock = threading.Lock()
        self._waiters: list[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = []

    @property
    def is_sharded(self) -> bool:
        return self.count > 1

    @property
    def has_first(self) -> bool:
        """The holder of shard 0 does what only one replica should."""
        return not self.is_sharded or 0 in self.working

    def shard_of(self, resource: Resource, namespace: str | None, name: str) -> int:
        return shard_of(resource, namespace, name, self.count)

    def works_on(self, resource: Resource, namespace: str | None, name: str) -> bool:
        return not self.is_sharded or self.shard_of(resource, namespace, name) in self.working

    def update(self, quota: int, taken: Iterable[int] = ()) -> None:
        with self._lock:
            before, self.held, self.quota = (self.held, self.quota), self.held.union(taken), quota
            for loop, changed in self._waiters if before != (self.held, quota) else ():
                with contextlib.suppress(RuntimeError):  # the operator's loop has closed
                    loop.call_soon_threadsafe(changed.set)

    def give_back(self, shards: frozenset[int]) -> None:
        with self._lock:
            self.held, self.working = self.held - shards, self.working - shards

    def changes(self) -> asyncio.Event:
        """An event that is set whenever `update` has news."""
        with self._lock:
            self._waiters.append((asyncio.get_running_loop(), changed := asyncio.Event()))
        return changed

    async def first_shards(self) -> None:
        changed = self.changes()
        while self.is_sharded and not self.held:
            await changed.wait()
            changed.clear()
