"""Following objects' states by a watch on the API server, for `/v1/watch` and `hookop status --watch`."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from hookop.controller.reflector import Reflector, Timing
from hookop.controller.store import Entry, Key
from hookop.core.documents import Object
from hookop.core.knowledge import picks_to_check
from hookop.core.snapshot import Snapshot
from hookop.errors import RequestError
from hookop.kube import pages
from hookop.kube.errors import ApiError, KubeError
from hookop.status.activity import Activity
from hookop.status.fetcher import Fetcher
from hookop.status.inspector import Inspector
from hookop.status.reports import ObjectReport, WatchEvent, moment
from hookop.tasks import TaskSet

HEARTBEAT_SECONDS = 2.0
# Short, as only the end of a watch shows that a quiet API server is still there.
_TIMING = Timing(server_timeout=8, silence=12, page_size=100)
_TICK_SECONDS = 0.2
_ACTIVITY_SECONDS = 1.0
# Their own watch says nothing of their children and related objects.
_RECHECK_UNSETTLED, _RECHECK_SETTLED = 2.0, 30.0
# About a millisecond's work, after which an admission request may have its turn.
_BETWEEN_PAUSES = 10
_QUIET = logging.Logger("hookop.follower", logging.CRITICAL)  # its troubles go to its reader


@dataclass(eq=False)
class Feed:
    """The objects of one kind in one namespace, or the one of that `name`."""

    inspector: Inspector
    namespace: str | None
    name: str | None = None
    optional: bool = False
    """It is no error if they may not be listed."""
    changes: dict[Key, Entry | None] = field(default_factory=dict)
    """Only each object's latest, so a slow reader costs no more than a list."""
    versions: dict[Key, tuple[str, int]] = field(default_factory=dict)
    _is_fresh: bool = False
    """It has been listed since the last refusal."""

    def __post_init__(self) -> None:
        client, resource, query = (
            self.inspector.client,
            self.inspector.resource,
            pages.named(self.name) if self.name else {},
        )
        self.reflector = Reflector(client, resource, self.namespace, self, _TIMING, query=query, log=_QUIET)

    def listed(self, reflector: Reflector, entries: Mapping[Key, Entry], *, rewound: bool) -> None:
        self.changes |= {**dict.fromkeys(self.versions), **entries}
        self.versions = {key: (entry.uid, entry.version) for key, entry in entries.items()}
        self._is_fresh = True

    def changed(self, event_type: str, body: Object) -> None:
        key = Key.of(self.inspector.resource, body)
        if event_type == "DELETED":
            self.changes[key] = None
            self.versions.pop(key, None)
        else:
            entry = self.changes[key] = Entry.of(body)
            self.versions[key] = entry.uid, entry.version

    def agrees(self, reflector: Reflector, versions: Mapping[Key, int]) -> bool:
        return versions == {key: version for key, (_, version) in self.versions.items()}

    def skip(self, reflector: Reflector) -> bool:
        """Whoever may list and not watch gets a new list every few seconds. Without even that, its objects are old."""
        was_fresh, self._is_fresh = self._is_fresh, False
        return was_fresh or (self.optional and not self.versions)


@dataclass(slots=True)
class _Shown:
    feed: Feed
    uid: str
    report: bytes
    """As JSON, which takes a fraction of the memory."""
    activity: Activity | None
    entry: Entry | None
    """Kept for one that has to be looked at again though it has not changed."""
    recheck_at: float


