"""Calling a user's function, and turning whatever it raises into an outcome."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import Enum
from functools import partial
from typing import Any

from hookop.core.progress import Attempts
from hookop.core.retries import Limits
from hookop.errors import PermanentError, TemporaryError
from hookop.handlers.arguments import Arguments, Lazy
from hookop.handlers.signatures import Signature

current_call: contextvars.ContextVar[Arguments] = contextvars.ContextVar("hookop_call")


class ErrorsMode(Enum):
    """What an exception other than TemporaryError or PermanentError means."""

    TEMPORARY = "temporary"
    PERMANENT = "permanent"
    IGNORED = "ignored"


@dataclass(frozen=True, slots=True)
class Policy:
    limits: Limits = field(default_factory=Limits)
    backoff: float | None = None
    errors: ErrorsMode = ErrorsMode.TEMPORARY


@dataclass(frozen=True, slots=True)
class Failure:
    message: str
    delay: float | None
    """Seconds until the next attempt; None for good."""
    unexpected: BaseException | None = None
    """Set where a traceback would help."""

    @classmethod
    def of(cls, error: BaseException, policy: Policy, default_backoff: float) -> "Failure":
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:  # as from a task group
            error = error.exceptions[0]
        if isinstance(error, TemporaryError):
            return cls(str(error) or type(error).__name__, _seconds(error.delay, default_backoff))
        if isinstance(error, PermanentError):
            return cls(str(error) or type(error).__name__, None)
        backoff = default_backoff if policy.backoff is None else policy.backoff
        message = f"{type(error).__name__}: {error}".removesuffix(": ")
        return cls(message, None if policy.errors is ErrorsMode.PERMANENT else backoff, error)


class OwnThreads(Executor):
    """A new thread for each call, so that it neither waits for the handlers' pool nor uses it up.

    A call that is cancelled is left to itself, and does not keep the process alive.
    """

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(fn(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, name="hookop-call", daemon=True).start()
        return future


async def invoke(signature: Signature, arguments: Arguments) -> Any:
    """Call the function: here if it is async, otherwise in a thread."""
    token = current_call.set(arguments)
    try:
        call = partial(signature.fn, **arguments.for_signature(signature))
        result = call() if signature.is_async else await _in_thread(call, arguments)
        # A plain decorator around an async function returns its coroutine.
        return await result if inspect.iscoroutine(result) else result
    finally:
        current_call.reset(token)


def is_own_failure(error: BaseException) -> bool:
    """Whether the function failed, rather than being stopped. `sys.exit()` in a handler ends only that call."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return task is not None and not task.cancelling()
    return not isinstance(error, KeyboardInterrupt | GeneratorExit)


def attempt_arguments(attempts: Attempts, now: float) -> dict[str, Any]:
    started = attempts.started or now
    return {
        "retry": attempts.failures,
        "started": Lazy(lambda: datetime.fromtimestamp(started, UTC)),
        "runtime": Lazy(lambda: timedelta(seconds=max(0.0, now - started))),
    }


async def _in_thread(call: partial[Any], arguments: Arguments) -> Any:
    context = contextvars.copy_context()
    future = asyncio.get_running_loop().run_in_executor(arguments.environment.executor, context.run, _guarded, call)
    if isinstance(arguments.environment.executor, OwnThreads):
        return await future
    while True:
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            # A thread cannot be stopped, and nothing else may start on its object while it runs.
            if future.done():
                raise


def _guarded(call: partial[Any]) -> Any:
    try:
        return call()
    except (StopIteration, SystemExit) as error:  # neither can travel through a future
        raise RuntimeError(f"the function raised {error!r}") from error


def _seconds(delay: Any, default: float) -> float:
    if isinstance(delay, timedelta):
        return delay.total_seconds()
    return float(delay) if isinstance(delay, int | float) else 0.0 if delay is None else default
