"""Following one kind: list, watch from there, and list again when the server has forgotten the way."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from hookop.controller.store import UNPACKED, Entry, Key
from hookop.core.documents import Object, decode, version_of
from hookop.core.resources import Resource
from hookop.kube.client import Client
from hookop.kube.discovery import discover, schema_edition
from hookop.kube.errors import ApiError, KubeError, SilenceError
from hookop.kube.pages import METADATA_ONLY, as_of, page, pages
from hookop.kube.retry import backoff
from hookop.logs import log
from hookop.tasks import until

# client-go waits up to 30 s; less here, since one retry costs little and an outage's end should show soon.
_FIRST_BACKOFF, _MAX_BACKOFF = 0.5, 10.0
# Of a watch's timeout. The rest allows for clocks that run at different rates.
_EARLY = 0.95
_USUAL_429S = 2


class EventHandler(Protocol):
    def listed(self, reflector: "Reflector", entries: Mapping[Key, Entry], *, rewound: bool) -> None:
        """All that exists now; whatever else the store has from it is gone. `rewound`: etcd has been restored."""

    def changed(self, event_type: str, body: Object) -> None: ...

    def agrees(self, reflector: "Reflector", versions: Mapping[Key, int]) -> bool:
        """Whether these are just the objects that it was told of, up to where the reflector has reached."""

    def skip(self, reflector: "Reflector") -> bool:
        """Go on without it until its next list, if its namespace may simply be gone with the Role that was in it."""


@dataclass(frozen=True, slots=True)
class Timing:
    server_timeout: float = 60
    silence: float = 65
    """An idle kind gets no bookmarks, so only silence beyond the server's own timeout means death."""
    page_size: int = 500


