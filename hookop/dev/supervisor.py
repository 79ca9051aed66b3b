"""The loop of `hookop dev`: start the operator, wait for a save, and start it again."""

import asyncio
import os
import signal
from pathlib import Path

from hookop.core.copying import replace
from hookop.dev.children import Child, Children
from hookop.dev.manifests import Manifests
from hookop.dev.messages import RELOAD, Imported, Job, Stage
from hookop.dev.sources import Sources
from hookop.dev.watching import until_saved
from hookop.kube.client import Client
from hookop.kube.credentials import DefaultLogin
from hookop.logs import log
from hookop.tasks import alongside, until, within

# For a process that cannot stop by itself, as when a handler blocks its event loop or sits in a debugger.
_KILL_SECONDS = 1.5
# For so long, a start has the CPU to itself, before the next process is prepared.
_START_SECONDS = 0.5


class Supervisor:
    """Nothing that the user's code or files do ends it."""

    def __init__(self, job: Job, children: Children, sources: Sources, manifests: Manifests) -> None:
        self._job, self._children, self._sources, self._manifests = job, children, sources, manifests
        self._client = Client(DefaultLogin(job.options.kubeconfig))
        self._child: Child | None = None
        self._ready = asyncio.Event()

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop` is set. The operator then gets its whole grace period, as under `hookop run`."""
        async with self._client:
            await until(stop, self._keep_running())
        if self._child:
            await self._child.end(signal.SIGTERM)

    async def _keep_running(self) -> None:
        await self._manifests.apply(self._client, custom=False)
        while True:
            self._sources.reset()
            self._ready.clear()
            self._child = child = self._children.start(self._job, self._hear)
            async with alongside(self._follow_start(), self._follow_end(child)):
                saved = await self._until_outdated(child)
            log.info("Reloading: %s changed", ", ".join(map(os.path.relpath, saved)))
            self._children.prepare()
            await child.end(RELOAD, _KILL_SECONDS)

    def _hear(self, message: Imported | Stage) -> None:
        if isinstance(message, Imported):
            self._sources.add(message.path, message.digest)
        elif message is Stage.LISTENING:
            self._job = replace(self._job, link_token=None)
        else:
            self._ready.set()

    async def _follow_start(self) -> None:
        await within(_START_SECONDS, self._ready.wait())
        self._children.prepare()
        await self._ready.wait()
        # Custom objects wait for the webhook, so that they are created as they would be in a real cluster.
        await self._manifests.apply(self._client, custom=True)

    async def _follow_end(self, child: Child) -> None:
        code = await child.ended()
        self._ready.clear()
        self._sources.widen()
        how = f"was ended by signal {-code}" if code < 0 else f"exited with {code}"
        log.error("The operator %s. The cluster stays; save a file to start it again.", how)
        self._children.prepare()

    async def _until_outdated(self, child: Child) -> list[Path]:
        """A change to objects alone is applied under the running operator."""
        while True:
            saved = await until_saved(self._sources, self._manifests)
            edited = self._manifests.read_again()
            redefined = any(each["kind"] == "CustomResourceDefinition" for each in edited)
            outdated = bool(self._sources.changes() or redefined or (edited and not child.is_running))
            if edited:  # while the old process still answers the webhooks
                await self._manifests.apply(self._client, custom=self._ready.is_set() and not outdated)
            if outdated:
                return saved
