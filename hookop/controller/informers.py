"""Informers: one for each kind and selector, which keeps a store current and tells of what changes in it."""

import asyncio
import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from hookop.controller.narrowed import NarrowedReflector
from hookop.controller.reflector import Reflector
from hookop.controller.scope import WatchScope
from hookop.controller.store import Entry, Key, Store
from hookop.core.documents import Object, version_of
from hookop.core.resources import Resource
from hookop.kube.client import Client
from hookop.logs import log
from hookop.part import Part


class Origin(Enum):
    FIRST_LIST = auto()
    WATCH = auto()
    OWN_WRITE = auto()


class Delta(NamedTuple):
    """One change to a store. `old` is None for an object that came, and `new` for one that went."""

    key: Key
    old: Entry | None
    new: Entry | None
    origin: Origin


class Watch(NamedTuple):
    """What tells one informer from another."""

    resource: Resource
    query: Mapping[str, str]
    """The selectors by which the API server is to filter."""
    implied: str = ""

    @property
    def key(self) -> Hashable:
        return (self.resource, self.implied, *sorted(self.query.items()))


class Informer:
    """A store never goes back: what our own write brought stays until the watch has something newer.

    Listeners are called on the operator's event loop, and must neither block nor raise.
    """

    def __init__(
        self, client: Client, scope: WatchScope, resource: Resource, query: Mapping[str, str], implied: str = ""
    ) -> None:
        self.resource, self.store, self._query, self._implied = resource, Store(resource), query, implied
        self.watch = Watch(resource, query, implied)
        if implied:
            query = {**query, "labelSelector": ",".join(filter(None, (query.get("labelSelector"), implied)))}
        kind = NarrowedReflector if implied else Reflector
        self.reflectors = {
            namespace: kind(client, resource, namespace, self, scope.timing, scope.covers, query)
            for namespace in scope.watched_namespaces(resource)
        }
        self.skipped: set[str | None] = set()
        """The namespaces of which the store knows nothing, as they may not be listed."""
        self._applied = False
        """What we write is made to fit the selector, as children are."""
        self._deleted: set[Key] = set()
        """What we have deleted, and the watch has said nothing of since."""
        self._on_delta: list[Callable[[Delta], None]] = []
        self._on_event: list[Callable[[Key, str | None, Entry], None]] = []

    def on_delta(self, listener: Callable[[Delta], None]) -> None:
        """Tell it of each change to the store, once: the watch's echo of our own write is none."""
        self._on_delta.append(listener)

    def on_event(self, listener: Callable[[Key, str | None, Entry], None]) -> None:
        """Tell it of each event of the watch, in order. The type is None for the first list."""
        self._on_event.append(listener)

    def listed(self, reflector: Reflector, entries: Mapping[Key, Entry], *, rewound: bool = False) -> None:
        self.resource, first = reflector.resource, not reflector.has_listed
        self.skipped.discard(reflector.namespace)
        self._deleted = {key for key in self._deleted if reflector.namespace not in (None, key.namespace)}
        for key, known in self.store.entries(reflector.namespace):
            if key not in entries or entries[key].uid != known.uid:
                self._put(key, known, None, Origin.WATCH)
                self._announce(key, "DELETED", known)
        for key, entry in entries.items():
            before = self.store.get(key)
            unannounced = before is not None and before.ahead
            # Versions are being given out a second time, or the CRD has changed.
            if before and (rewound or before.version == entry.version) and not before.reads_as(entry):
                self._put(key, before, entry, Origin.WATCH)
                unannounced = True
            if self._take(key, entry, Origin.FIRST_LIST if first else Origin.WATCH) or unannounced:
                self._announce(key, None if first else "MODIFIED" if before else "ADDED", entry)

    def changed(self, event_type: str, body: Object) -> None:
        key, entry = Key.of(self.resource, body), Entry.of(body)
        self._deleted.discard(key)
        if event_type not in ("DELETED", "LEFT"):
            self._take(key, entry, Origin.WATCH)
        elif known := self.store.get(key, entry.uid):  # not its namesake, which we have just made
            relabelled = known.ahead and self._applied and known.version > entry.version
            if not relabelled:  # it merely lost its label, and has it back from us
                self._put(key, known, None, Origin.WATCH)
        self._announce(key, event_type, entry)

    def replay(self) -> None:
        """Tell listeners that came after the first list what it held, as it now stands."""
        for key, entry in self.store.entries():
            for listener in self._on_delta:
                listener(Delta(key, None, entry, Origin.FIRST_LIST))
            self._announce(key, None, entry)

    async def has_listed(self) -> None:
        for reflector in self.reflectors.values():
            await reflector.synced.wait()

    def agrees(self, reflector: Reflector, versions: Mapping[Key, int]) -> bool:
        known = {key: entry.version for key, entry in self.store.entries(reflector.namespace)}
        differing = {key for key, _ in known.items() ^ versions.items()} - self._deleted
        return all(known.get(key, 0) > reflector.reached for key in differing)  # our own writes since

    def skip(self, reflector: Reflector) -> bool:
        others = (each for each in self.reflectors.values() if each is not reflector)
        if all(each.forbidden for each in others) or any(self.store.entries(reflector.namespace)):
            return False
        self.skipped.add(reflector.namespace)
        return True

    async def widen(self) -> None:
        """Drop the implied selector, and return when the store holds what that left out."""
        for reflector in self.reflectors.values() if self._implied else ():
            await reflector.listed_with(self._query)

    def written(self, body: Object, based_on: Entry | None = None) -> None:
        """Take the reply to our own request. One that was `based_on` an entry never brings a deleted object back."""
        key, entry = Key.of(self.resource, body), Entry.of(body, ahead=True)
        if known := self.store.get(key):
            newer = known is based_on or entry.version > known.version
        else:  # a watch that is past the write has seen the object go again
            reflector = self.reflectors.get(key.namespace) or self.reflectors[None]
            newer = based_on is None and entry.version > reflector.reached
        self._applied = based_on is None
        if newer:
            self._put(key, known, entry, Origin.OWN_WRITE)

    def deleted(self, body: Object) -> None:
        """Take our own deletion. If a finalizer holds the object, the watch brings it back."""
        key = Key.of(self.resource, body)
        if (known := self.store.get(key)) and known.version == version_of(body):
            self._deleted.add(key)
            self._put(key, known, None, Origin.OWN_WRITE)

    def _take(self, key: Key, entry: Entry, origin: Origin) -> bool:
        """Returns whether the watch's state is news."""
        known = self.store.get(key)
        if known and entry.version:
            if (known.uid, known.version) == (entry.uid, entry.version):
                known.ahead = False
                return False
            if known.ahead and known.version > entry.version:
                return False
        self._put(key, known, entry, origin)
        return True

    def _put(self, key: Key, old: Entry | None, new: Entry | None, origin: Origin) -> None:
        self.store.put(key, new)
        if not (old and new and origin is Origin.OWN_WRITE and old.reads_as(new)):
            delta = Delta(key, old, new, origin)
            for listener in self._on_delta:
                listener(delta)

    def _announce(self, key: Key, event_type: str | None, entry: Entry) -> None:
        for listener in self._on_event:
            listener(key, event_type, entry)


