"""Hears what the handlers and the reconciler do, and turns it into metrics and Events."""

from collections.abc import Iterator

from prometheus_client.core import Metric

from hookop.assembly import Replica
from hookop.controller.controller import Controller
from hookop.controller.informers import Informers
from hookop.core.documents import Object
from hookop.core.progress import Progress, State
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.handlers.catalog import Catalog
from hookop.handlers.observer import Attempt, Observer
from hookop.part import Part
from hookop.telemetry.lag import Lag
from hookop.telemetry.metrics import Metrics, counter, gauge, of_loop, of_objects
from hookop.telemetry.recorder import EventRecorder

_EVENT_REASONS = {State.RETRYING: "HandlerRetrying", State.FAILED: "HandlerFailed"}


class Monitor(Observer, Part):
    def __init__(self, catalog: Catalog, informers: Informers, metrics: Metrics, recorder: EventRecorder) -> None:
        self._metrics, self._recorder = metrics, recorder
        self._declared = {each.resource: {d.id for d in each.declarations} for each in catalog}
        self.lag = Lag(
            {each.resource for each in catalog if each.stamped},
            lambda resource, seconds: metrics.convergence(resource.name).observe(seconds),
            lambda resource: metrics.unstamped(resource.name).inc(),
        )
        for resource in self.lag.resources:
            informers.handled[resource].on_delta(self.lag.heard)
        for resource in {*self._declared, *informers.handled}:
            metrics.expect(resource)
        for handlers in catalog:
            for handler in handlers.changing:
                for outcome in (State.SUCCEEDED, *_EVENT_REASONS):
                    metrics.runs(handlers.resource.name, handler.id, outcome)

    def attempted(self, attempt: Attempt) -> None:
        handler, outcome = attempt.handler_id, attempt.outcome
        # A sub-handler's id may come from the object, and its parent repeats its failure.
        if handler not in self._declared.get(attempt.resource, ()):
            return
        self._metrics.runs(name := attempt.resource.name, handler, outcome.state).inc()
        self._metrics.run_time(name, handler).observe(attempt.seconds)
        if reason := _EVENT_REASONS.get(outcome.state):
            self._recorder.post(attempt.body, "Warning", reason, f"{handler}: {outcome.error}")

    def inspected(self, resource: Resource, snapshot: Snapshot, stored: Progress | None) -> None:
        self.lag.inspected(resource, snapshot, stored)

    def unreadable(self, resource: Resource, body: Object, problem: str) -> None:
        self.lag.unreadable(resource, body["metadata"]["uid"])
        self._recorder.post(body, "Warning", "NotHandled", problem)

    def forgotten(self, uid: str) -> None:
        self.lag.forget(uid)


def gauges(replica: Replica, recorder: EventRecorder) -> Iterator[Metric]:
    """What is read at each scrape, in the server's thread."""
    outcomes = {(outcome,): count for outcome, count in recorder.outcomes.items()}
    yield counter("hookop_events_total", "Kubernetes Events, by outcome.", ("outcome",), outcomes)
    if (assembly := replica.assembly) is None:
        return
    leads = {(assembly.lease,): replica.leading}
    yield gauge("leader_election_master_status", "1 on the replica that reconciles.", ("name",), leads)
    if replica.leading and (monitor := replica.find(Monitor)):  # a standby's zeros would read as good news
        controller = replica.find(Controller)
        yield from of_objects(list(monitor.lag.resources), monitor.lag.objects)
        yield from of_loop(assembly.context, len(controller.working) if controller else 0)
