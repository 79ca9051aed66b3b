"""How far the handlers are behind the objects."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from hookop.controller.informers import Delta, Origin
from hookop.core.documents import version_of
from hookop.core.progress import Progress
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.core.status import ObjectState, ObjectStatus, status_from

_AT_REST = (ObjectState.CONVERGED, ObjectState.UNHANDLED)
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


class Lag:
    """Written on the operator's loop; `objects` may be read from any thread."""

    def __init__(
        self,
        resources: set[Resource],
        on_converged: Callable[[Resource, float], None],
        on_unstamped: Callable[[Resource], None],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._on_converged, self._on_unstamped, self._clock = on_converged, on_unstamped, clock
        self.resources = resources
        """The kinds whose handlers leave state on their objects; the others cannot be behind."""
        self._objects: dict[str, ObjectLag] = {}

    @property
    def objects(self) -> list[ObjectLag]:
        return list(self._objects.values())

    def heard(self, delta: Delta) -> None:
        """The time in the queue counts too: it is most of the lag of an overloaded operator."""
        if delta.new and delta.origin is not Origin.OWN_WRITE:
            tracked = self._tracked(delta.key.resource, delta.new.uid)
            if tracked.heard is None and delta.new.version > tracked.version:
                tracked.heard = self._clock()

    def inspected(self, resource: Resource, snapshot: Snapshot, stored: Progress | None) -> None:
        if resource not in self.resources:
            return
        tracked, found, now = self._tracked(resource, snapshot.uid), status_from(snapshot, stored), self._clock()
        heard, tracked.heard = tracked.heard, None
        was_behind, tracked.state, tracked.version = tracked.behind, found.state, version_of(snapshot.body)
        if found.converged:
            if tracked.since is not None:
                self._on_converged(resource, now - tracked.since)
            tracked.since = None
        elif found.state is ObjectState.UNHANDLED:  # so is a new object, until its first pass is stored
            tracked.since = heard or (None if was_behind else tracked.since) or now
        elif tracked.since is None:
            tracked.since = min(heard or now, _failing_since(found) or now)

        unstamped = frozenset(snapshot.view(h.record.path, h.id).digest for h in found.handlers if h.unstamped)
        if unstamped - tracked.unstamped:
            self._on_unstamped(resource)
        tracked.unstamped = unstamped or _NONE

    def unreadable(self, resource: Resource, uid: str) -> None:
        tracked = self._tracked(resource, uid)
        tracked.state, tracked.since = ObjectState.UNREADABLE, tracked.since or self._clock()

    def forget(self, uid: str) -> None:
        self._objects.pop(uid, None)

    def _tracked(self, resource: Resource, uid: str) -> ObjectLag:
        if (tracked := self._objects.get(uid)) is None:
            tracked = self._objects[uid] = ObjectLag(resource)
        return tracked


def _failing_since(found: ObjectStatus) -> float | None:
    """So that a restart does not make an old failure look new."""
    return min((h.attempts.started for h in found.handlers if h.attempts.error and h.attempts.started), default=None)
