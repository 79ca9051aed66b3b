"""All of an operator's informers: one for each kind and selector."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from hookop.controller.informer import Delta, Informer, Origin, Split, Watch
from hookop.controller.reflector import Reflector
from hookop.controller.scope import WatchScope
from hookop.controller.sharded import ShardedInformer
from hookop.controller.share import Share
from hookop.controller.store import Entry, Key, Store
from hookop.core.documents import Object
from hookop.core.resources import Resource
from hookop.kube.client import Client
from hookop.logs import log
from hookop.part import Part

ParentOf = Callable[[Object, Collection[Resource]], Key | None]
"""Finds a child's parent among these kinds."""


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

    Its mappings are replaced and not changed, as other threads read them. With shards, the stores of handled kinds
    and of children hold only this replica's objects, and what must be read whole gets a second store.
    """

    def __init__(
        self,
        client: Client,
        scope: WatchScope,
        share: Share | None = None,
        parent_of: ParentOf = lambda child, kinds: None,
    ) -> None:
        self.client, self.scope, self.share, self._parent_of = client, scope, share or Share(), parent_of
        self._shards = dict.fromkeys((Split.BY_PARENT, Split.BY_NAME), frozenset[int]())
        """Children first, so that no parent is reconciled without them."""
        self._keeps_whole = False
        self._all: dict[object, Informer] = {}
        self._staged: dict[object, Informer] = {}
        """They watch, but nothing reads or hears them yet."""
        self._started = False
        self._tasks: asyncio.TaskGroup | None = None
        self._on_handled: list[Callable[[Informer], None]] = []
        self._cached: dict[Resource, Stores] = {}
        self._on_delta: list[Callable[[Delta], None]] = []
        self.handled = {
            each: self.of(each, scope.selectors(each), scope.implied.get(each, ""), Split.BY_NAME)
            for each in scope.resources
        }
        """Those of the kinds that have handlers."""
        self.synced = asyncio.Event()
        """The first list of every kind is in its store."""
        self.first_list = FirstList(self.synced)
        self.each_handled(lambda informer: informer.on_delta(self.first_list.note))

    def of(
        self, resource: Resource, query: Mapping[str, str], implied: str = "", split: Split = Split.WHOLE
    ) -> Informer:
        """`query` holds the selectors by which the API server is to filter."""
        watch, *copy = self._needed_for(Watch(resource, query, implied, split))
        if watch.key not in self._all:
            informer = self._staged.pop(watch.key, None) or self._new(watch)
            cached = self._cached.get(resource) or Stores([], resource in self.scope.resources)
            self._all = self._all | {watch.key: informer}
            self._cached = self._cached | {resource: cached._replace(stores=[*cached.stores, informer.store])}
            for listener in self._on_delta:
                informer.on_delta(listener)
        for each in copy:
            self.of(*each)
        return self._all[watch.key]

    def keep_whole(self) -> None:
        """Have `cached` hold every shard's objects."""
        self._keeps_whole = True
        for informer in self._all.values():
            self.of(*informer.watch)

    async def gain(self, shards: frozenset[int]) -> None:
        """Return when their objects are in the stores, and no store is behind what their last holder has seen."""
        whole = [each for each in self._all.values() if each.watch.split is Split.WHOLE]
        await asyncio.gather(*(reflector.catch_up() for each in whole for reflector in each.reflectors.values()))
        for split in self._shards:
            self._shards[split] |= shards
            for informer in self._sharded(split):
                await informer.gain(shards)

    def drop(self, shards: frozenset[int]) -> None:
        for split in reversed(self._shards):
            self._shards[split] -= shards
            for informer in self._sharded(split):
                informer.drop(shards)

    def _needed_for(self, watch: Watch) -> list[Watch]:
        if watch.split is Split.WHOLE or not self.share.is_sharded:
            return [watch.whole]
        return [watch, Watch(watch.resource, watch.query)] if self._keeps_whole else [watch]

    def _sharded(self, split: Split) -> list[ShardedInformer]:
        every = (self._all | self._staged).values()
        return [each for each in every if isinstance(each, ShardedInformer) and each.watch.split is split]

    def each_handled(self, connect: Callable[[Informer], None]) -> None:
        """Call it for the informer of each kind that has handlers, also of those that come later."""
        self._on_handled.append(connect)
        for informer in self.handled.values():
            connect(informer)

    async def stage(self, watches: Sequence[Watch]) -> None:
        """Return when these have listed, or at once on a standby. `gaining` makes them known."""
        known, watches = self._all | self._staged, [each for watch in watches for each in self._needed_for(watch)]
        new = {each.key: each for each in watches if each.key not in known}
        for key, watch in new.items():
            self._staged = self._staged | {key: self._new(watch)}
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
        def shard_of(body: Object) -> int | None:
            is_child = watch.split is Split.BY_PARENT
            key = self._parent_of(body, self.handled) if is_child else Key.of(watch.resource, body)
            return self.share.shard_of(*key) if key else None

        if watch.split is Split.WHOLE:
            informer = Informer(self.client, self.scope, watch)
            parts = (each for split in self._shards for each in self._sharded(split) if each.watch.whole == watch)
            if any(each.feed(informer) for each in parts):
                return informer
        else:
            informer = ShardedInformer(self.client, self.scope, watch, shard_of, self._shards[watch.split])
        self._start(informer)
        return informer

    def _start(self, informer: Informer) -> None:
        if self._tasks:
            for reflector in _own_reflectors(informer):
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
        return [reflector for informer in self._all.values() for reflector in _own_reflectors(informer)]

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
        """Return when `cached` lacks no object."""
        if self.share.is_sharded:
            self.keep_whole()
            return await self.have_listed()
        for informer in self.handled.values():
            await informer.widen()
        return None

    async def run(self) -> None:
        self._started, self.share.working = True, self.share.held
        for split in self._shards:
            self._shards[split] = self.share.working
            for sharded in self._sharded(split):
                sharded.begin_with(self.share.working)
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


def _own_reflectors(informer: Informer) -> list[Reflector]:
    return [each for each in informer.reflectors.values() if each.handler is informer]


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
            self._waiting.clear()  # only this frees its table
            self.done.set()
