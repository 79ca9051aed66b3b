"""How long to wait before the next request."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from hookop.errors import OperatorError
from hookop.kube.errors import ApiError, KubeError
from hookop.logs import log

T = TypeVar("T")


def backoff(failures: int, first: float, most: float, error: Exception | None = None) -> float:
    """Doubles with each failure, with jitter so that replicas and objects spread out; never before Retry-After."""
    delay = min(first * 2.0 ** min(failures - 1, 20), most) * random.uniform(0.8, 1.0)
    return max(delay, getattr(error, "retry_after", None) or 0)


async def retry_transient(what: str, request: Callable[[], Awaitable[T]]) -> T:
    """Wait out the server's trouble. A refusal is final."""
    failures = 0
    while True:
        try:
            return await request()
        except KubeError as error:
            if isinstance(error, ApiError) and not error.transient:
                raise OperatorError(f"Cannot {what}: {error}") from None
            delay = backoff(failures := failures + 1, 0.5, 10, error)
            log.warning("Cannot %s; next try in %.1fs: %s", what, delay, error)
            await asyncio.sleep(delay)
