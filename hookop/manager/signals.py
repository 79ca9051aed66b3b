"""Running an operator as the whole process."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import NoReturn


def run_until_signalled(work: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """The first SIGTERM or Ctrl-C sets the event that `work` is given; a second ends the process at once."""
    import uvloop

    async def main() -> None:
        stop, loop, stopping = asyncio.Event(), asyncio.get_running_loop(), False

        def signalled(number: int, frame: object) -> None:
            nonlocal stopping
            if stopping:
                os._exit(128 + number)
            stopping = True
            loop.call_soon_threadsafe(stop.set)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signalled)  # not through the loop, which a handler may be blocking
        await work(stop)

    _tune_interpreter()
    # Not asyncio.run, which would wait for a plain handler that has outlasted its grace period.
    loop = uvloop.new_event_loop()
    task = loop.create_task(main())
    while not task.done():
        # From a task that a handler has started, these leave the loop. Whoever awaits that task still gets them.
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            loop.run_until_complete(task)
    task.result()


def exit_despite_threads(code: int) -> NoReturn:
    """Exit as usual, unless a handler's thread is stuck and Python would wait for it without end."""
    watchdog = threading.Timer(1, exit_now, [code])
    watchdog.daemon = True
    watchdog.start()
    sys.exit(code)


def exit_now(code: int) -> NoReturn:
    logging.shutdown()
    sys.stdout.flush()
    os._exit(code)


def _tune_interpreter() -> None:
    # A thread that wants the interpreter waits this long each time, and a review wants it several times.
    sys.setswitchinterval(0.001)
    # What start-up made lives for good, and a reconcile's garbage is freed by reference counts.
    gc.freeze()
    gc.set_threshold(10_000, 20, 20)
