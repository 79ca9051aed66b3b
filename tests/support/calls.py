"""Seeing and steering what handlers do."""

import asyncio
import threading
from types import SimpleNamespace

from hookop.testing import wait_until


class Calls(list):
    """Handlers write here with `calls.add("id", key=value)`."""

    def add(self, handler, **facts):
        self.append(SimpleNamespace(handler=handler, **facts))

    def of(self, handler):
        return [call for call in self if call.handler == handler]

    def wait_for(self, handler, count=1):
        wait_until(lambda: len(self.of(handler)) >= count, lambda: f"call {count} of {handler}, having {self}")
        return self.of(handler)[count - 1]


class Gate:
    """Holds a handler until the test opens it."""

    def __init__(self):
        self._reached, self._open = threading.Event(), threading.Event()

    async def hold(self):
        self._reached.set()
        while not self._open.is_set():  # noqa: ASYNC110 - it is opened from another thread
            await asyncio.sleep(0.005)

    def hold_sync(self):
        self._reached.set()
        assert self._open.wait(120)

    def wait_reached(self):
        wait_until(self._reached.is_set, "a handler to reach the gate")

    def open(self):
        self._open.set()
