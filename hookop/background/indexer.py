"""Keeping the indices. Changes are taken in batches, and each batch shows at once, so a relist never shows in part."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from typing import Any

from hookop.background.objects import BackgroundObject, Invocation
from hookop.core.documents import Object, version_of
from hookop.core.progress import Attempts, State
from hookop.handlers.arguments import Environment
from hookop.handlers.declarations import Declaration, HandlerKind, by_id
from hookop.handlers.indices import Index, put

# Every handler waits for the indices, so one call that hangs must not hold them for good.
CALL_SECONDS = 30.0
_AT_ONCE = 16

_Entries = Mapping[Any, Any] | None
"""What one object puts in one index; None keeps what is there."""


class Indexer:
    def __init__(self, indices: Mapping[str, Index[Any, Any]], environment: Environment) -> None:
        self._indices, self._environment = indices, environment
        self._waiting: dict[BackgroundObject, None] = {}
        self._next: asyncio.Event | None = None
        self._current: asyncio.Event | None = None
        self._work = asyncio.Event()
        self._versions: dict[BackgroundObject, int] = {}
        self._failures: dict[tuple[BackgroundObject, str], Attempts] = {}
        self._retries: dict[BackgroundObject, asyncio.TimerHandle] = {}

    def changed(self, tracked: BackgroundObject, body: Object | None = None) -> None:
        """Index its latest state, unless `body` is the one that was indexed last."""
        if body is None or self._versions.get(tracked) != (version_of(body) or -1):
            self._waiting[tracked] = None
            self._next = self._next or asyncio.Event()
            self._work.set()

    async def caught_up(self) -> None:
        """Return when the indices hold every change reported so far."""
        if batch := self._next or self._current:
            await batch.wait()

    async def run(self) -> None:
        try:
            while await self._work.wait():
                self._work.clear()
                batch, self._waiting = iter(self._waiting), {}
                self._current, self._next = self._next, None
                done = await asyncio.gather(*(self._take(batch) for _ in range(_AT_ONCE)))
                for name, tracked, entries in (each for part in done for each in part):
                    put(self._indices[name], tracked.uid, entries)
                if self._current:
                    self._current.set()
                self._current = None
        finally:
            for retry in self._retries.values():
                retry.cancel()
            # A review may be waiting on a standby's indices just as the leader's take their place.
            for unfinished in filter(None, (self._current, self._next)):
                unfinished.set()

    async def _take(self, batch: Iterator[BackgroundObject]) -> list[tuple[str, BackgroundObject, Mapping[Any, Any]]]:
        updates = []
        for tracked in batch:
            if retry := self._retries.pop(tracked, None):
                retry.cancel()
            if (body := tracked.latest) is None:
                self._versions.pop(tracked, None)
            else:
                self._versions[tracked] = version_of(body)
            dues = []
            for name, declarations in by_id(tracked.handlers.of(HandlerKind.INDEX)).items():
                before = self._failures.pop((tracked, name), None)
                entries, outcome = ({}, None) if body is None else await self._ask(tracked, declarations, body, before)
                if entries is not None:
                    updates.append((name, tracked, entries))
                if outcome and outcome.due is not None:
                    self._failures[tracked, name] = outcome
                    dues.append(outcome.due)
            if dues:
                loop = asyncio.get_running_loop()
                self._retries[tracked] = loop.call_later(min(dues) - time.time(), self.changed, tracked)
        return updates

    async def _ask(
        self, tracked: BackgroundObject, declarations: list[Declaration], body: Object, before: Attempts | None
    ) -> tuple[_Entries, Attempts | None]:
        calls = (Invocation(tracked, each, tracked.subject(body), before) for each in declarations)
        call = next((each for each in calls if each.matches()), None)
        if call is None:
            return {}, None
        call.arguments.environment = self._environment
        task = asyncio.create_task(call.make())
        try:
            await asyncio.wait([task], timeout=CALL_SECONDS)
        finally:
            late = task.cancel()
        if late:
            call.logger().error("It has not returned in %gs, so the object is left out of the index", CALL_SECONDS)
            return {}, None
        if (outcome := task.result()).state is not State.SUCCEEDED:
            return {}, outcome
        if call.result is None:
            return None, None
        return dict(call.result) if isinstance(call.result, Mapping) else {None: call.result}, None