@dataclass(eq=False)
class Reflector:
    client: Client
    resource: Resource
    namespace: str | None
    handler: EventHandler
    timing: Timing = field(default_factory=Timing)
    wanted: Callable[[Object], bool] = lambda body: True
    query: Mapping[str, str] = field(default_factory=dict)
    log: logging.Logger = log
    decode: Callable[[bytes], Object] = decode
    """For an event. It may give a bookmark in place of one whose object is not wanted."""
    known: Callable[[Key], Entry | None] = lambda key: None
    """What the handler has already, so that a list holds no second copy of it."""
    listing: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held during a list, for which `wanted` must take in no more at the end than at the start."""
    synced: asyncio.Event = field(default_factory=asyncio.Event)
    restarts: Counter[str] = field(default_factory=Counter)
    """By cause: silence, expired, missing, error."""
    failing_since: float | None = None
    active_at: float = 0
    """When it last heard from the server or tried to; 0 until it runs."""
    reached: int = 0
    """The resourceVersion up to which it has told of everything."""
    has_listed: bool = False
    last_error: KubeError | None = None
    forbidden: bool = False
    is_absent: bool = False
    """Its kind is not served, or its namespace is skipped. It lists again once that has changed."""
    _lists_asked: int = 0
    _lists_answered: int = 0
    _interrupted: asyncio.Event = field(default_factory=asyncio.Event)
    _in_doubt: bool = False
    """The last watch broke or brought nothing, so the server may be at an earlier version than `reached`."""
    _broke: bool = False
    """The server was out of reach, so it may even have gone back and passed `reached` again."""
    _schema: str | None = None
    """The edition of a custom kind's schema at the last list."""
    _cut_short: bool = False
    """The server ended the last watch before its time, as it does when a CRD is changed."""
    _ends_early: bool = False
    """It has just done so. A proxy that does so every time must not cost a list every time."""
    _version: str | None = None
    _failures: int = 0

    def __str__(self) -> str:
        return f"{self.resource} ({self.resource.version})" + (f" in {self.namespace}" if self.namespace else "")

    @property
    def is_turned_away(self) -> bool:
        """By 429s, and more often than is usual on a new CRD or after a restart."""
        return self._failures > _USUAL_429S and isinstance(self.last_error, ApiError) and self.last_error.code == 429

    async def listed_with(self, query: Mapping[str, str]) -> None:
        """Go on with another query, and return when its list is in."""
        if self.query != query:
            self.query = query
            self.list_again()
        while self._lists_answered != self._lists_asked and not self.forbidden:  # noqa: ASYNC110 - rare
            await asyncio.sleep(0.02)

    def list_again(self) -> None:
        """A list that is under way begins anew."""
        self._lists_asked += 1
        self._interrupted.set()

    async def catch_up(self) -> None:
        """Return when it has told of all that happened before this call. An idle watch cannot show that."""
        self.list_again()
        while self._lists_answered != self._lists_asked and not self.is_absent:  # noqa: ASYNC110 - rare
            await asyncio.sleep(0.02)

    async def run(self) -> None:
        while True:
            began = self.active_at = time.monotonic()
            try:
                if self._version is None or self._lists_answered != self._lists_asked:
                    await self._list(rewound=False)
                elif self._in_doubt and await self._server_went_back():
                    await self._list(rewound=True)
                elif await self._crd_may_have_changed():
                    await self._list(rewound=False)
                self._broke = False
                await until(self._interrupted, self._follow())
            except KubeError as error:
                await asyncio.sleep(self._after(error))
            else:
                # A server that ends every watch at once must not be asked in a tight loop.
                await asyncio.sleep(max(0.0, began + _FIRST_BACKOFF - time.monotonic()))

    async def _server_went_back(self) -> bool:
        """After a restore of etcd, versions are given out a second time, and a watch from any gets a silent 200."""
        now = await page(self.client, self.resource, self.namespace, 1, {})
        if (behind := 0 < number(now.version) < self.reached) or not (self._broke and self.reached):
            return behind
        versions: dict[Key, int] = {}
        query, size = {**self.query, **as_of(self.reached)}, self.timing.page_size
        async for each in pages(self.client, self.resource, self.namespace, size, query, METADATA_ONLY):
            versions |= {Key.of(self.resource, body): version_of(body) for body in each.items if self.wanted(body)}
            self.active_at = time.monotonic()
        return not self.handler.agrees(self, versions)

    async def _crd_may_have_changed(self) -> bool:
        """Then objects can read differently with no event to say so. Only an idle kind's watch gets a 410 for it."""
        if self.resource.built_in:
            return False
        # The old watch lasts some seconds longer, in which it may reach its timeout or break.
        schema = await schema_edition(self.client, self.resource)
        self._schema = self._schema or schema
        return self._cut_short or schema not in (None, self._schema)

    async def fetch(self, wanted: Callable[[Object], bool]) -> tuple[dict[Key, Entry], str]:
        """A fresh list, and its version."""
        entries: dict[Key, Entry] = {}
        version = ""
        async for each in pages(self.client, self.resource, self.namespace, self.timing.page_size, self.query):
            for body in filter(wanted, each.items):
                key, entry = Key.of(self.resource, body), Entry.of(body)
                known = self.known(key)
                if known and not known.ahead and known.reads_as(entry):
                    entry = known
                elif len(entries) >= UNPACKED:
                    entry.pack()
                entries[key] = entry
            version, self.active_at = each.version, time.monotonic()
        return entries, version

    async def _list(self, *, rewound: bool) -> None:
        if self.synced.is_set():
            await self._rediscover()
        schema = None if self.resource.built_in else await schema_edition(self.client, self.resource)
        async with self.listing:
            asked = None
            while asked != self._lists_asked:
                asked = self._lists_asked
                self._interrupted.clear()
                entries, version = await self.fetch(self.wanted)
            if rewound := rewound or 0 < number(version) < self.reached:
                self.restarts["expired"] += 1
                self.log.warning("The API server is back at an earlier state of %s, as after a restore of etcd", self)
            await self._tell_of_list(entries, rewound=rewound)
        self._reach(version)
        self.has_listed, self._lists_answered, self._schema = True, asked or 0, schema
        self.is_absent = self._cut_short = False
        self.synced.set()

    async def _rediscover(self) -> None:
        """A CRD that was changed or reinstalled may have other subresources now, or other versions."""
        versions = [each for each in await discover(self.client) if each.name == self.resource.name]
        if versions and self.resource not in versions:
            served = ", ".join(each.version for each in versions)
            raise KubeError(
                f"the cluster now serves only {served}. A restart takes that up, unless handlers name a version"
            )
        self.resource = next((each for each in versions if each == self.resource), self.resource)

    async def _tell_of_list(self, entries: Mapping[Key, Entry], *, rewound: bool) -> None:
        self.handler.listed(self, entries, rewound=rewound)

    async def _tell_of_event(self, event_type: str, body: Object) -> None:
        self.handler.changed(event_type, body)

    async def _follow(self) -> None:
        began, timeout = time.monotonic(), max(1, int(self.timing.server_timeout))
        query: dict[str, str | int] = {
            **self.query,
            "resourceVersion": self._version or "",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": timeout,
        }
        url = self.resource.url(self.namespace)
        async with self.client.watch(url, query, self.timing.silence, self.decode) as events:
            if self.failing_since is not None or self.forbidden:
                self.log.info("Watching %s again", self)
            self.failing_since, self.forbidden, self._in_doubt = None, False, True
            async for event in events:
                body = event["object"]
                if event["type"] == "ERROR":  # errors arrive inside a 200
                    raise ApiError(body.get("code", 500), body)
                if event["type"] != "BOOKMARK" and self.wanted(body):
                    await self._tell_of_event(event["type"], body)
                    self._in_doubt = False
                self._reach(body["metadata"]["resourceVersion"])
                self._failures, self.active_at = 0, time.monotonic()
        early = time.monotonic() - began < timeout * _EARLY
        self._failures, self._cut_short, self._ends_early = 0, early and not self._ends_early, early

    def _reach(self, version: str) -> None:
        self._version, self.reached = version, number(version)

    def _after(self, error: KubeError) -> float:
        """Note what went wrong, and return how long to wait."""
        self._failures, self._in_doubt, self.last_error = self._failures + 1, True, error
        delay = backoff(self._failures, _FIRST_BACKOFF, _MAX_BACKOFF, error)
        code = error.code if isinstance(error, ApiError) else None
        if code == 410 or (code == 504 and "Too large resource version" in str(error)):
            self.restarts["expired"] += 1
            self._version = None
            self.log.info("Listing %s again: the API server no longer has the changes since the last seen", self)
            return delay if self._failures > 1 else 0
        if code == 404:
            if self._version is not None:
                self.restarts["missing"] += 1
                self.log.warning("The cluster no longer serves %s; waiting for its CRD to be installed again", self)
            self._version, self.failing_since, self.is_absent = None, None, True
            return delay
        was_forbidden, self.forbidden = self.forbidden, code == 403
        if self.forbidden and self.handler.skip(self):
            if not was_forbidden:
                self.log.warning(
                    "Going on without %s, until the namespace and the permission are back: %s", self, error
                )
            self._version, self.failing_since, self.is_absent = None, None, True
            self.synced.set()
            return delay
        self.restarts["silence" if isinstance(error, SilenceError) else "error"] += 1
        if code == 429:  # usual on a new CRD and after a restart
            self.log.debug("The API server is not ready to watch %s; asking again in %.1fs", self, delay)
        else:
            self.failing_since, self._broke = self.failing_since or time.monotonic(), True
            self.log.warning("The watch of %s broke; reconnecting in %.1fs: %s", self, delay, error)
        return delay


def number(version: str) -> int:
    """0 for a resourceVersion that is none."""
    return int(version) if version.isdecimal() else 0
