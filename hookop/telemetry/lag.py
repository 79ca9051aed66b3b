"""How far the handlers are behind the objects."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from prometheus_client.core import Metric

from hookop.controller.informer import Delta, Informer, Origin
from hookop.controller.informers import Informers
from hookop.core.documents import Object, version_of
from hookop.core.knowledge import Knowledge
from hookop.core.progress import Progress
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.core.status import HandlerStatus, ObjectState
from hookop.core.verdict import plain_state
from hookop.handlers.catalog import Catalog, ResourceHandlers
from hookop.handlers.execution import Observer
from hookop.handlers.verdict import operators_verdict_from
from hookop.part import Part
from hookop.telemetry.metrics import Metrics, gauge

_AT_REST = (ObjectState.CONVERGED, ObjectState.UNHANDLED, ObjectState.PAUSED)
_NONE: frozenset[str] = frozenset()


@dataclass(slots=True)
class ObjectLag:
    resource: Resource
    state: ObjectState = ObjectState.UNHANDLED
    version: int = 0
    heard: float | None = None
    """When the watch brought a state that still waits in the queue."""
    since: float | None = None
    """When the first change that is not yet handled was seen."""
    unstamped: frozenset[str] = _NONE

    @property
    def behind(self) -> bool:
        return self.state not in _AT_REST


class Lag(Observer, Part):
    """Written on the operator's loop; `gauges` may be read from any thread."""

    def __init__(self, catalog: Catalog, informers: Informers, metrics: Metrics) -> None:
        self._metrics = metrics
        self._catalog = catalog
        self._resources: dict[Resource, ResourceHandlers] = {}
        self._fetched: dict[str, tuple[Sequence[Object], Sequence[Object]]] = {}
        self._objects: dict[str, ObjectLag] = {}
        informers.each_handled(self._connect)

    def _connect(self, informer: Informer) -> None:
        handlers = self._catalog.for_resource(informer.resource)
        if handlers and handlers.stamped:  # no other kind can be behind
            self._resources = self._resources | {handlers.resource: handlers}
            informer.on_delta(self._heard)

    def gauges(self) -> Iterator[Metric]:
        behind = {(resource.name,): 0 for resource in self._resources}
        states = {(name, state.value): 0 for (name,) in behind for state in ObjectState}
        oldest, now = dict.fromkeys(behind, 0.0), time.time()
        for tracked in list(self._objects.values()):
            if (key := (tracked.resource.name,)) in behind:
                states[(*key, tracked.state.value)] += 1
                if tracked.behind:
                    behind[key] += 1
                    oldest[key] = max(oldest[key], now - (tracked.since or now))
        yield gauge("hookop_objects", "Objects, by state.", ("resource", "state"), states)
        yield gauge("hookop_objects_behind", "Objects whose latest spec is not handled.", ("resource",), behind)
        yield gauge("hookop_oldest_behind_seconds", "How long the oldest of them has been so.", ("resource",), oldest)

    def _heard(self, delta: Delta) -> None:
        """The time in the queue counts too: it is most of the lag of an overloaded operator."""
        if delta.new and delta.origin is not Origin.OWN_WRITE:
            tracked = self._tracked(delta.key.resource, delta.new.uid)
            if tracked.heard is None and delta.new.version > tracked.version:
                tracked.heard = time.time()

    def fetched(self, uid: str, children: Sequence[Object], related: Sequence[Object]) -> None:
        self._fetched.pop(uid, None)
        if children or related:
            self._fetched[uid] = children, related

    def inspected(self, resource: Resource, snapshot: Snapshot, stored: Progress | None) -> None:
        if (handlers := self._resources.get(resource)) is None:
            return
        others = self._fetched.pop(snapshot.uid, ((), ()))
        statuses: Sequence[HandlerStatus] = ()
        if (state := None if handlers.syncing else plain_state(snapshot, stored, handlers.changing)) is None:
            found = operators_verdict_from(snapshot, stored, handlers, Knowledge.among(snapshot, *others))
            state, statuses = found.state, found.handlers
        tracked, now = self._tracked(resource, snapshot.uid), time.time()
        heard, tracked.heard = tracked.heard, None
        was_paused = tracked.state is ObjectState.PAUSED
        was_behind, tracked.state, tracked.version = tracked.behind, state, version_of(snapshot.body)
        if state is ObjectState.CONVERGED:
            if tracked.since is not None:
                self._metrics.convergence(resource.name).observe(now - tracked.since)
            tracked.since = None
        elif state is ObjectState.PAUSED:
            tracked.since = None
        elif state is ObjectState.UNHANDLED:  # so is a new object, until its first pass is stored
            tracked.since = heard or (None if was_behind else tracked.since) or now
        elif was_paused:  # an old failure has had no chance to mend
            tracked.since = heard or now
        elif tracked.since is None:
            tracked.since = min(heard or now, _failing_since(statuses) or now)

        unstamped = frozenset(snapshot.view(h.record.path, h.id).digest for h in statuses if h.unstamped)
        if unstamped - tracked.unstamped:
            self._metrics.unstamped(resource.name).inc()
        tracked.unstamped = unstamped or _NONE

    def unreadable(self, resource: Resource, body: Object, problem: str) -> None:
        tracked = self._tracked(resource, body["metadata"]["uid"])
        tracked.state, tracked.since = ObjectState.UNREADABLE, tracked.since or time.time()

    def forgotten(self, uid: str) -> None:
        self._objects.pop(uid, None)
        self._fetched.pop(uid, None)

    def _tracked(self, resource: Resource, uid: str) -> ObjectLag:
        if (tracked := self._objects.get(uid)) is None:
            tracked = self._objects[uid] = ObjectLag(resource)
        return tracked


def _failing_since(statuses: Sequence[HandlerStatus]) -> float | None:
    """So that a restart does not make an old failure look new."""
    return min((h.attempts.started for h in statuses if h.attempts.error and h.attempts.started), default=None)
