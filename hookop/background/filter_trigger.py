"""The trigger for filters: an object is queued when what its filters read of an index or the cache changes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from hookop.controller.informer import Delta
from hookop.controller.informers import Informers
from hookop.controller.store import Entry, Key, KeySets
from hookop.controller.workqueue import WorkQueue
from hookop.core.documents import Object, version_of
from hookop.core.resources import Resource
from hookop.handlers import cache
from hookop.handlers.catalog import Catalog
from hookop.handlers.execution import Call, Observer
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.reads import Read
from hookop.handlers.types import without_bookkeeping
from hookop.protocol import Reconcile, ReconcileReply, ReconcileRequest

# Every reconcile asks their filters. Those of the others judge one event, one review or one run of a parent.
_ASKED_AGAIN = frozenset(
    {
        HandlerKind.CHANGE,
        HandlerKind.CREATE,
        HandlerKind.UPDATE,
        HandlerKind.FIELD,
        HandlerKind.DELETE,
        HandlerKind.RESUME,
        HandlerKind.SYNC,
        HandlerKind.TIMER,
        HandlerKind.DAEMON,
    }
)
# hookop's own bookkeeping moves these, so to wake for them could be a loop.
_RESTLESS = ("resourceVersion", "managedFields", "generation")
_POLL_SECONDS = 30.0


@dataclass(slots=True)
class _Asked:
    """What one handler's filters read for one version of an object."""

    version: int
    reads: set[Read] = field(default_factory=set)


class FilterTrigger(Observer):
    def __init__(self, catalog: Catalog, informers: Informers, queue: WorkQueue[Key]) -> None:
        self._catalog, self._informers, self._queue = catalog, informers, queue
        self._asked: dict[Key, dict[tuple[HandlerKind, str], _Asked]] = {}
        self._readers = KeySets()
        self._wakes: Counter[Key] = Counter()
        informers.each_handled(lambda informer: informer.on_delta(self._forget_deleted))
        informers.on_delta(self._cache_changed)

    def asked(self, call: Call, reads: set[Read]) -> None:
        if call.declaration.kind not in _ASKED_AGAIN:
            return
        key, version = Key.of(call.about.resource, call.about.body), version_of(call.about.body)
        if not self._informers.handled[key.resource].store.get(key):
            return  # it has gone, so nothing would forget it
        before, handlers = self._reads_of(key), self._asked.setdefault(key, {})
        asked = handlers.get(handler := (call.declaration.kind, call.id))
        if asked is None or asked.version != version:
            asked = handlers[handler] = _Asked(version)
        asked.reads |= reads
        after = self._reads_of(key)
        self._readers.move(key, before - after, after - before)

    def changed(self, reads: Iterable[Read]) -> None:
        """A read wakes its readers once, so a burst of changes costs each one turn, in which it reads anew."""
        for read in reads:
            for key in self._readers.pop(read, ()):
                for asked in self._asked[key].values():
                    asked.reads.discard(read)
                self._wakes[key] += 1
                self._queue.add(key, backlog=True)  # there may be thousands, and edits should not wait for them

    def wakes(self, resource: Resource, body: Object) -> int:
        """It rises whenever the object's filters may have another answer."""
        return self._wakes[Key.of(resource, body)]

    def polling(self, inner: Reconcile) -> Reconcile:
        """For a loop in another process, whose queue is out of reach: it is told to come back."""

        async def reconcile(request: ReconcileRequest, /) -> ReconcileReply:
            reply, body = await inner(request), request.object
            handlers = self._catalog.for_object(body) if self._asked else None
            if handlers and Key.of(handlers.resource, body) in self._asked:
                reply.resync_within(_POLL_SECONDS)
            return reply

        return reconcile

    def _forget_deleted(self, delta: Delta) -> None:
        if delta.new is None and self._asked:
            self._readers.move(delta.key, self._reads_of(delta.key), ())
            self._asked.pop(delta.key, None)
            self._wakes.pop(delta.key, None)

    def _cache_changed(self, delta: Delta) -> None:
        if not self._readers:
            return
        key, old, new, _ = delta
        reads = [read for read in cache.reads_of(*key) if read in self._readers]
        if reads and not (old and new and _substance(old) == _substance(new)):
            self.changed(reads)

    def _reads_of(self, key: Key) -> set[Read]:
        return {read for asked in self._asked.get(key, {}).values() for read in asked.reads}


def _substance(entry: Entry) -> Object:
    body = without_bookkeeping(entry.body)
    return body | {"metadata": {key: value for key, value in body["metadata"].items() if key not in _RESTLESS}}
