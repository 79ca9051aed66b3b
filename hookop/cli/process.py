"""Running an operator as the whole process."""

import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import NoReturn

from hookop.logs import log


def run_until_signalled(work: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """The first SIGTERM or Ctrl-C sets the event that `work` is given; a second ends the process at once."""
    import uvloop

    async def main() -> None:
        stop = asyncio.Event()

        def signalled(number: int) -> None:
            if stop.is_set():
                log.warning("Stopping at once")
                exit_now(128 + number)
            stop.set()

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, signalled, number)
        await work(stop)

    # Not asyncio.run, which would wait for a sync handler that has outlasted its grace period.
    uvloop.new_event_loop().run_until_complete(main())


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
