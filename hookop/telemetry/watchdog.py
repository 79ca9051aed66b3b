"""Naming the handler that blocks the event loop, while it does."""

import asyncio
import contextlib
import inspect
import sys
import threading
import traceback
from collections.abc import Iterator

from hookop.handlers.registry import OperatorRegistry, declared
from hookop.logs import log

BLOCKED_SECONDS = 1.0


@contextlib.contextmanager
def watching(registry: OperatorRegistry) -> Iterator[None]:
    """Enter it on the event loop that is to be watched."""
    done = threading.Event()
    arguments = (registry, asyncio.get_running_loop(), threading.get_ident(), done)
    threading.Thread(target=_watch, args=arguments, name="hookop-watchdog", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _watch(registry: OperatorRegistry, loop: asyncio.AbstractEventLoop, thread: int, done: threading.Event) -> None:
    while not done.wait(BLOCKED_SECONDS / 2):
        answered = threading.Event()
        with contextlib.suppress(RuntimeError):  # the loop has just been closed
            loop.call_soon_threadsafe(answered.set)
        warned = False
        while not answered.wait(BLOCKED_SECONDS) and not done.is_set():
            warned = warned or _blame(registry, thread)


def _blame(registry: OperatorRegistry, thread: int) -> bool:
    """Warn if a handler is on the loop's stack. If none is, the loop is merely busy."""
    ids = {getattr(inspect.unwrap(each.signature.fn), "__code__", None): each.id for each in declared(registry)}
    for frame, line in traceback.walk_stack(sys._current_frames().get(thread)):
        # A sub-handler is not in the registry, but is usually written inside its parent.
        code = frame.f_code
        handler = ids.get(code) or next((key for c, key in ids.items() if c and code in c.co_consts), None)
        if handler:
            log.warning(
                "Handler %r has blocked the event loop for over %gs, at %s:%d. Nothing else is reconciled "
                "meanwhile: await there, or make it a plain `def`, which runs in a thread.",
                *(handler, BLOCKED_SECONDS, code.co_filename, line),
            )
            return True
    return False
