"""This replica's time as leader: whether it may act, and what it has done that another leader may have overtaken."""

import asyncio
import contextlib
import math
import threading
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from hookop.controller.store import Key
from hookop.handlers.execution import Call
from hookop.handlers.kinds import HandlerKind
from hookop.kube.errors import KubeError

_POLL_SECONDS = 0.05


class Run(NamedTuple):
    key: Key
    handler: str


class Tenure:
    """A process that wakes from a pause goes on in every thread at once, so each looks at the clock for itself.

    The election's thread keeps it up to date. Without an election it holds nothing up and keeps nothing.
    """

    def __init__(self) -> None:
        self._deadline = math.inf
        self._lock = threading.Lock()
        self._running: dict[Call, Run] = {}
        self._ended: dict[Run, float] = {}

    @property
    def overdue(self) -> bool:
        return time.monotonic() >= self._deadline

    def extend(self, deadline: float) -> None:
        """It may act until then: for ever once there is no Lease to keep, and never again once it is lost."""
        self._deadline = deadline

    def confirm(self, moment: float) -> None:
        """Nobody else had led by then, so the runs that had ended were in time."""
        with self._lock:
            self._ended = {run: ended for run, ended in self._ended.items() if ended >= moment}

    def running(self) -> set[Run]:
        with self._lock:
            return set(self._running.values())

    def unconfirmed(self) -> set[Run]:
        """Stored or not: one that the new leader has since stored its own outcome over may still have acted last."""
        with self._lock:
            return {*self._running.values(), *self._ended}

    def check_write(self) -> None:
        if self.overdue:
            raise KubeError("not sent, as this replica's Lease has run out")

    @contextlib.asynccontextmanager
    async def acting(self, call: Call) -> AsyncIterator[None]:
        """Around each call. None for an object starts while the Lease is in doubt."""
        declaration = call.declaration
        while declaration.traits.watched and self.overdue:  # noqa: ASYNC110 - another thread decides
            await asyncio.sleep(_POLL_SECONDS)
        # Only these can be asked for again. A sub-handler is part of its parent's run.
        if self._deadline == math.inf or not declaration.traits.stamped or declaration.kind is HandlerKind.SUB:
            yield
            return
        with self._lock:
            self._running[call] = Run(Key.of(call.about.resource, call.about.body), call.id)
        try:
            yield
        finally:
            with self._lock:
                self._ended[self._running.pop(call)] = time.monotonic()
