"""Applying manifests, as `kubectl apply --server-side` does."""

import asyncio
import time
from collections.abc import Iterable

from hookop.core.documents import Object
from hookop.core.resources import Resource
from hookop.errors import OperatorError
from hookop.kube.client import APPLY_PATCH, Client
from hookop.kube.discovery import discover
from hookop.kube.errors import ApiError

# A CRD applied just before needs a moment to be served.
_SERVED_SECONDS = 10
# A refusal may be left from the CRD's previous names, or caused by a CRD that is on its way out.
_REFUSAL_SECONDS = 2


async def apply_manifests(client: Client, manifests: Iterable[Object], namespace: str) -> list[Object]:
    """`namespace` is for those that name none. CRDs and namespaces go first, wherever they stand."""
    applied, served, new_kinds = [], await discover(client), False
    for manifest in sorted(manifests, key=lambda each: each["kind"] not in ("CustomResourceDefinition", "Namespace")):
        deadline = time.monotonic() + (_SERVED_SECONDS if new_kinds else 0)
        while (resource := _resource_of(manifest, served)) is None:
            if time.monotonic() > deadline:
                raise OperatorError(f"The cluster serves no {manifest['kind']} of {manifest['apiVersion']}.")
            await asyncio.sleep(0.05)
            served = await discover(client)
        metadata = manifest["metadata"]
        url = resource.url(metadata.get("namespace") or namespace, metadata["name"])
        try:
            query = {"fieldManager": "hookop.apply", "force": "true"}
            applied.append(await client.patch(url, manifest, query, kind=APPLY_PATCH))
        except (ApiError, TypeError) as error:
            raise OperatorError(f"Cannot apply {manifest['kind']} {metadata['name']}: {error}") from None
        if manifest["kind"] == "CustomResourceDefinition":
            new_kinds = True
            await _require_names(client, url)
    return applied


async def _require_names(client: Client, url: str) -> None:
    """The API server stores a CRD whose names are taken, and then never serves it."""
    deadline = time.monotonic() + _REFUSAL_SECONDS
    while True:
        definition = await client.get(url)
        conditions = definition.get("status", {}).get("conditions") or ()
        if verdict := next((each for each in conditions if each["type"] == "NamesAccepted"), None):
            if verdict["status"] == "True":
                return
            if time.monotonic() > deadline:
                raise OperatorError(
                    f"The cluster will not serve {definition['metadata']['name']}: {verdict['message']}"
                )
        await asyncio.sleep(0.02)


def _resource_of(manifest: Object, served: Iterable[Resource]) -> Resource | None:
    return next((r for r in served if (r.api_version, r.kind) == (manifest["apiVersion"], manifest["kind"])), None)
