"""Having new code run for the objects that old code has handled, by the trigger that `hookop trigger` sets."""

import asyncio
import secrets
from dataclasses import dataclass

from hookop.assembly import Context
from hookop.core.annotations import Rerun
from hookop.core.declarations import Reason
from hookop.core.documents import Object, annotations_of
from hookop.handlers.catalog import ResourceHandlers
from hookop.kube import pages
from hookop.kube.client import MERGE_PATCH
from hookop.kube.errors import ApiError, KubeError
from hookop.logs import log
from hookop.part import Part

_AT_ONCE = 16


@dataclass(frozen=True)
class Reruns(Part):
    """Before the first list, so that an object which was behind anyway runs once, and not twice."""

    context: Context

    async def prepare(self) -> None:
        for handlers in self.context.catalog:
            try:
                if handlers.changing and (count := await self._trigger_all(handlers)):
                    log.info("Running handlers again for %d of %s", count, handlers.resource.name)
            except KubeError as error:
                log.warning("Cannot run handlers again for %s: %s", handlers.resource.name, error)

    async def _trigger_all(self, handlers: ResourceHandlers) -> int:
        client, identity, resource = self.context.client, self.context.identity, handlers.resource
        keys = identity.keys({"apiVersion": resource.api_version, "kind": resource.kind})
        # The default set has those that failed, delete handlers too, but no create handler that succeeded.
        ids = [each.id for each in handlers.changing if each.reasons & {Reason.CREATE, Reason.UPDATE}]
        rerun = Rerun.after(Rerun("default"), secrets.token_hex(6), ids)
        patch, turns = {"metadata": {"annotations": {keys.rerun: str(rerun)}}}, asyncio.Semaphore(_AT_ONCE)

        async def trigger(body: Object) -> None:
            url = resource.url(body["metadata"].get("namespace"), body["metadata"]["name"])
            try:
                async with turns:  # as bookkeeping, which no validator is asked about
                    await client.patch(url, patch, {"fieldManager": identity.manager}, kind=MERGE_PATCH)
            except ApiError as error:
                if not error.absent:
                    log.warning("Cannot run handlers again for %s/%s: %s", resource, body["metadata"]["name"], error)

        count = 0
        async for page in pages.pages(client, resource, None, accept=pages.METADATA_ONLY):
            handled = [body for body in page.items if keys.progress in annotations_of(body)]
            await asyncio.gather(*map(trigger, handled))
            count += len(handled)
        return count
