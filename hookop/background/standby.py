"""`cache` and the indices for admission handlers, which every replica answers for."""

import asyncio
from collections.abc import Mapping
from typing import Any

from hookop.assembly import Context
from hookop.background.indexer import Indexer
from hookop.controller.informers import Informers
from hookop.core.copying import replace
from hookop.handlers.cache import Cache
from hookop.handlers.indices import Index
from hookop.handlers.objects import Memos
from hookop.part import Part
from hookop.tasks import alongside, until


class StandbyIndices(Part):
    """Until this replica leads, it keeps a copy with informers of its own: a new leader must list afresh."""

    needs_leader = False

    def __init__(self, context: Context, leader: Indexer, *, reads_cache: bool) -> None:
        informers, executor = Informers(context.client, context.scope), context.executor
        shared: dict[str, Any] = {
            name: Index() if isinstance(original, Index) else Cache(informers.cached)
            for name, original in executor.shared.items()
        }
        executor = replace(executor, shared=shared, memos=Memos(executor.memos.operator), observers=())
        self._leader, self._standby = leader, Indexer(context.catalog, informers, executor)
        self._leads = asyncio.Event()
        self._reads_cache = reads_cache

    def take_up(self) -> None:
        if not self._leads.is_set():
            self._standby.informers.watch_as(self._leader.informers, only_handled=not self._reads_cache)

    async def run(self) -> None:
        self.take_up()
        async with alongside(self._standby.informers.run(), self._standby.run()):
            await self._leader.prepared()
        self._leads.set()
        self._standby = self._leader  # the copy is as large as the original

    async def shared(self) -> Mapping[str, Any]:
        """The arguments, once they are complete. Await it on the operator's loop."""
        if not self._leads.is_set():
            await until(self._leads, self._complete(self._standby))
        return await (self._leader if self._leads.is_set() else self._standby).shared()

    @staticmethod
    async def _complete(copy: Indexer) -> None:
        await copy.informers.have_listed()
        await copy.prepared()
