"""Reading and writing objects as dicts, by the name of their kind. Handlers' `client` and tests' `Cluster` use it."""

import asyncio
import builtins
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from hookop.core.documents import Object
from hookop.core.resources import Resource, Selector
from hookop.kube.client import APPLY_PATCH, JSON, JSON_PATCH, MERGE_PATCH, Client
from hookop.kube.discovery import discover
from hookop.kube.errors import ApiError
from hookop.kube.pages import pages

_LABEL = re.compile(r"[-a-z0-9]+")


class ServedKinds:
    """What the cluster serves. It is asked again for a kind that was not there, as its CRD may have come since."""

    def __init__(self, client: Client) -> None:
        self._client, self._asking = client, asyncio.Lock()
        self.served: list[Resource] = []
        self._found: dict[Selector, Resource] = {}

    async def named(self, resource: str | Resource) -> Resource:
        if isinstance(resource, Resource):
            return await self._one(Selector(group=resource.group, version=resource.version, plural=resource.plural))
        if not isinstance(resource, str) or not resource:
            raise TypeError("name the kind in one word, such as 'secrets' or 'jobs.batch'")
        return await self._one(Selector.parse(resource))

    async def of(self, manifest: Object) -> Resource:
        if not isinstance(manifest, dict) or not isinstance(manifest.get("metadata", {}), dict):
            raise TypeError("a manifest must be a dict, and so must its metadata")
        if not all(isinstance(manifest.get(key), str) and manifest[key] for key in ("apiVersion", "kind")):
            raise ValueError("a manifest needs an apiVersion and a kind")
        group, _, version = manifest["apiVersion"].rpartition("/")
        return await self._one(Selector(group=group, version=version, kind=manifest["kind"]))

    def forget(self) -> None:
        self.served, self._found = [], {}

    async def _one(self, selector: Selector) -> Resource:
        if kind := self._found.get(selector):
            return kind
        if not (found := selector.select(self.served)):
            async with self._asking:  # those that wait here use the first one's answer
                if not (found := selector.select(self.served)):
                    self.served, self._found = await discover(self._client), {}
                    found = selector.select(self.served)
        if not found:
            raise LookupError(f"The cluster serves no {selector}.")
        self._found[selector] = found[0]
        return found[0]


