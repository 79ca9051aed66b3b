"""Waiting on a condition rather than for a time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

TIMEOUT = 60.0


def wait_until(
    condition: Callable[[], T | None],
    what: str | Callable[[], str] = "the condition",
    timeout: float = TIMEOUT,
) -> T:
    """Return the condition's first true value, or raise TimeoutError naming `what` was waited for."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g}s in vain for {what() if callable(what) else what}")
        time.sleep(pause := min(pause * 1.5, 0.1))
    return value
