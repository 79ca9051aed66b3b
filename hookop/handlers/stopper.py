"""The `stopped` argument of daemons and timers."""

import asyncio
import contextlib
import enum
import threading
from collections.abc import Generator
from typing import Any, Self


class DaemonStoppingReason(enum.Flag):
    """The flags in `stopped.reason`: why a daemon should return, and how far the operator has gone to make it."""

    DONE = enum.auto()
    FILTERS_MISMATCH = enum.auto()
    RESOURCE_DELETED = enum.auto()
    OPERATOR_EXITING = enum.auto()
    DAEMON_SIGNALLED = enum.auto()
    DAEMON_CANCELLED = enum.auto()
    DAEMON_ABANDONED = enum.auto()
    RESOURCE_PAUSED = enum.auto()


class Stopper:
    """The operator's side. It is made and set on the operator's event loop."""

    def __init__(self) -> None:
        self.reason: DaemonStoppingReason | None = None
        self.thread = threading.get_ident()
        self.for_threads, self._for_tasks = threading.Event(), asyncio.Event()

    def set(self, reason: DaemonStoppingReason) -> None:
        self.reason = reason if self.reason is None else self.reason | reason
        self.for_threads.set()
        self._for_tasks.set()

    async def sleep(self, seconds: float | None) -> None:
        """Return early if it is set. It always yields, so that a loop around it starves nothing."""
        await asyncio.sleep(0)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._for_tasks.wait()


class DaemonStopped:
    """True once the daemon should return."""

    def __init__(self, stopper: Stopper, timeout: float | None = None) -> None:
        self._stopper, self._timeout = stopper, timeout

    def __bool__(self) -> bool:
        return self._stopper.reason is not None

    def is_set(self) -> bool:
        """The same as `bool(stopped)`."""
        return bool(self)

    @property
    def reason(self) -> DaemonStoppingReason | None:
        """None until it is set."""
        return self._stopper.reason

    def wait(self, timeout: float | None = None) -> "DaemonStopped":
        """Sleep until it is set, or for `timeout` seconds. Await it in an async daemon; in a plain one it blocks."""
        if threading.get_ident() != self._stopper.thread:
            self._stopper.for_threads.wait(timeout)
        return DaemonStopped(self._stopper, timeout)

    def __await__(self) -> Generator[Any, None, Self]:
        if threading.get_ident() == self._stopper.thread:
            yield from self._stopper.sleep(self._timeout).__await__()
        return self

    def __repr__(self) -> str:
        return f"<DaemonStopped: {self.reason}>"
