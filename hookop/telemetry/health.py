"""Whether the operator is alive. Only what a restart may cure counts: not an outage, and not a slow handler."""

import asyncio
import time
from collections.abc import Callable

from hookop.controller.controller import Controller
from hookop.handlers.settings import OperatorSettings
from hookop.kube.client import Client
from hookop.kube.errors import ApiError, KubeError

# How long something may be overdue before it counts as stuck.
GRACE_SECONDS = 120.0
_BEAT_SECONDS = 1.0
# A worker's step is at most a few writes, each followed by a read if it fails.
_REQUESTS_IN_A_STEP = 6


class Health:
    """`problems` is asked from the server's thread, so it has an answer when the operator's loop is blocked."""

    def __init__(self, settings: OperatorSettings, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings, self._clock = settings, clock
        self._beat: float | None = None
        self._outage_at = 0.0

    def problems(self, controller: Controller | None) -> list[str]:
        """They name no object and no namespace: anyone may ask."""
        now, request = self._clock(), self._settings.networking.request_timeout
        if self._beat is not None and now - self._beat > _BEAT_SECONDS + GRACE_SECONDS:
            return [f"the event loop has been blocked for {now - self._beat:.0f}s: does an async handler block?"]
        if controller is None:
            return []
        found = []
        for watch in controller.watches:
            if (idle := now - watch.active_at) > max(watch.timing.silence, request) + GRACE_SECONDS:
                found.append(f"the watch of {watch.resource} has done nothing for {idle:.0f}s")
            elif (since := watch.failing_since) and now - max(since, self._outage_at) > GRACE_SECONDS:
                found.append(f"the watch of {watch.resource} has failed for {now - since:.0f}s, with the API server up")
        limit = _REQUESTS_IN_A_STEP * request + GRACE_SECONDS
        if stuck := sum(now - moved > limit for moved in list(controller.working.values())):
            found.append(f"{stuck} of the workers have not moved for over {limit:.0f}s")
        return found

    async def beat(self) -> None:
        try:
            while True:
                self._beat = self._clock()
                await asyncio.sleep(_BEAT_SECONDS)
        finally:
            self._beat = None

    async def look_for_outages(self, client: Client, controller: Controller) -> None:
        """While a watch fails, find out whether the API server fails everyone."""
        while True:
            if any(watch.failing_since for watch in controller.watches):
                try:
                    await client.send("GET", "/api", timeout=GRACE_SECONDS / 4)
                except KubeError as error:
                    if not isinstance(error, ApiError) or error.transient:
                        self._outage_at = self._clock()
            await asyncio.sleep(GRACE_SECONDS / 24)
