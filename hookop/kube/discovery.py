"""Which kinds the cluster serves."""

from collections.abc import Iterator

from hookop.core.documents import Object
from hookop.core.resources import Resource
from hookop.errors import OperatorError
from hookop.kube.client import Client

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"


async def discover(client: Client) -> list[Resource]:
    found: list[Resource] = []
    for root in ("/api", "/apis"):
        document = await client.get(root, accept=_AGGREGATED)
        if not isinstance(document, dict) or document.get("kind") != "APIGroupDiscoveryList":
            raise OperatorError(f"{client.credentials.server} is not Kubernetes 1.30 or later, which hookop needs.")
        for group in document.get("items") or ():
            found.extend(_resources(group))
    return found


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
