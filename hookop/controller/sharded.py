"""An informer that keeps only the objects of some shards, and gains and drops shards while its watch goes on."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NotRequired, TypedDict

import msgspec

from hookop.controller.informer import Informer, Origin, Split, Watch
from hookop.controller.narrowed import NarrowedReflector
from hookop.controller.reflector import Reflector, number
from hookop.controller.scope import WatchScope
from hookop.controller.store import Entry, Key
from hookop.core.documents import Object, decode, version_of
from hookop.kube.client import Client
from hookop.kube.errors import ApiError, KubeError
from hookop.kube.retry import backoff
from hookop.logs import log

_FIRST_BACKOFF, _MAX_BACKOFF = 0.25, 10.0


class _Metadata(TypedDict):
    name: str
    namespace: NotRequired[str]
    resourceVersion: str
    ownerReferences: NotRequired[list[Any]]


class _Head(TypedDict):
    metadata: _Metadata


class _Event(TypedDict):
    type: str
    object: _Head


# It skips the rest of an object, which takes a fraction of the time of decoding it.
_HEAD_OF: Callable[[bytes], Any] = msgspec.json.Decoder(_Event).decode


@dataclass(slots=True)
class _Feed:
    """How far one reflector has come with the shards."""

    shards: frozenset[int]
    arriving: frozenset[int] = frozenset()
    """Those that are being listed."""
    heard: dict[Key, tuple[int, Entry | None]] = field(default_factory=dict)
    """The last that the watch has said of each object meanwhile. None: it is not in those shards, or is gone."""
    floors: dict[int, int] = field(default_factory=dict)
    """The version of each gained shard's list. The watch may be behind it."""


