"""Which kinds the cluster serves."""

import asyncio
from collections.abc import Callable, Iterator, Sequence

from hookop.core.documents import Object, lookup
from hookop.core.resources import Resource
from hookop.errors import OperatorError
from hookop.kube.client import Client
from hookop.kube.errors import ApiError, KubeError
from hookop.kube.retry import backoff, retry_transient
from hookop.logs import log

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"
_REMINDER_POLLS = 30


async def first_contact(client: Client) -> None:
    """An address or a token that is wrong from the start is reported at once; later trouble is waited out."""
    server = client.credentials.server
    try:
        await client.get("/api")
    except ApiError as error:
        if error.code in (401, 403):
            raise OperatorError(f"The cluster at {server} does not accept these credentials: {error}") from None
        if not error.transient:
            raise OperatorError(f"{server} does not answer as a Kubernetes API server: {error}") from None
    except KubeError as error:
        raise OperatorError(f"Cannot reach the cluster at {error}") from None


async def until_served(client: Client, missing_from: Callable[[list[Resource]], Sequence[object]]) -> list[Resource]:
    """All that the cluster serves, once nothing is missing from it."""
    polls = 0
    while True:
        served = await retry_transient("discover the cluster's kinds", lambda: discover(client))
        if not (missing := missing_from(served)):
            return served
        if polls % _REMINDER_POLLS == 0:
            names = ", ".join(map(str, missing))
            log.warning("Waiting for the cluster to serve %s: is its CRD installed? No handler runs until then.", names)
        await asyncio.sleep(backoff(polls := polls + 1, 0.1, 2))


async def discover(client: Client) -> list[Resource]:
    found: list[Resource] = []
    for root in ("/api", "/apis"):
        document = await client.get(root, accept=_AGGREGATED)
        if not isinstance(document, dict) or document.get("kind") != "APIGroupDiscoveryList":
            raise OperatorError(f"{client.credentials.server} is not Kubernetes 1.30 or later, which hookop needs.")
        for group in document.get("items") or ():
            found.extend(_resources(group))
    return found


async def schema_edition(client: Client, resource: Resource) -> str | None:
    """A text that changes with the schemas of the kind's group and version, or None where the server does not say.

    Every account may read it, unlike the CRD itself.
    """
    try:
        index = await client.get("/openapi/v3")
    except ApiError:
        return None
    edition: str | None = lookup(index, ("paths", f"apis/{resource.api_version}", "serverRelativeURL"))
    return edition


def _resources(group: Object) -> Iterator[Resource]:
    seen: set[str] = set()
    for version in group.get("versions") or ():  # the preferred one comes first
        for entry in version.get("resources") or ():
            if kind := (entry.get("responseKind") or {}).get("kind"):
                yield Resource(
                    group["metadata"].get("name", ""),
                    version["version"],
                    entry["resource"],
                    kind=kind,
                    singular=entry.get("singularResource") or kind.lower(),
                    shortcuts=frozenset(entry.get("shortNames") or ()),
                    categories=frozenset(entry.get("categories") or ()),
                    subresources=frozenset(sub["subresource"] for sub in entry.get("subresources") or ()),
                    namespaced=entry["scope"] == "Namespaced",
                    preferred=entry["resource"] not in seen,
                    verbs=frozenset(entry.get("verbs") or ()),
                )
                seen.add(entry["resource"])
