"""What an exception from a user's function means."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum

from hookop.core.documents import TooDeepError
from hookop.core.progress import Limits
from hookop.errors import PermanentError, TemporaryError

_NOT_USERS = ("hookop", "asyncio", "concurrent")


class ErrorsMode(Enum):
    """What an exception other than TemporaryError or PermanentError means."""

    TEMPORARY = "temporary"
    PERMANENT = "permanent"
    IGNORED = "ignored"


@dataclass(frozen=True, slots=True)
class Policy:
    limits: Limits
    backoff: float | None
    errors: ErrorsMode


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
    return not isinstance(error, KeyboardInterrupt | GeneratorExit)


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
