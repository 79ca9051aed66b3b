"""One call for all who ask the same at the same time."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(slots=True)
class _Call:
    task: asyncio.Task[Any]
    callers: int = 0


class SharedCalls:
    """Belongs to one event loop. It keeps no result."""

    def __init__(self) -> None:
        self._calls: dict[Hashable, _Call] = {}

    async def join(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """The outcome of the call under this key, which is started if none is running. It ends with its last caller."""
        call = self._calls.get(key)
        if call is None or call.task.done():
            call = self._calls[key] = _Call(asyncio.create_task(work()))
        call.callers += 1
        try:
            result: T = await asyncio.shield(call.task)
            return result
        finally:
            call.callers -= 1
            if not call.callers:
                call.task.cancel()
                if self._calls.get(key) is call:
                    del self._calls[key]

    def callers(self, key: Hashable) -> int:
        """How many are waiting for that call."""
        return call.callers if (call := self._calls.get(key)) else 0
