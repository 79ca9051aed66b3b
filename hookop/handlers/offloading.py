"""Which threads an async handler has started with `asyncio.to_thread` or `run_in_executor`.

Cancelling the handler does not stop them, and asyncio has no way to find them afterwards.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any


class Offloaded:
    """The threads of one call, as futures. Each is also in `acting` until it ends or is let go."""

    def __init__(self, acting: set[Future[Any]]) -> None:
        self.running: set[Future[Any]] = set()
        self._idents: dict[asyncio.Future[Any], list[int]] = {}
        self.open = True
        self._acting = acting

    def add(self, thread: Future[Any], awaited: asyncio.Future[Any], ident: list[int]) -> None:
        """`ident` holds the thread's id while it runs: it may start before `awaited` exists."""
        self._idents[awaited] = ident
        thread.add_done_callback(lambda _: self._idents.pop(awaited))
        for group in (self.running, self._acting):
            group.add(thread)
            thread.add_done_callback(group.discard)

    def idents(self) -> dict[asyncio.Future[Any], int]:
        """Of those that have started, by the future that the handler has for each. Any thread may ask."""
        return {awaited: each for awaited, ident in self._idents.copy().items() for each in ident}

    def let_go(self) -> None:
        """The handler has ended by itself, so what it leaves running is its own business."""
        self.open = False
        if self.running:
            self._acting.difference_update(self.running.copy())


offloaded: ContextVar[Offloaded | None] = ContextVar("hookop_offloaded", default=None)


class Tap:
    """Stands in for one loop's `run_in_executor` while operators run on it.

    The loop may be a host's, so every call still goes to the executor that it would have gone to.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._inner, self._users = loop, loop.run_in_executor, 0
        self._shadows = "run_in_executor" in getattr(loop, "__dict__", ())

    @classmethod
    def on(cls, loop: asyncio.AbstractEventLoop) -> "Tap":
        """Each use is ended with `remove`."""
        found: object = loop.run_in_executor
        tap = found if isinstance(found, Tap) else cls(loop)
        tap._users += 1
        getattr(loop, "__dict__", {})["run_in_executor"] = tap  # a loop that takes no attributes goes untapped
        return tap

    def remove(self) -> None:
        self._users -= 1
        own = getattr(self._loop, "__dict__", {})
        if not self._users and own.get("run_in_executor") is self:
            del own["run_in_executor"]
            if self._shadows:
                own["run_in_executor"] = self._inner

    def __call__(self, executor: Executor | None, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        call = offloaded.get()
        if not (call and call.open and isinstance(executor, ThreadPoolExecutor | None)):
            return self._inner(executor, func, *args)
        thread: Future[None] = Future()
        ident: list[int] = []

        def run() -> Any:
            if not thread.set_running_or_notify_cancel():
                return None
            ident.append(threading.get_ident())
            try:
                return func(*args)
            finally:
                ident.clear()
                thread.set_result(None)

        awaited: asyncio.Future[Any] = asyncio.ensure_future(self._inner(executor, run))
        awaited.add_done_callback(lambda _: thread.cancel())  # which works only if it has not started
        call.add(thread, awaited, ident)
        return awaited
