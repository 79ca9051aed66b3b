"""Following one kind: list, watch from there, and list again when the server has forgotten the way."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from hookop.controller.store import Entry, Key
from hookop.core.documents import Object
from hookop.core.resources import Resource
from hookop.kube.client import Client
from hookop.kube.discovery import discover
from hookop.kube.errors import ApiError, KubeError, SilenceError
from hookop.kube.pages import pages
from hookop.kube.retry import backoff
from hookop.logs import log

# client-go waits up to 30 s; less here, since one retry costs little and an outage's end should show soon.
_FIRST_BACKOFF, _MAX_BACKOFF = 0.5, 10.0


class EventHandler(Protocol):
    def listed(self, reflector: "Reflector", entries: Mapping[Key, Entry]) -> None:
        """All that exists now; whatever else the store has from this reflector is gone."""

    def changed(self, event_type: str, body: Object) -> None: ...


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
    synced: asyncio.Event = field(default_factory=asyncio.Event)
    restarts: Counter[str] = field(default_factory=Counter)
    """By cause: silence, expired, missing, error."""
    failing_since: float | None = None
    active_at: float = 0
    """When it last heard from the server or tried to; 0 until it runs."""
    reached: int = 0
    """The resourceVersion up to which it has told of everything."""
    _version: str | None = None
    _failures: int = 0

    def __str__(self) -> str:
        return f"{self.resource} in {self.namespace}" if self.namespace else str(self.resource)

    async def run(self) -> None:
        while True:
            began = self.active_at = time.monotonic()
            try:
                if self._version is None:
                    await self._list()
                await self._follow()
            except KubeError as error:
                await asyncio.sleep(self._after(error))
            else:
                # A server that ends every watch at once must not be asked in a tight loop.
                await asyncio.sleep(max(0.0, began + _FIRST_BACKOFF - time.monotonic()))

    async def _list(self) -> None:
        if self.synced.is_set():  # a CRD that was changed or reinstalled may have other subresources now
            self.resource = next((r for r in await discover(self.client) if r == self.resource), self.resource)
        entries: dict[Key, Entry] = {}
        version = ""
        async for page in pages(self.client, self.resource, self.namespace, self.timing.page_size, self.query):
            entries |= {Key.of(self.resource, body): Entry.of(body) for body in page.items if self.wanted(body)}
            version, self.active_at = page.version, time.monotonic()
        self.handler.listed(self, entries)
        self._reach(version)
        self.synced.set()

    async def _follow(self) -> None:
        query: dict[str, str | int] = {
            **self.query,
            "resourceVersion": self._version or "",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": max(1, int(self.timing.server_timeout)),
        }
        async with self.client.watch(self.resource.url(self.namespace), query, self.timing.silence) as events:
            if self.failing_since is not None:
                log.info("Watching %s again", self)
            self.failing_since = None
            async for event in events:
                body = event["object"]
                if event["type"] == "ERROR":  # errors arrive inside a 200
                    raise ApiError(body.get("code", 500), body)
                if event["type"] != "BOOKMARK" and self.wanted(body):
                    self.handler.changed(event["type"], body)
                self._reach(body["metadata"]["resourceVersion"])
                self._failures, self.active_at = 0, time.monotonic()
        self._failures = 0

    def _reach(self, version: str) -> None:
        self._version, self.reached = version, int(version) if version.isdecimal() else 0

    def _after(self, error: KubeError) -> float:
        """Note what went wrong, and return how long to wait."""
        self._failures += 1
        delay = backoff(self._failures, _FIRST_BACKOFF, _MAX_BACKOFF, error)
        code = error.code if isinstance(error, ApiError) else None
        if code == 410 or (code == 504 and "Too large resource version" in str(error)):
            self.restarts["expired"] += 1
            self._version = None
            log.info("Listing %s again: the API server no longer has the changes since the last seen", self)
            return delay if self._failures > 1 else 0
        if code == 404:
            if self._version is not None:
                self.restarts["missing"] += 1
                log.warning("The cluster no longer serves %s; waiting for its CRD to be installed again", self)
            self._version, self.failing_since = None, None
            return delay
        self.restarts["silence" if isinstance(error, SilenceError) else "error"] += 1
        if code == 429:  # usual on a new CRD and after a restart
            log.debug("The API server is not ready to watch %s; asking again in %.1fs", self, delay)
        else:
            self.failing_since = self.failing_since or time.monotonic()
            log.warning("The watch of %s broke; reconnecting in %.1fs: %s", self, delay, error)
        return delay
