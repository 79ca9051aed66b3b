"""Delays that grow with each failure."""

import math
import random
from dataclasses import dataclass

# So that objects which failed together, as in an outage, do not all come back together.
_JITTER = 0.2


@dataclass(frozen=True, slots=True)
class Exponential:
    first: float
    most: float

    def after(self, failures: int) -> float:
        """Seconds to wait when an attempt fails after so many earlier failures."""
        doublings = min(failures, math.log2(self.most / self.first))
        return float(self.first * 2**doublings * (1 - _JITTER * random.random()))


def exponential(first: float = 1, most: float = 300) -> Exponential:
    """For `backoff=`: wait `first` seconds, then twice as long each time up to `most`, less up to a fifth."""
    if not all(isinstance(each, int | float) for each in (first, most)) or not 0 < first <= most < math.inf:
        raise ValueError(f"exponential takes seconds with 0 < first <= most, not {first!r} and {most!r}")
    return Exponential(first, most)
