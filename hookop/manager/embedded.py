"""Running an operator from a program of your own."""

import asyncio
import concurrent.futures
import signal
import threading
from collections.abc import Coroutine, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from hookop.handlers.declarations import check_options
from hookop.handlers.registry import OperatorRegistry, get_default_registry
from hookop.handlers.settings import OperatorSettings
from hookop.handlers.types import Memo
from hookop.options import Flags, Options

if TYPE_CHECKING:
    from hookop.manager.manager import Manager

Flag = asyncio.Event | threading.Event | asyncio.Future[Any] | concurrent.futures.Future[Any]

_POLL_SECONDS = 0.05


class _RunOptions(Flags, total=False):
    registry: OperatorRegistry | None
    settings: OperatorSettings | None
    memo: Memo | None
    namespaces: str | Sequence[str]
    stop_flag: Flag | None
    ready_flag: Flag | None


async def operator(
    *,
    registry: OperatorRegistry | None = None,
    settings: OperatorSettings | None = None,
    memo: Memo | None = None,
    namespaces: str | Sequence[str] = (),
    stop_flag: Flag | None = None,
    ready_flag: Flag | None = None,
    **options: Unpack[Flags],
) -> None:
    """Run an operator on this event loop, until `stop_flag` is set or the task is cancelled.

    `options` are the flags of `hookop run`, as in `standalone=True`. Logging and signals are left to the caller.
    """
    from hookop.manager.manager import Manager

    check_options("hookop.operator", options, Options.__dataclass_fields__)
    chosen = Options(namespaces=[namespaces] if isinstance(namespaces, str) else list(namespaces), **options)
    manager = Manager(registry or get_default_registry(), chosen, settings=settings, memo=memo)
    await run_between(manager, stop_flag, ready_flag)


def run(**options: Unpack[_RunOptions]) -> None:
    """`operator` on an event loop of its own. In the main thread, SIGTERM and Ctrl-C stop it."""
    asyncio.run(until_signalled(operator(**options)))


async def until_signalled(work: Coroutine[Any, Any, None]) -> None:
    """In the main thread, SIGTERM and Ctrl-C cancel the work, which is then no error."""
    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    for number in numbers:
        loop.add_signal_handler(number, task.cancel)
    try:
        await task
    except asyncio.CancelledError:
        if (own := asyncio.current_task()) and own.cancelling():
            raise
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)


async def run_between(built: "Manager", stop_flag: Flag | None, ready_flag: Flag | None) -> None:
    """A cancellation stops it as the flag does, storing what handlers have done; a second one does not wait."""
    stop = asyncio.Event()
    relays = [
        asyncio.create_task(_relay(source, target))
        for source, target in ((stop_flag, stop), (built.ready, ready_flag))
        if source is not None and target is not None
    ]
    running = asyncio.create_task(built.run(stop))
    try:
        await asyncio.shield(running)
    except asyncio.CancelledError:
        stop.set()
        await running
        raise
    finally:
        for relay in relays:
            relay.cancel()


async def _relay(source: Flag, target: Flag) -> None:
    # Polled, since it may be set from any thread, and no thread can be freed from waiting for one.
    while not (source.is_set() if isinstance(source, asyncio.Event | threading.Event) else source.done()):  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)
    if isinstance(target, asyncio.Event | threading.Event):
        target.set()
    elif not target.done():
        target.set_result(None)
