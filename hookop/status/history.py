"""Each object's recent runs. They are kept in memory, so only the replica that reconciles has any."""

import time
from typing import NamedTuple

from hookop.core.lru import LRU
from hookop.core.progress import Attempts
from hookop.handlers.catalog import Catalog
from hookop.handlers.execution import Call, Observer, Outcome
from hookop.part import Part
from hookop.status.reports import RunReport, moment

_RUNS_PER_OBJECT, _OBJECTS_WITH_RUNS = 10, 5000


class Run(NamedTuple):
    handler: str
    reason: str
    seq: int
    ended: float
    seconds: float
    outcome: Attempts


class RunHistory(Observer, Part):
    """Written on the operator's loop, and read by the server's thread."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.take_up()
        self._runs: LRU[str, tuple[Run, ...]] = LRU(_OBJECTS_WITH_RUNS)

    def take_up(self) -> None:
        self._resources = {each.resource for each in self._catalog if each.written}  # no other's can be asked for

    def of(self, uid: str) -> list[RunReport]:
        """The newest first."""
        return [
            RunReport(
                handler=run.handler,
                reason=run.reason,
                seq=run.seq,
                outcome=run.outcome.state,
                error=run.outcome.error,
                finished=moment(run.ended),
                seconds=round(run.seconds, 6),
            )
            for run in self._runs.get(uid, ())
        ]

    def attempted(self, call: Call, outcome: Outcome) -> None:
        if call.about.resource not in self._resources:
            return
        run = Run(call.id, call.reason, call.own.get("seq", 0), time.time(), outcome.seconds, outcome.attempts)
        earlier = self._runs.get(uid := call.about.body["metadata"]["uid"], ())
        if call.declaration.traits.recurring:  # these would crowd out the rest
            earlier = tuple(r for r in earlier if (r.handler, r.outcome.error) != (run.handler, run.outcome.error))
        self._runs[uid] = (run, *earlier[: _RUNS_PER_OBJECT - 1])

    def forgotten(self, uid: str) -> None:
        self._runs.pop(uid, None)
