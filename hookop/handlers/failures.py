"""What an exception from a user's function means."""

import asyncio
import dis
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum

from hookop.core.documents import TooDeepError
from hookop.core.progress import Limits
from hookop.errors import PermanentError, TemporaryError
from hookop.handlers.backoff import Exponential

_NOT_USERS = ("hookop", "asyncio", "concurrent")


class ErrorsMode(Enum):
    """What an exception other than TemporaryError or PermanentError means."""

    TEMPORARY = "temporary"
    PERMANENT = "permanent"
    IGNORED = "ignored"


@dataclass(frozen=True, slots=True)
class Policy:
    limits: Limits
    backoff: float | Exponential | None
    errors: ErrorsMode
    deadline: float | None = None


@dataclass(frozen=True, slots=True)
class Failure:
    error: BaseException
    message: str
    delay: float | None
    """Seconds until the next attempt; None for good."""
    unexpected: bool = False
    """It is not one of hookop's own errors, so a traceback would help."""

    @classmethod
    def of(cls, error: BaseException, errors: ErrorsMode, backoff: float) -> "Failure":
        """A group, as from a task group, means what the exceptions in it do."""
        leaves = list(leaves_of(error))
        if all(isinstance(leaf, TemporaryError | PermanentError | TooDeepError) for leaf in leaves):
            meant = (cls(leaf, str(leaf) or type(leaf).__name__, _delay(leaf, backoff)) for leaf in leaves)
            return min(meant, key=lambda each: (each.delay is None, each.delay or 0))  # for good only if all are
        message = "; ".join(f"{type(leaf).__name__}: {leaf}".removesuffix(": ") for leaf in leaves)
        shown = from_users_code(leaves[0] if len(leaves) == 1 else error)
        return cls(shown, message, None if errors is ErrorsMode.PERMANENT else backoff, unexpected=True)


def is_own_failure(error: BaseException) -> bool:
    """Whether the function failed, rather than being stopped. `sys.exit()` in a handler ends only that call."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return task is not None and not task.cancelling()
    if isinstance(error, GeneratorExit):  # closing a coroutine raises it in the very frame that catches it
        return bool(error.__traceback__ and error.__traceback__.tb_next)
    return not is_ctrl_c(error)


def is_ctrl_c(error: BaseException) -> bool:
    """Whether a signal raised it, as one can where an operator is embedded, and not the function that was running."""
    if not isinstance(error, KeyboardInterrupt) or threading.current_thread() is not threading.main_thread():
        return False
    last, on_signal = error.__traceback__, signal.getsignal(signal.SIGINT)
    while last and last.tb_next:
        last = last.tb_next
    if last is None:
        return False
    code = last.tb_frame.f_code
    if on_signal is signal.default_int_handler:  # which leaves no frame, but strikes where there is no `raise`
        return dis.opname[code.co_code[last.tb_lasti]] != "RAISE_VARARGS"
    return code is getattr(getattr(on_signal, "func", on_signal), "__code__", None)


def leaves_of(error: BaseException) -> Iterator[BaseException]:
    """The exception, or those in a group at any depth."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from leaves_of(inner)
    else:
        yield error


def from_users_code(error: BaseException) -> BaseException:
    """The error, its traceback starting where hookop called the user's function."""
    step = error.__traceback__
    while step and step.tb_frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_USERS:
        step = step.tb_next
    return error.with_traceback(step) if step else error


def _delay(error: BaseException, default: float) -> float | None:
    if not isinstance(error, TemporaryError):
        return None
    delay: object = error.delay
    if isinstance(delay, timedelta):
        return delay.total_seconds()
    return float(delay) if isinstance(delay, int | float) else 0.0 if delay is None else default
