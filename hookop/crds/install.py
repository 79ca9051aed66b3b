"""Installing CRDs for `hookop dev` and for tests. In production that is the chart's job."""

import asyncio
import time
from collections.abc import Sequence

from hookop.core.documents import Object, lookup
from hookop.core.resources import CRDS
from hookop.errors import OperatorError
from hookop.kube.apply import apply_manifests
from hookop.kube.client import Client
from hookop.kube.discovery import discover
from hookop.models.definition import Definition

_SERVED_SECONDS = 30


async def install(client: Client, definitions: Sequence[Definition]) -> list[Object]:
    """Create or update them, and return once every version is served. An operator's own address in one stays."""
    manifests = []
    for each in definitions:
        found = await client.find(CRDS.url(name=each.name))
        manifests.append(each.crd(lookup(found, ("spec", "conversion", "webhook", "clientConfig"))))
    applied = await apply_manifests(client, manifests, "default") if manifests else []
    deadline = time.monotonic() + _SERVED_SECONDS
    wanted = {each.resource(version) for each in definitions for version in each.models}
    while wanted and (wanted := wanted - {*await discover(client)}):
        if time.monotonic() > deadline:
            raise OperatorError(f"The cluster has not come to serve {', '.join(sorted({*map(str, wanted)}))}.")
        await asyncio.sleep(0.02)
    return applied
