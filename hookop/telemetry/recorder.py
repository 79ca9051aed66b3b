"""Kubernetes Events. They are a courtesy: posting never blocks, and what cannot be sent is dropped."""

import asyncio
import contextlib
import re
import secrets
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hookop.core.documents import Object
from hookop.core.lru import LRU
from hookop.handlers.settings import OperatorSettings
from hookop.kube.client import MERGE_PATCH, Client, timestamp
from hookop.kube.errors import ApiError, KubeError
from hookop.logs import log

# As in client-go: 25 at once for one object, then one every five minutes; 1,000 waiting; 4,096 remembered.
_BURST, _REFILL_SECONDS = 25, 300
_MAX_WAITING, _REMEMBERED = 1000, 4096
# Over all objects, so that an outage of what handlers call does not become one of the API server.
_PAUSE_SECONDS = 0.02
# The API server's limits.
_MAX_MESSAGE_BYTES, _MAX_REASON_BYTES = 1024, 128
_FLUSH_SECONDS = 2
_WARNING_SECONDS = 300


class _Saying(NamedTuple):
    about: tuple[tuple[str, str], ...]
    type: str
    reason: str
    message: str


@dataclass(slots=True)
class _Series:
    """One Event, which counts its repeats."""

    first: float
    last: float
    count: int = 0
    name: str | None = None


class EventRecorder:
    def __init__(self, settings: OperatorSettings, clock: Callable[[], float] = time.time) -> None:
        self._settings, self._clock = settings, clock
        self._lock = threading.Lock()
        self._series: LRU[_Saying, _Series] = LRU(_REMEMBERED)
        self._full_at: LRU[object, float] = LRU(_REMEMBERED)
        self._waiting: dict[_Saying, _Series] = {}
        self._wake: Callable[[], object] = lambda: None
        self._warn_at = 0.0
        self.outcomes = Counter({"posted": 0, "dropped": 0, "failed": 0})

    def post(self, body: Mapping[str, Any], event_type: str, reason: str, message: str) -> None:
        """Any thread may call this."""
        if not self._settings.posting.enabled or body.get("kind") == "Event":  # each would bring on another
            return
        source = {**(body.get("metadata") or {}), "apiVersion": body.get("apiVersion"), "kind": body.get("kind")}
        about = tuple((k, str(source[k])) for k in ("apiVersion", "kind", "namespace", "name", "uid") if source.get(k))
        saying = _Saying(about, event_type, _cut(reason, _MAX_REASON_BYTES), _cut(message, _MAX_MESSAGE_BYTES))
        now = self._clock()
        with self._lock:
            series = self._series[saying] = self._series.get(saying) or _Series(now, now)
            series.count, series.last = series.count + 1, now
            if saying in self._waiting:
                return
            # Each type has its own allowance, so that chatter cannot crowd out a warning.
            if len(self._waiting) >= _MAX_WAITING or not self._allows((about, event_type), now):
                self.outcomes["dropped"] += 1
                return
            self._waiting[saying] = series
            self._wake()

    @contextlib.asynccontextmanager
    async def sending(self, client: Client, component: str) -> AsyncIterator[None]:
        loop, news, closing = asyncio.get_running_loop(), asyncio.Event(), False

        async def send_all() -> None:
            while self._waiting or not closing:
                if not self._waiting:
                    await news.wait()
                    news.clear()
                    continue
                with self._lock:
                    saying = next(iter(self._waiting))
                    series = self._waiting.pop(saying)
                await self._send(client, component, saying, series)
                await asyncio.sleep(_PAUSE_SECONDS)

        self._wake = lambda: loop.call_soon_threadsafe(news.set)
        sender = asyncio.create_task(send_all())
        try:
            yield
        finally:
            with self._lock:
                self._wake, closing = lambda: None, True
            news.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(sender, _FLUSH_SECONDS)

    def _allows(self, key: object, now: float) -> bool:
        """A token bucket, kept as the time at which it will be full again."""
        full_at = max(now, self._full_at.get(key, now)) + _REFILL_SECONDS
        if full_at - now > _BURST * _REFILL_SECONDS:
            return False
        self._full_at[key] = full_at
        return True

    async def _send(self, client: Client, component: str, saying: _Saying, series: _Series) -> None:
        about = dict(saying.about)
        url = f"/api/v1/namespaces/{about.get('namespace', 'default')}/events"
        repeats = {"count": series.count, "lastTimestamp": timestamp(series.last)}
        try:
            if not await _counted(client, url, series, repeats):
                # An Event's name must be a DNS subdomain, which not every object's is.
                stem = re.sub(r"[^a-z0-9]+", "-", about.get("name", "").lower())[:200].strip("-") or "object"
                event = {
                    "metadata": {"name": (name := f"{stem}.{secrets.token_hex(8)}")},
                    "involvedObject": about,
                    "type": saying.type,
                    "reason": saying.reason,
                    "message": saying.message,
                    "source": {"component": component},
                    "reportingComponent": component,
                    "firstTimestamp": timestamp(series.first),
                }
                await client.post(url, event | repeats)
                series.name = name
            self.outcomes["posted"] += 1
        except KubeError as error:
            self.outcomes["failed"] += 1
            namespace_is_going = isinstance(error, ApiError) and (error.code == 404 or "terminated" in error.message)
            if not namespace_is_going and self._clock() >= self._warn_at:
                self._warn_at = self._clock() + _WARNING_SECONDS
                log.warning("Cannot post Events (settings.posting.enabled turns them off): %s", error)


async def _counted(client: Client, url: str, series: _Series, repeats: Object) -> bool:
    """Whether there was an Event to count a repeat on: they expire after an hour."""
    try:
        return bool(series.name and await client.patch(f"{url}/{series.name}", repeats, kind=MERGE_PATCH))
    except ApiError as error:
        if error.code != 404:
            raise
        return False


def _cut(text: object, size: int) -> str:
    encoded = str(text).encode(errors="backslashreplace")
    return encoded.decode() if len(encoded) <= size else encoded[: size - 3].decode(errors="ignore") + "…"
