"""Turns handlers' outcomes into metrics and Events."""

from collections.abc import Iterator, Sequence

from prometheus_client.core import Metric

from hookop.assembly import Replica
from hookop.controller.controller import Controller
from hookop.controller.informers import Informers
from hookop.core.documents import Object
from hookop.core.progress import State
from hookop.core.resources import Resource
from hookop.handlers.catalog import Catalog
from hookop.handlers.execution import Call, Observer, Outcome
from hookop.part import Part
from hookop.telemetry.lag import Lag
from hookop.telemetry.metrics import Metrics, counter, gauge, of_loop
from hookop.telemetry.recorder import EventRecorder
from hookop.telemetry.slow import running_gauges

_EVENT_REASONS = {State.RETRYING: "HandlerRetrying", State.FAILED: "HandlerFailed"}


class AwaitsKinds:
    """The part that takes up kinds, as the layers below it may know it."""

    awaited: Sequence[str]


class Monitor(Observer, Part):
    def __init__(self, catalog: Catalog, informers: Informers, metrics: Metrics, recorder: EventRecorder) -> None:
        self._catalog, self._informers, self._metrics, self._recorder = catalog, informers, metrics, recorder
        self.take_up()

    def take_up(self) -> None:
        catalog, informers, metrics = self._catalog, self._informers, self._metrics
        self._declared = {each.resource: {d.id for d in each.declarations} for each in catalog}
        for resource in {*self._declared, *informers.handled}:
            metrics.expect(resource)
        for handlers in catalog:
            for handler in handlers.changing:
                for outcome in (State.SUCCEEDED, *_EVENT_REASONS):
                    metrics.runs(handlers.resource.name, handler.id, outcome)

    def attempted(self, call: Call, outcome: Outcome) -> None:
        resource, attempts = call.about.resource, outcome.attempts
        # A sub-handler's id may come from the object, and its parent repeats its failure.
        if call.id not in self._declared.get(resource, ()):
            return
        self._metrics.runs(name := resource.name, call.id, attempts.state).inc()
        self._metrics.run_time(name, call.id).observe(outcome.seconds)
        if reason := _EVENT_REASONS.get(attempts.state):
            self._recorder.post(call.about.body, "Warning", reason, f"{call.id}: {attempts.error}")

    def skipped(self, resource: Resource) -> None:
        self._metrics.skipped(resource.name).inc()

    def unreadable(self, resource: Resource, body: Object, problem: str) -> None:
        self._recorder.post(body, "Warning", "NotHandled", problem)


def gauges(replica: Replica, recorder: EventRecorder) -> Iterator[Metric]:
    """What is read at each scrape, in the server's thread."""
    outcomes = {(outcome,): count for outcome, count in recorder.outcomes.items()}
    yield counter("hookop_events_total", "Kubernetes Events, by outcome.", ("outcome",), outcomes)
    if (assembly := replica.assembly) is None:
        return
    leads = {(assembly.lease,): replica.leading}
    yield gauge("leader_election_master_status", "1 on the replica that reconciles.", ("name",), leads)
    if (share := replica.share).is_sharded:
        held = {(str(share.count), str(shard)): shard in share.working for shard in range(share.count)}
        yield gauge("hookop_shard_held", "1 for each shard that this replica reconciles.", ("shards", "shard"), held)
    if arrivals := replica.find(AwaitsKinds):
        awaited = {(name,): 1 for name in arrivals.awaited}
        yield gauge("hookop_kinds_missing", "1 for each named kind that is not taken up.", ("resource",), awaited)
    if replica.leading and (lag := replica.find(Lag)):  # a standby's zeros would read as good news
        controller = replica.find(Controller)
        yield from lag.gauges()
        yield from running_gauges(assembly.context.catalog, assembly.context.executor)
        yield from of_loop(assembly.context, controller.workers if controller else None)
