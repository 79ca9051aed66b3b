"""Hears what the reconciler does, and turns it into metrics, Events and each object's recent runs."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client.core import Metric

from hookop.controller.controller import Controller
from hookop.core.documents import Object
from hookop.core.lru import LRU
from hookop.core.progress import Attempts, Progress, State
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.handlers.catalog import Catalog, ResourceHandlers
from hookop.handlers.declarations import HandlerKind
from hookop.handlers.observer import Attempt, Observer
from hookop.handlers.settings import OperatorSettings
from hookop.reconciler.reconciler import Reconciler
from hookop.telemetry import metrics
from hookop.telemetry.health import Health
from hookop.telemetry.lag import Lag
from hookop.telemetry.recorder import EventRecorder

_RUNS_PER_OBJECT, _OBJECTS_WITH_RUNS = 10, 5000
_EVENT_REASONS = {State.RETRYING: "HandlerRetrying", State.FAILED: "HandlerFailed"}
_RECURRING = (HandlerKind.SYNC, HandlerKind.TIMER, HandlerKind.EVENT, HandlerKind.INDEX)


def keeps_state(handlers: ResourceHandlers) -> bool:
    return bool(handlers.changing or handlers.of(HandlerKind.SYNC))


class Run(NamedTuple):
    handler: str
    reason: str
    seq: int
    ended: float
    seconds: float
    outcome: Attempts


class Monitor(Observer):
    """Written on the operator's loop, and read by the server's thread."""

    def __init__(self, name: str, settings: OperatorSettings) -> None:
        self._name, self._settings = name, settings
        self.events, self.health, self.metrics = EventRecorder(settings), Health(settings), metrics.Metrics()
        self.reconciler: Reconciler | None = None
        """Set once this replica reconciles."""
        self.controller: Controller | None = None
        """Set while its watch loop runs."""
        self._lag = Lag(
            lambda resource, seconds: self.metrics.convergence(resource.name).observe(seconds),
            lambda resource: self.metrics.unstamped(resource.name).inc(),
        )
        self._runs: LRU[str, tuple[Run, ...]] = LRU(_OBJECTS_WITH_RUNS)
        self._declared: dict[Resource, set[str]] = {}
        self.metrics.read_at_scrape(self._gauges)

    def expect(self, catalog: Catalog) -> None:
        self._declared = {each.resource: {d.id for d in each.declarations} for each in catalog}
        self._lag.resources = {each.resource for each in catalog if keeps_state(each)}
        for handlers in catalog:
            self.metrics.expect(handlers.resource)
            for handler in handlers.changing:
                for outcome in (State.SUCCEEDED, *_EVENT_REASONS):
                    self.metrics.runs(handlers.resource.name, handler.id, outcome)

    def follow(self, controller: Controller) -> None:
        self.controller = controller
        controller.on_reconciled = self.metrics.reconciled
        controller.listeners.append(self._lag.heard)

    def runs_of(self, uid: str) -> tuple[Run, ...]:
        """The newest first."""
        return self._runs.get(uid, ())

    def attempted(self, attempt: Attempt) -> None:
        uid, handler, outcome = attempt.body["metadata"]["uid"], attempt.handler_id, attempt.outcome
        if attempt.resource in self._lag.resources:  # no other kind's runs can be asked for
            self._remember(uid, Run(handler, attempt.reason, attempt.seq, time.time(), attempt.seconds, outcome))
        # A sub-handler's id may come from the object, and its parent repeats its failure.
        if handler not in self._declared.get(attempt.resource, ()):
            return
        self.metrics.runs(name := attempt.resource.name, handler, outcome.state).inc()
        self.metrics.run_time(name, handler).observe(attempt.seconds)
        if reason := _EVENT_REASONS.get(outcome.state):
            self.events.post(attempt.body, "Warning", reason, f"{handler}: {outcome.error}")

    def inspected(self, resource: Resource, snapshot: Snapshot, stored: Progress | None) -> None:
        self._lag.inspected(resource, snapshot, stored)

    def unreadable(self, resource: Resource, body: Object, problem: str) -> None:
        self._lag.unreadable(resource, body["metadata"]["uid"])
        self.events.post(body, "Warning", "NotHandled", problem)

    def forgotten(self, uid: str) -> None:
        self._lag.forget(uid)
        self._runs.pop(uid, None)

    def _remember(self, uid: str, run: Run) -> None:
        earlier = self.runs_of(uid)
        if run.reason in _RECURRING:  # these would crowd out the rest, so a repeat replaces the one before
            earlier = tuple(r for r in earlier if (r.handler, r.outcome.error) != (run.handler, run.outcome.error))
        self._runs[uid] = (run, *earlier[: _RUNS_PER_OBJECT - 1])

    def _gauges(self) -> Iterator[Metric]:
        leads = {(f"hookop-{self._name}",): self.reconciler is not None}
        yield metrics.gauge("leader_election_master_status", "1 on the replica that reconciles.", ("name",), leads)
        outcomes = {(outcome,): count for outcome, count in self.events.outcomes.items()}
        yield metrics.counter("hookop_events_total", "Kubernetes Events, by outcome.", ("outcome",), outcomes)
        if self.reconciler:  # a standby's zeros would read as good news
            yield from metrics.of_objects(list(self._lag.resources), self._lag.objects)
        if controller := self.controller:
            yield from metrics.of_loop(self._name, controller, self._settings.execution.concurrency)
