"""An informer keeps the store of one kind and selector current, and tells of what changes in it."""

from collections.abc import Callable, Hashable, Mapping
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from hookop.controller.narrowed import NarrowedReflector
from hookop.controller.reflector import Reflector
from hookop.controller.scope import WatchScope
from hookop.controller.store import Entry, Key, Store
from hookop.core.documents import Object, version_of
from hookop.core.resources import Resource
from hookop.kube.client import Client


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


class Split(Enum):
    """How a kind's objects are dealt out among shards."""

    WHOLE = auto()
    BY_NAME = auto()
    BY_PARENT = auto()


class Watch(NamedTuple):
    """What tells one informer from another."""

    resource: Resource
    query: Mapping[str, str]
    """The selectors by which the API server is to filter."""
    implied: str = ""
    split: Split = Split.WHOLE

    @property
    def key(self) -> Hashable:
        return (self.resource, self.implied, self.split, *sorted(self.query.items()))

    @property
    def whole(self) -> "Watch":
        return self._replace(split=Split.WHOLE)


class Informer:
    """A store never goes back: what our own write brought stays until the watch has something newer.

    Listeners are called on the operator's event loop, and must neither block nor raise.
    """

    def __init__(self, client: Client, scope: WatchScope, watch: Watch) -> None:
        resource, query, implied, _ = self.watch = watch
        self.resource, self.store, self._query, self._implied = resource, Store(resource), query, implied
        if implied:
            query = {**query, "labelSelector": ",".join(filter(None, (query.get("labelSelector"), implied)))}
        kind = partial(NarrowedReflector, store=self.store) if implied else Reflector
        self.reflectors = {
            namespace: kind(client, resource, namespace, self, scope.timing, scope.covers, query, known=self.store.get)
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
        key, uid, version = Key.of(self.resource, body), body["metadata"]["uid"], version_of(body)
        known, entry = self.store.get(key), None
        if self._deleted:
            self._deleted.discard(key)
        if event_type not in ("DELETED", "LEFT"):
            if _is_news(known, uid, version):
                self._put(key, known, entry := Entry.of(body), Origin.WATCH)
        elif known and known.uid == uid:  # not its namesake, which we have just made
            relabelled = known.ahead and self._applied and known.version > version
            if not relabelled:  # it merely lost its label, and has it back from us
                self._put(key, known, None, Origin.WATCH)
        if self._on_event:  # else the echo of our own write need not be encoded
            self._announce(key, event_type, entry or Entry.of(body))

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
            newer = based_on is None and entry.version > self._reflector_of(key).reached
        self._applied = based_on is None
        if newer:
            self._put(key, known, entry, Origin.OWN_WRITE)

    def deleted(self, body: Object) -> None:
        """Take our own deletion. If a finalizer holds the object, the watch brings it back."""
        key = Key.of(self.resource, body)
        if (known := self.store.get(key)) and known.version == version_of(body):
            self._deleted.add(key)
            self._put(key, known, None, Origin.OWN_WRITE)

    def _reflector_of(self, key: Key) -> Reflector:
        return self.reflectors.get(key.namespace) or self.reflectors[None]

    def _take(self, key: Key, entry: Entry, origin: Origin) -> bool:
        """Returns whether the watch's state is news."""
        if is_news := _is_news(known := self.store.get(key), entry.uid, entry.version):
            self._put(key, known, entry, origin)
        return is_news

    def _put(self, key: Key, old: Entry | None, new: Entry | None, origin: Origin) -> None:
        self.store.put(key, new)
        if not (old and new and origin is Origin.OWN_WRITE and old.reads_as(new)):
            delta = Delta(key, old, new, origin)
            for listener in self._on_delta:
                listener(delta)

    def _announce(self, key: Key, event_type: str | None, entry: Entry) -> None:
        for listener in self._on_event:
            listener(key, event_type, entry)


def _is_news(known: Entry | None, uid: str, version: int) -> bool:
    """Of a state that the watch brings. If that is the known one, it is `ahead` no longer."""
    if not (known and version):
        return True
    if known.version == version and known.uid == uid:
        known.ahead = False
        return False
    return not (known.ahead and known.version > version)
