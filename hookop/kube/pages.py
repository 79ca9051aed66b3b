"""Listing a kind page by page."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from hookop.core.documents import Object
from hookop.core.resources import Resource
from hookop.kube.client import JSON, Client, Query


@dataclass(frozen=True, slots=True)
class Page:
    items: list[Object]
    version: str
    next_token: str | None


async def page(client: Client, resource: Resource, namespace: str | None, query: Query, accept: str = JSON) -> Page:
    listing = await client.get(resource.url(namespace), query, accept=accept)
    # The items of a built-in kind's list do not say what they are.
    kind = {"apiVersion": resource.api_version, "kind": resource.kind}
    items = [kind | item for item in listing.get("items") or ()]
    return Page(items, listing["metadata"].get("resourceVersion", ""), listing["metadata"].get("continue") or None)


async def pages(
    client: Client,
    resource: Resource,
    namespace: str | None,
    size: int = 500,
    query: Query | None = None,
    accept: str = JSON,
) -> AsyncIterator[Page]:
    """One consistent list: it names no resourceVersion, so no lagging cache can answer it."""
    query = {**(query or {}), "limit": size}
    while True:
        yield (current := await page(client, resource, namespace, query, accept))
        if not current.next_token:
            return
        query["continue"] = current.next_token