class Follower:
    """`visible` says which objects the reader may see. `describe` adds to the report of one followed by name."""

    def __init__(
        self,
        feeds: Sequence[Feed],
        *,
        visible: Callable[[Key], Awaitable[bool]] | None = None,
        describe: Callable[[Inspector, Object, ObjectReport], Awaitable[ObjectReport]] | None = None,
        leading: bool = False,
    ) -> None:
        self._feeds, self._visible, self._describe, self._leading = feeds, visible, describe, leading
        self._shown: dict[Key, _Shown] = {}
        self._heard, self._trouble = time.time(), ""

    async def events(self) -> AsyncGenerator[WatchEvent]:
        """Raises KubeError where the objects cannot be listed to begin with."""
        tasks, is_synced = TaskSet(), False
        watches = [tasks.spawn(feed.reflector.run()) for feed in self._feeds]
        beat_at, look_at = time.monotonic() + HEARTBEAT_SECONDS, 0.0
        try:
            while True:
                for task in filter(asyncio.Task.done, watches):
                    task.result()
                has_listed = is_synced or self._has_listed()
                for feed in self._feeds:
                    async for change in self._changes(feed):
                        if change:
                            yield change
                        elif time.monotonic() >= beat_at:
                            beat_at = time.monotonic() + HEARTBEAT_SECONDS
                            yield self.sign("heartbeat")
                if is_idle := not any(feed.changes for feed in self._feeds):
                    self._trouble = ""
                if has_listed and not is_synced and self._has_shown_all():
                    is_synced = True
                    yield self.sign("synced")
                if is_synced and time.monotonic() >= look_at:
                    began = time.monotonic()
                    async for event in self._look_again():
                        yield event
                    look_at = time.monotonic() + max(_ACTIVITY_SECONDS, 9 * (time.monotonic() - began))
                if time.monotonic() >= beat_at:
                    beat_at = time.monotonic() + HEARTBEAT_SECONDS
                    yield self.sign("heartbeat")
                await asyncio.sleep(_TICK_SECONDS if is_idle or self._trouble else 0)
        finally:
            tasks.cancel()

    def sign(self, kind: str, problem: str | None = None) -> WatchEvent:
        """An event about the stream itself."""
        reflectors, now = [feed.reflector for feed in self._feeds], time.time()
        failing = ", ".join(
            dict.fromkeys(str(each.resource) for each in reflectors if each.failing_since or each.is_turned_away)
        )
        if not failing:
            self._heard = (
                now
                - time.monotonic()
                + min((r.active_at or time.monotonic() for r in reflectors), default=time.monotonic())
            )
        does = "refuses to list" if any(r.failing_since and r.forbidden for r in reflectors) else "does not answer for"
        problem = problem or (f"The API server {does} {failing}." if failing else self._trouble or None)
        live = any(feed.inspector.live for feed in self._feeds) if self._feeds else self._leading
        return WatchEvent.model_validate(
            {"type": kind, "time": moment(now), "heard": moment(self._heard), "problem": problem, "live": live}
        )

    def _has_listed(self) -> bool:
        waiting = [feed.reflector for feed in self._feeds if not feed.reflector.synced.is_set()]
        for error in filter(None, (each.last_error for each in waiting)):
            if not (isinstance(error, ApiError) and error.code in (404, 410, 429)):
                raise error
        # A kind whose CRD has gone has no objects.
        return all(isinstance(each.last_error, ApiError) and each.last_error.code == 404 for each in waiting)

    def _has_shown_all(self) -> bool:
        return all(key in self._shown or entry is None for feed in self._feeds for key, entry in feed.changes.items())

    async def _changes(self, feed: Feed) -> AsyncIterator[WatchEvent | None]:
        """With a None at each pause. All that are waiting share one fetcher, so children are listed once."""
        fetcher = None if feed.name else feed.inspector.fetcher()
        for place, key in enumerate(list(feed.changes)):
            if place % _BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
                yield None
            entry, last = feed.changes.pop(key), self._shown.get(key)
            if last and (entry is None or entry.uid != last.uid):
                del self._shown[key]
                yield WatchEvent(type="deleted", object=ObjectReport.model_validate_json(last.report))
            if entry is None or (self._visible and not await self._visible(key)):
                continue
            try:
                event, self._trouble = await self._judge(feed, key, entry, fetcher), ""
            except KubeError:
                feed.changes.setdefault(key, entry)
                self._trouble = "The API server does not answer for children or related objects."
                return
            if event:
                yield event

    async def _judge(self, feed: Feed, key: Key, entry: Entry, fetcher: Fetcher | None) -> WatchEvent | None:
        inspector = feed.inspector
        try:
            body = await inspector.as_handled(entry.body)
        except RequestError:  # it has gone, which the watch is about to say
            return None
        report = await inspector.report(body, fetcher)
        if activity := inspector.activity(report, 0 if feed.name else _ACTIVITY_SECONDS):
            report = activity.shown_in(report)
        if feed.name and self._describe:
            report = await self._describe(inspector, body, report)
        may_change = feed.name or picks_to_check(Snapshot(body, inspector.identity))
        wait = _ACTIVITY_SECONDS if feed.name else _RECHECK_SETTLED if report.settled else _RECHECK_UNSETTLED
        last = self._shown.get(key)
        self._shown[key] = shown = _Shown(
            feed,
            entry.uid,
            report.model_dump_json().encode(),
            activity,
            entry if may_change else None,
            time.monotonic() + wait,
        )
        return None if last and last.report == shown.report else WatchEvent(type="object", object=report)

    async def _look_again(self) -> AsyncIterator[WatchEvent]:
        """At what no event tells of: other objects, and the calls that are under way."""
        now = time.monotonic()
        for place, (key, shown) in enumerate(list(self._shown.items())):
            if place % (10 * _BETWEEN_PAUSES) == 0:
                await asyncio.sleep(0)
            if shown.entry and now >= shown.recheck_at:
                shown.feed.changes.setdefault(key, shown.entry)
            elif (live := shown.feed.inspector.live) and not shown.feed.name:
                if (
                    not (activity := live.of(key, shown.uid, older_than=_ACTIVITY_SECONDS))
                    or activity == shown.activity
                ):
                    continue
                report = activity.shown_in(ObjectReport.model_validate_json(shown.report))
                before, shown.report, shown.activity = shown.report, report.model_dump_json().encode(), activity
                if shown.report != before:
                    yield WatchEvent(type="object", object=report)
