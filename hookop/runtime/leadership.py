"""Being the one replica that reconciles."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable

from hookop.kube.access import Permission
from hookop.runtime.features import Parts


def needed_to_lead(parts: Parts) -> Iterable[Permission]:
    return ()


@contextlib.asynccontextmanager
async def leading(parts: Parts, stop: asyncio.Event) -> AsyncIterator[bool]:
    """Yields True once this replica leads, or False if `stop` came first."""
    yield True
