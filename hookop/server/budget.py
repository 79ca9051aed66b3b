"""One budget for the memory of all request bodies in flight."""

from collections.abc import Iterator

from fastapi import HTTPException

from hookop.core.documents import structure_sizes

_MIB = 1024 * 1024
# Half of the chart's memory limit, of which its request takes three eighths.
TOTAL_BYTES = 256 * _MIB
# A request that needs more than an ordinary review leaves the last eighth to those.
LARGE_BYTES = 224 * _MIB
_ORDINARY_BYTES = 4 * _MIB

# A buffer that grows may be copied.
_PER_ARRIVED_BYTE = 2
# A byte of a whole body is held as it came and in the parser, as up to four in a string, and once more to compare it.
_PER_BYTE = 7
# Outside strings it may cost much more: the two of `[]` become a list of 80, and a node of 16 in the parser.
_PER_STRUCTURE_BYTE = 48
# Up to here a body is charged as if it were all structure, so that an ordinary review is not scanned.
_UNMEASURED_BYTES = 16 * _MIB


class Budget:
    """Only the server's event loop uses it."""

    def __init__(self) -> None:
        self.used = 0


class Claim:
    """A context manager: one request's part of the budget. It refuses rather than waits, as waiting holds memory."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._held = budget, 0

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, *_: object) -> None:
        self._budget.used -= self._held

    def hold_arrived(self, length: int) -> None:
        """Have room for this much of the body, or raise a 503."""
        self._hold(length * _PER_ARRIVED_BYTE)

    def hold_decoded(self, body: bytes) -> None:
        """Have what the body may take once it is decoded, or raise a 413 or a 503."""
        cost = len(body) * (_PER_BYTE + _PER_STRUCTURE_BYTE)
        if self._budget.used + cost > _UNMEASURED_BYTES:
            for cost in _costs(body):
                if cost > LARGE_BYTES:
                    raise HTTPException(413, f"The body may take more than {LARGE_BYTES // _MIB} MiB once decoded.")
        self._hold(cost)

    def _hold(self, size: int) -> None:
        used = self._budget.used - self._held + size
        if used > (TOTAL_BYTES if size <= _ORDINARY_BYTES else LARGE_BYTES):
            raise HTTPException(503, "Other requests take up the memory for bodies; try again.", {"Retry-After": "1"})
        self._budget.used, self._held = used, size


def _costs(body: bytes) -> Iterator[int]:
    """Of all its text, and ever more of its structure."""
    return (len(body) * _PER_BYTE + size * _PER_STRUCTURE_BYTE for size in structure_sizes(body))