@dataclass
class Objects:
    client: Client
    kinds: ServedKinds
    namespace: str | None
    """For a request that names none."""
    field_manager: str | None = None
    dry_run: bool = False

    async def get(
        self, resource: str | Resource, name: str, namespace: str | None = None, *, subresource: str | None = None
    ) -> Object | None:
        """The object, or None where there is none. `resource` is one word, such as "jobs.batch"."""
        kind = await self.kinds.named(resource)
        try:
            found: Object = await self.client.get(self._url(kind, namespace, _checked(name), subresource))
        except ApiError as error:
            if not error.absent or (subresource and subresource not in kind.subresources):
                raise
            return None
        return found

    async def list(
        self,
        resource: str | Resource,
        namespace: str | None = None,
        *,
        labels: Mapping[str, str] | str | None = None,
        fields: Mapping[str, str] | str | None = None,
        all_namespaces: bool = False,
    ) -> builtins.list[Object]:
        """The objects of a kind. `labels` and `fields` are the values to match, or a selector as kubectl takes it."""
        if namespace and all_namespaces:
            raise ValueError("give a namespace or all_namespaces=True, but not both")
        kind = await self.kinds.named(resource)
        within = None if all_namespaces else _segment(namespace or self.namespace, "namespace")
        selectors = {"labelSelector": labels, "fieldSelector": fields}
        query = {key: _selector(wanted) for key, wanted in selectors.items() if wanted}
        return [item async for page in pages(self.client, kind, within, query=query) for item in page.items]

    async def create(self, manifest: Object, namespace: str | None = None) -> Object:
        """Create the object, and return it as it is stored. If it exists, this raises an ApiError with the code 409."""
        kind = await self.kinds.of(manifest)
        url = self._url(kind, namespace or manifest.get("metadata", {}).get("namespace"))
        return await self.write("POST", url, manifest, self._query())

    async def apply(
        self, manifest: Object, namespace: str | None = None, *, field_manager: str | None = None, force: bool = True
    ) -> Object:
        """Create or update the object by server-side apply, and return it as it is stored.

        Fields that the same `field_manager` applied before, and that this manifest lacks, are removed.
        """
        kind, metadata = await self.kinds.of(manifest), manifest.get("metadata", {})
        url = self._url(kind, namespace or metadata.get("namespace"), _checked(metadata.get("name")))
        query = self._query(field_manager) | ({"force": "true"} if force else {})
        return await self.write("PATCH", url, manifest, query, APPLY_PATCH)

    async def patch(
        self,
        resource: str | Resource,
        name: str,
        patch: Object | Sequence[Object],
        namespace: str | None = None,
        *,
        subresource: str | None = None,
    ) -> Object:
        """Change the object, and return it as it is stored. A dict is a merge patch, and a list is a JSON patch."""
        if not isinstance(patch, dict | builtins.list | tuple):
            raise TypeError(f"a patch is a dict or a list of operations, not a {type(patch).__name__}")
        url = self._url(await self.kinds.named(resource), namespace, _checked(name), subresource)
        return await self.write(
            "PATCH", url, patch, self._query(), MERGE_PATCH if isinstance(patch, dict) else JSON_PATCH
        )

    async def delete(
        self,
        resource: str | Resource,
        name: str,
        namespace: str | None = None,
        *,
        propagation: Literal["Background", "Foreground", "Orphan"] | None = "Background",
        missing_ok: bool = True,
    ) -> bool:
        """Ask for the object's deletion, and return whether there was one. A finalizer may still hold it."""
        url = self._url(await self.kinds.named(resource), namespace, _checked(name))
        options = {"propagationPolicy": propagation, "dryRun": ["All"] if self.dry_run else None}
        try:
            await self.write("DELETE", url, options, {})
        except ApiError as error:
            if not (error.absent and missing_ok):
                raise
            return False
        return True

    async def write(self, method: str, url: str, body: Any, query: dict[str, str], content_type: str = JSON) -> Object:
        answer: Object = (await self.client.send(method, url, body, query, content_type=content_type)).body
        return answer

    def _query(self, field_manager: str | None = None) -> dict[str, str]:
        query = {"fieldManager": field_manager or self.field_manager, "dryRun": "All" if self.dry_run else None}
        return {key: value for key, value in query.items() if value}

    def _url(
        self, kind: Resource, namespace: str | None, name: str | None = None, subresource: str | None = None
    ) -> str:
        within = _segment(namespace or self.namespace, "namespace") if kind.namespaced else None
        if kind.namespaced and not within:
            raise ValueError(f"{kind} are namespaced, and this handler has no namespace of its own: give one")
        return kind.url(within, name, _segment(subresource, "subresource"))


def _checked(name: object) -> str:
    """Names come from specs. Without one, the URL would be that of the whole collection, or of its namespace."""
    if not isinstance(name, str) or name in ("", ".", ".."):
        raise ValueError(f"{name!r} is not the name of an object")
    return name


def _segment(word: str | None, what: str) -> str | None:
    if word and not (isinstance(word, str) and _LABEL.fullmatch(word)):
        raise ValueError(f"{word!r} is not the name of a {what}")
    return word


def _selector(wanted: Mapping[str, str] | str) -> str:
    if isinstance(wanted, str):
        return wanted
    if wrong := [key for key, value in wanted.items() if not isinstance(value, str)]:
        raise TypeError(f"the value to match for {wrong[0]!r} must be a string")
    return ",".join(f"{key}=" + re.sub(r"([\\,=])", r"\\\1", value) for key, value in wanted.items())
