"""This replica's time as leader: whether it may act, and what it has done that another leader may have overtaken."""

import asyncio
import math
import threading
import time
from typing import NamedTuple

from msgspec import Struct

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

    def acting(self, call: Call) -> "_Acting":
        """Around each call. None for an object starts while the Lease is in doubt."""
        return _Acting(self, call)

    def begin(self, call: Call) -> None:
        declaration = call.declaration
        # Only these can be asked for again. A sub-handler is part of its parent's run.
        if self._deadline != math.inf and declaration.traits.stamped and declaration.kind is not HandlerKind.SUB:
            about = call.about
            with self._lock:
                self._running[call] = Run(Key.of(about.resource, about.body), call.id)

    def end(self, call: Call) -> None:
        with self._lock:
            if run := self._running.pop(call, None):
                self._ended[run] = time.monotonic()


class _Acting(Struct):
    """A class, as an async generator for each call took 2% of a change's CPU."""

    tenure: Tenure
    call: Call

    async def __aenter__(self) -> None:
        while self.tenure.overdue and self.call.declaration.traits.watched:  # noqa: ASYNC110 - another thread decides
            await asyncio.sleep(_POLL_SECONDS)
        self.tenure.begin(self.call)

    async def __aexit__(self, *_: object) -> None:
        self.tenure.end(self.call)
