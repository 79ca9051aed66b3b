"""What a filter reads of the indices and the cache, so that it can be asked again when that changes."""

from collections.abc import Hashable
from contextvars import ContextVar

Read = Hashable
"""Names a part of an index or of the cache. Whoever changes that part names it in the same way."""

reads: ContextVar[set[Read] | None] = ContextVar("hookop_reads", default=None)
"""Set while a filter is being asked."""


def note(read: Read) -> None:
    if (noted := reads.get()) is not None:
        noted.add(read)
