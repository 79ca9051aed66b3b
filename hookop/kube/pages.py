"""Listing a kind page by page."""

import math
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass

from hookop.core.documents import Object, decode
from hookop.core.resources import Resource
from hookop.kube.client import JSON, Client, Query
from hookop.kube.errors import UnreachableError

# Decoded, a page takes five to ten times this.
PAGE_BYTES = 2 * 1024 * 1024
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


@dataclass(frozen=True, slots=True)
class Page:
    items: list[Object]
    version: str
    next_token: str | None
    size: int
    """In bytes."""


async def page(
    client: Client, resource: Resource, namespace: str | None, limit: int, query: Query, accept: str = JSON
) -> Page:
    """Up to `limit` objects: fewer where they would be more than twice PAGE_BYTES, but at least one."""
    url = resource.url(namespace)
    while True:
        most = 2 * PAGE_BYTES if limit > 1 else math.inf
        if (text := await client.get_bytes(url, {**query, "limit": limit}, accept, most)) is not None:
            break
        limit = max(1, limit // 8)
    try:
        listing = decode(text)
    except ValueError as error:
        raise UnreachableError(f"{client.credentials.server}: {error}") from None
    # The items of a built-in kind's list do not say what they are.
    kind, metadata = {"apiVersion": resource.api_version, "kind": resource.kind}, listing["metadata"]
    items = [kind | item for item in listing.get("items") or ()]
    return Page(items, metadata.get("resourceVersion", ""), metadata.get("continue") or None, len(text))


async def pages(
    client: Client,
    resource: Resource,
    namespace: str | None,
    limit: int = 500,
    query: Query | None = None,
    accept: str = JSON,
) -> AsyncIterator[Page]:
    """One consistent list. Unless `query` names a resourceVersion, no lagging cache can answer it."""
    query, fitting = dict(query or {}), limit
    while True:
        yield (current := await page(client, resource, namespace, fitting, query, accept))
        if not current.next_token:
            return
        query = {key: value for key, value in query.items() if not key.startswith("resourceVersion")}
        query["continue"] = current.next_token
        if current.items:
            fitting = max(1, min(limit, PAGE_BYTES * len(current.items) // current.size))


def as_of(version: int) -> dict[str, str]:
    """The query for a list of how things stood at a resourceVersion. One that etcd has compacted gets a 410."""
    return {"resourceVersion": str(version), "resourceVersionMatch": "Exact"}


def named(name: str) -> dict[str, str]:
    """The query that narrows a list or a watch to one name."""
    return {"fieldSelector": "metadata.name=" + re.sub(r"([\\,=])", r"\\\1", name)}
