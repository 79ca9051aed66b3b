"""Installing CRDs for `hookop dev` and for tests. In production that is the chart's job."""

import asyncio
import time
from collections.abc import Sequence

from hookop.core.documents import Object, lookup
from hookop.core.resources import CRDS
from hookop.errors import OperatorError
from hookop.kube.apply import apply_manifests
from hookop.kube.client import MERGE_PATCH, Client
from hookop.kube.discovery import discover
from hookop.kube.errors import ApiError
from hookop.models.definition import Definition

_SERVED_SECONDS = 30


async def install(client: Client, definitions: Sequence[Definition]) -> list[Object]:
    """Create or update them, and return once every version is served. An operator's own address in one stays."""
    manifests = []
    for each in definitions:
        found = await client.find(CRDS.url(name=each.name))
        webhook = lookup(found, ("spec", "conversion", "webhook", "clientConfig"))
        manifests.append(each.crd(webhook))
        if webhook and not each.needs_conversion:  # an apply would leave the operator's CA, which is then invalid
            spec = {"versions": manifests[-1]["spec"]["versions"], "conversion": None}
            try:
                await client.patch(CRDS.url(name=each.name), {"spec": spec}, kind=MERGE_PATCH)
            except ApiError as error:
                raise OperatorError(f"Cannot apply CustomResourceDefinition {each.name}: {error}") from None
    applied = await apply_manifests(client, manifests, "default") if manifests else []
    deadline = time.monotonic() + _SERVED_SECONDS
    wanted = {each.resource(version) for each in definitions for version in each.models}
    while wanted and (wanted := wanted - {*await discover(client)}):
        if time.monotonic() > deadline:
            raise OperatorError(f"The cluster has not come to serve {', '.join(sorted({*map(str, wanted)}))}.")
        await asyncio.sleep(0.02)
    return applied