class Stores(NamedTuple):
    """One kind as `cache` shows it: whatever any of its watches holds."""

    stores: list[Store]
    handled: bool

    def read(self, namespace: str | None, name: str) -> Object | None:
        return next(filter(None, (store.read(namespace, name) for store in self.stores)), None)

    def read_all(self, namespace: str | None) -> Iterator[Object]:
        entries: dict[Key, Entry] = {}
        for store in self.stores:
            for key, entry in store.entries(namespace):
                entries.setdefault(key, entry)
        return (entry.body for entry in entries.values())


class Informers(Part):
    """All of an operator's. Those that parts ask for as they are made start together, and later ones at once.

    Its mappings are replaced and not changed, as other threads read them.
    """

    def __init__(self, client: Client, scope: WatchScope) -> None:
        self.client, self.scope = client, scope
        self._all: dict[object, Informer] = {}
        self._staged: dict[object, Informer] = {}
        """They watch, but nothing reads or hears them yet."""
        self._started = False
        self._tasks: asyncio.TaskGroup | None = None
        self._on_handled: list[Callable[[Informer], None]] = []
        self._cached: dict[Resource, Stores] = {}
        self._on_delta: list[Callable[[Delta], None]] = []
        self.handled = {
            each: self.of(each, scope.selectors(each), scope.implied.get(each, "")) for each in scope.resources
        }
        """Those of the kinds that have handlers."""
        self.synced = asyncio.Event()
        """The first list of every kind is in its store."""
        self.first_list = FirstList(self.synced)
        self.each_handled(lambda informer: informer.on_delta(self.first_list.note))

    def of(self, resource: Resource, query: Mapping[str, str], implied: str = "") -> Informer:
        """`query` holds the selectors by which the API server is to filter."""
        watch = Watch(resource, query, implied)
        if watch.key not in self._all:
            informer = self._staged.pop(watch.key, None) or self._new(watch)
            cached = self._cached.get(resource) or Stores([], resource in self.scope.resources)
            self._all = self._all | {watch.key: informer}
            self._cached = self._cached | {resource: cached._replace(stores=[*cached.stores, informer.store])}
            for listener in self._on_delta:
                informer.on_delta(listener)
        return self._all[watch.key]

    def each_handled(self, connect: Callable[[Informer], None]) -> None:
        """Call it for the informer of each kind that has handlers, also of those that come later."""
        self._on_handled.append(connect)
        for informer in self.handled.values():
            connect(informer)

    async def stage(self, watches: Sequence[Watch]) -> None:
        """Return when these have listed, or at once on a standby. `gaining` makes them known."""
        known = self._all | self._staged
        new = {each.key: each for each in watches if each.key not in known}
        self._staged |= {key: self._new(watch) for key, watch in new.items()}
        for watch in watches if self._tasks else ():
            await (self._all | self._staged)[watch.key].has_listed()

    @contextlib.contextmanager
    def gaining(self, handled: Sequence[Watch], others: Sequence[Watch] = ()) -> Iterator[None]:
        """Add informers. Listeners that are connected by the end of the block hear of all that `handled` hold."""
        new = {each.resource: self.of(*each) for each in handled}
        for watch in others:
            self.of(*watch)
        self.handled = self.handled | new
        self._cached = self._cached | {kind: self._cached[kind]._replace(handled=True) for kind in new}
        for informer in new.values():
            for connect in self._on_handled:
                connect(informer)
        yield
        for informer in new.values():
            informer.replay()

    async def have_listed(self) -> None:
        """Unlike `synced`, this waits for those that came later too."""
        for informer in self._all.values():
            await informer.has_listed()

    def _new(self, watch: Watch) -> Informer:
        informer = Informer(self.client, self.scope, *watch)
        self._start(informer)
        return informer

    def _start(self, informer: Informer) -> None:
        if self._tasks:
            for reflector in informer.reflectors.values():
                self._tasks.create_task(reflector.run())

    def watch_as(self, other: "Informers", *, only_handled: bool) -> None:
        """Have the watches that the other has, with stores of its own."""
        handled = [each.watch for kind, each in other.handled.items() if kind not in self.handled]
        with self.gaining(handled, () if only_handled else [each.watch for each in other._all.values()]):
            pass

    def on_delta(self, listener: Callable[[Delta], None]) -> None:
        """Tell it of each change to any store, those that are asked for later included."""
        self._on_delta.append(listener)
        for informer in self._all.values():
            informer.on_delta(listener)

    @property
    def reflectors(self) -> list[Reflector]:
        return [reflector for informer in self._all.values() for reflector in informer.reflectors.values()]

    def stores(self) -> dict[Resource, Store]:
        """Of the kinds that have handlers. None on a standby, whose empty stores would read as an empty cluster."""
        return {resource: informer.store for resource, informer in self.handled.items()} if self._started else {}

    def cached(self) -> Mapping[Resource, Stores]:
        """Of every kind that is watched: children and related kinds too."""
        return self._cached if self._started else {}

    def lack(self, namespace: str | None) -> bool:
        """Whether a kind has not been listed there, so that handlers would take its objects for missing."""
        return any(namespace in informer.skipped for informer in self._all.values())

    async def widen(self) -> None:
        for informer in self.handled.values():
            await informer.widen()

    async def run(self) -> None:
        self._started = True
        async with asyncio.TaskGroup() as self._tasks:
            try:
                for informer in (self._all | self._staged).values():
                    self._start(informer)
                await self.have_listed()
                self.synced.set()
                self.first_list.check()
                names = ", ".join(dict.fromkeys(map(str, self.reflectors))) or "nothing"
                log.info("Watching %s; objects found: %d", names, sum(map(len, self.stores().values())))
                await asyncio.Event().wait()  # for later watches
            finally:
                self._tasks = None


class FirstList:
    """The objects that were there when the informers started, and whether each has had a pass."""

    def __init__(self, synced: asyncio.Event) -> None:
        self._synced = synced
        self._waiting: set[Key] = set()
        self.uids: set[str] = set()
        self.done = asyncio.Event()

    def note(self, delta: Delta) -> None:
        if delta.new and delta.origin is Origin.FIRST_LIST:
            self.uids.add(delta.new.uid)
            self._waiting.add(delta.key)
        elif delta.old and not delta.new:
            self.uids.discard(delta.old.uid)
            self.passed(delta.key)

    def passed(self, key: Key) -> None:
        if self._waiting:
            self._waiting.discard(key)
            self.check()

    def check(self) -> None:
        if self._synced.is_set() and not self._waiting:
            self.done.set()
