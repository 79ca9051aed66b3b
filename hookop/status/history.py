"""Each object's recent runs. They are kept in memory, so only the replica that reconciles has any."""

import struct
import time
from functools import lru_cache
from typing import NamedTuple

from hookop.core.lru import LRU
from hookop.core.progress import State
from hookop.handlers.catalog import Catalog
from hookop.handlers.execution import Call, Observer, Outcome
from hookop.part import Part
from hookop.status.reports import RunReport, moment

_RUNS_PER_OBJECT, _OBJECTS_WITH_RUNS = 10, 5000


class _Summary(NamedTuple):
    handler: str
    reason: str
    outcome: State
    error: str | None


# Most runs differ only in their numbers. Sharing the rest and packing those takes a sixth of the memory of objects.
_summary = lru_cache(maxsize=1024, typed=True)(_Summary)
_NUMBERS = struct.Struct("qdd")
"""A run's seq, when it ended, and its seconds."""


class RunHistory(Observer, Part):
    """Written on the operator's loop, and read by the server's thread."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.take_up()
        self._runs: LRU[str, tuple[tuple[_Summary, ...], bytes]] = LRU(_OBJECTS_WITH_RUNS)

    def take_up(self) -> None:
        self._resources = {each.resource for each in self._catalog if each.written}  # no other's can be asked for

    def of(self, uid: str) -> list[RunReport]:
        """The newest first."""
        summaries, numbers = self._runs.get(uid, ((), b""))
        return [
            RunReport(**summary._asdict(), seq=seq, finished=moment(ended), seconds=round(seconds, 6))
            for summary, (seq, ended, seconds) in zip(summaries, _NUMBERS.iter_unpack(numbers), strict=True)
        ]

    def attempted(self, call: Call, outcome: Outcome) -> None:
        if call.about.resource not in self._resources:
            return
        run, size = _summary(call.id, call.reason, outcome.attempts.state, outcome.attempts.error), _NUMBERS.size
        earlier, numbers = self._runs.get(uid := call.about.body["metadata"]["uid"], ((), b""))
        if call.declaration.traits.recurring:  # these would crowd out the rest
            kept = [at for at, each in enumerate(earlier) if (each.handler, each.error) != (run.handler, run.error)]
            earlier = tuple(earlier[at] for at in kept)
            numbers = b"".join(numbers[at * size : (at + 1) * size] for at in kept)
        numbers = _NUMBERS.pack(call.own.get("seq", 0), time.time(), outcome.seconds) + numbers
        self._runs[uid] = (run, *earlier[: _RUNS_PER_OBJECT - 1]), numbers[: _RUNS_PER_OBJECT * size]

    def forgotten(self, uid: str) -> None:
        self._runs.pop(uid, None)
