"""Whether the operator is alive. Only what a restart may cure counts: not an outage, and not a slow handler."""

import asyncio
import time
from collections.abc import Iterator
from typing import Any

from hookop.assembly import Replica
from hookop.controller.controller import Controller
from hookop.controller.reflector import Reflector
from hookop.handlers.lifecycle import Probes
from hookop.handlers.settings import OperatorSettings
from hookop.kube.client import Client
from hookop.kube.errors import ApiError, KubeError
from hookop.logs import log

# How long something may be overdue before it counts as stuck.
GRACE_SECONDS = 120.0
_BEAT_SECONDS = 1.0
# A worker's step is at most a few writes, each followed by a read if it fails.
_REQUESTS_IN_A_STEP = 6


class Health:
    """Made and run on the operator's loop. `check` is for other threads, so it answers when that loop is blocked."""

    def __init__(self, settings: OperatorSettings, client: Client, replica: Replica, probes: Probes) -> None:
        self._settings, self._client, self._replica, self._probes = settings, client, replica, probes
        self._loop = asyncio.get_running_loop()
        self._beat, self._outage_at = time.monotonic(), 0.0

    async def run(self) -> None:
        await asyncio.gather(self._keep_beating(), self._look_for_outages())

    async def check(self, patience: float, *, by_the_loop: bool = False) -> tuple[list[str], dict[str, Any]]:
        """The problems, which name no object or cause as anyone may ask, and the probe handlers' results."""
        if (problems := list(self._problems())) or not (self._probes.declarations or by_the_loop):
            return problems, {}
        try:
            results = asyncio.run_coroutine_threadsafe(self._probes(), self._loop)
            return [], await asyncio.wait_for(asyncio.wrap_future(results), patience)
        except Exception as error:
            log.warning("The liveness probe fails: %s", str(error) or f"the probe handlers took over {patience:g}s")
            return ["a probe handler failed; the operator's log says why"], {}

    def _problems(self) -> Iterator[str]:
        now, request = time.monotonic(), self._settings.networking.request_timeout
        if now - self._beat > _BEAT_SECONDS + GRACE_SECONDS:
            yield f"the event loop has been blocked for {now - self._beat:.0f}s: does an async handler block?"
            return
        for watch in self._reflectors():
            if watch.active_at and (idle := now - watch.active_at) > max(watch.timing.silence, request) + GRACE_SECONDS:
                yield f"the watch of {watch.resource} has done nothing for {idle:.0f}s"
            elif (since := watch.failing_since) and now - max(since, self._outage_at) > GRACE_SECONDS:
                yield f"the watch of {watch.resource} has failed for {now - since:.0f}s, with the API server up"
        limit, controller = _REQUESTS_IN_A_STEP * request + GRACE_SECONDS, self._replica.find(Controller)
        if controller and (stuck := sum(now - moved > limit for moved in list(controller.working.values()))):
            yield f"{stuck} of the workers have not moved for over {limit:.0f}s"

    def _reflectors(self) -> list[Reflector]:
        context = self._replica.context
        return context.informers.reflectors if context and self._replica.leading else []

    async def _keep_beating(self) -> None:
        while True:
            self._beat = time.monotonic()
            await asyncio.sleep(_BEAT_SECONDS)

    async def _look_for_outages(self) -> None:
        """While a watch fails, find out whether the API server fails everyone."""
        while True:
            if any(watch.failing_since for watch in self._reflectors()):
                try:
                    await self._client.send("GET", "/api", timeout=GRACE_SECONDS / 4)
                except KubeError as error:
                    if not isinstance(error, ApiError) or error.transient:
                        self._outage_at = time.monotonic()
            await asyncio.sleep(GRACE_SECONDS / 24)