class ShardedInformer(Informer):
    """`shard_of` is None for a child that names no parent of a known kind. Every replica keeps those."""

    def __init__(
        self,
        client: Client,
        scope: WatchScope,
        watch: Watch,
        shard_of: Callable[[Object], int | None],
        shards: frozenset[int],
    ) -> None:
        super().__init__(client, scope, watch)
        self._covers, self._shard_of, self._may_move = scope.covers, shard_of, watch.split is Split.BY_PARENT
        self._whole: Informer | None = None
        self._feeds = {reflector: _Feed(shards) for reflector in self.reflectors.values()}
        for reflector, feed in self._feeds.items():
            reflector.wanted, reflector.decode = partial(self._wanted, feed), partial(self._decode, feed)

    def feed(self, whole: Informer) -> bool:
        """Have an informer of all shards live off this one's watch, if that has not begun.

        So an index holds a change by the time that a handler runs for it, as without shards.
        """
        if any(reflector.active_at for reflector in self._feeds):
            return False
        self._whole, whole.reflectors, whole.skipped = whole, self.reflectors, self.skipped
        for reflector in self._feeds:
            reflector.wanted, reflector.decode, reflector.known = self._covers, decode, whole.store.get
            if isinstance(reflector, NarrowedReflector):
                reflector.store = whole.store
        return True

    def agrees(self, reflector: Reflector, versions: Mapping[Key, int]) -> bool:
        return self._whole.agrees(reflector, versions) if self._whole else super().agrees(reflector, versions)

    def skip(self, reflector: Reflector) -> bool:
        return self._whole.skip(reflector) if self._whole else super().skip(reflector)

    def written(self, body: Object, based_on: Entry | None = None) -> None:
        if self._whole:
            self._whole.written(body, based_on)
        super().written(body, based_on)

    def deleted(self, body: Object) -> None:
        if self._whole:
            self._whole.deleted(body)
        super().deleted(body)

    def begin_with(self, shards: frozenset[int]) -> None:
        """Before the first list."""
        for feed in self._feeds.values():
            feed.shards = shards

    async def gain(self, shards: frozenset[int]) -> None:
        """List their objects, which listeners hear of as of a first list. It tries until it succeeds."""
        for reflector, feed in self._feeds.items():
            failures = 0
            while new := shards - feed.shards:
                if reflector.is_absent or not reflector.has_listed:  # its own list will bring them
                    feed.shards |= new
                    reflector.list_again()
                    continue
                try:
                    async with reflector.listing:
                        await self._list(reflector, feed, new)
                except KubeError as error:
                    if isinstance(error, ApiError) and error.code in (403, 404):
                        reflector.list_again()  # so that it finds out whether the kind or the namespace has gone
                    delay = backoff(failures := failures + 1, _FIRST_BACKOFF, _MAX_BACKOFF, error)
                    log.warning("Cannot list %s for a shard; next try in %.1fs: %s", reflector, delay, error)
                    await asyncio.sleep(delay)

    def drop(self, shards: frozenset[int]) -> None:
        """Listeners get the event type LEFT for their objects."""
        for feed in self._feeds.values():
            feed.shards -= shards
        for key, entry in self.store.entries():
            if self._shard_at(key, entry) in shards:
                self._put(key, entry, None, Origin.WATCH)
                self._announce(key, "LEFT", entry)

    def listed(self, reflector: Reflector, entries: Mapping[Key, Entry], *, rewound: bool = False) -> None:
        if self._whole:
            self._whole.listed(reflector, entries, rewound=rewound)
        feed = self._feeds[reflector]
        feed.floors, kept = {}, feed.shards | {None}  # some may have been dropped during the list
        own = {key: entry for key, entry in entries.items() if self._shard_at(key, entry) in kept}
        super().listed(reflector, own, rewound=rewound)

    def changed(self, event_type: str, body: Object) -> None:
        if self._whole:
            self._whole.changed(event_type, body)
        self._sift(event_type, body)

    def _sift(self, event_type: str, body: Object) -> None:
        key, shard, version = Key.of(self.resource, body), self._shard_of(body), version_of(body)
        feed, known = self._feeds[self._reflector_of(key)], self.store.get(key)
        is_own = shard is None or shard in feed.shards
        if shard in feed.arriving or (feed.arriving and self._may_move):
            arrives = shard in feed.arriving and event_type not in ("DELETED", "LEFT")
            feed.heard[key] = version, Entry.of(body) if arrives else None
        if feed.floors and 0 < version <= _heard_up_to(feed, shard, known):
            return
        if is_own:
            super().changed(event_type, body)
        elif known:  # a child that now has another shard's parent
            super().changed("LEFT", body)

    async def _list(self, reflector: Reflector, feed: _Feed, new: frozenset[int]) -> None:
        feed.arriving = new
        try:
            entries, version = await reflector.fetch(lambda body: self._covers(body) and self._shard_of(body) in new)
        finally:
            heard, feed.arriving, feed.heard = feed.heard, frozenset(), {}
        feed.shards |= new
        feed.floors |= dict.fromkeys(new, number(version))
        later = {key: entry for key, (at, entry) in heard.items() if not 0 < at <= number(version)}
        for key, entry in (entries | later).items():
            if entry and self._take(key, entry, Origin.FIRST_LIST):
                self._announce(key, None, entry)

    def _wanted(self, feed: _Feed, body: Object) -> bool:
        shard = self._shard_of(body)
        is_own = shard is None or shard in feed.shards or shard in feed.arriving
        may_leave = self._may_move and bool(feed.arriving or self.store.get(Key.of(self.resource, body)))
        return (is_own or may_leave) and self._covers(body)

    def _decode(self, feed: _Feed, line: bytes) -> Object:
        try:
            head = _HEAD_OF(line)
        except (msgspec.DecodeError, RecursionError):  # a bookmark, an error, or an object that is too deep
            head = None
        if head and not self._wanted(feed, head["object"]):
            return {"type": "BOOKMARK", "object": head["object"]}  # its version is all that counts
        event: Object = decode(line)
        return event

    def _shard_at(self, key: Key, entry: Entry) -> int | None:
        return self._shard_of(
            entry.body if self._may_move else {"metadata": {"namespace": key.namespace, "name": key.name}}
        )


def _heard_up_to(feed: _Feed, shard: int | None, known: Entry | None) -> int:
    """The version up to which an object's events are older than what a gained shard's list has brought."""
    if known:
        return 0 if known.ahead else known.version
    return 0 if shard is None else feed.floors.get(shard, 0)
