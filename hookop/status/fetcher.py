"""Fetching the children and related objects that a verdict depends on."""

import asyncio
import contextlib
import re
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

from hookop.controller.scope import WatchScope
from hookop.core.annotations import Identity
from hookop.core.copying import replace
from hookop.core.documents import Object
from hookop.core.knowledge import Knowledge, picks_to_check
from hookop.core.kstatus import Status, readiness
from hookop.core.picks import Pick
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.core.sync_status import SyncStatus
from hookop.kube import pages
from hookop.kube.client import JSON, Client
from hookop.kube.errors import ApiError, KubeError
from hookop.status.reports import ChildReport

NAMESPACE = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
NAME = re.compile(r"(?!\.\.?$)[^/%\x00-\x1f\x7f]{1,253}")
ASK_BY_NAME = "a list does not fetch that much, so ask for the object by name"
FORBIDDEN = "this reader may not list them"

Permit = Callable[[Object, Pick], Awaitable[str | None]]
"""Given a parent and one of its picks, why that is not to be fetched; None if it may be."""

# Whoever may edit a parent can write its picks, and these become a URL.
_COLLECTION = re.compile(r"([a-z0-9][-a-z0-9.]*/)?[a-z0-9][-a-z0-9]* [a-z0-9][-a-z0-9]*")
_LABEL = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_./]{0,62}")
# After so many requests in a namespace, or three times as many in all, the rest is listed at once.
_FEW = 8
# What one object, or one list of them, may cost. Only whole collections count towards the bytes, as they are kept.
_MAX_REQUESTS, _MAX_BYTES = 100, 8 * 1024 * 1024
_PAGE_SIZE = 250
_MAX_CHILDREN = 200
_CHILD_STATES: dict[Status, Literal["ready", "progressing", "failed", "unknown"]] = {
    Status.CURRENT: "ready",
    Status.IN_PROGRESS: "progressing",
    Status.FAILED: "failed",
}


class _UnreadError(Exception):
    pass


@dataclass(slots=True)
class _Collection:
    by_name: dict[str, list[Object]] = field(default_factory=dict)
    by_namespace: dict[str | None, list[Object]] = field(default_factory=dict)
    by_owner: dict[str, list[Object]] = field(default_factory=dict)

    def add(self, body: Object) -> None:
        metadata = body["metadata"]
        self.by_name.setdefault(metadata["name"], []).append(body)
        for namespace in {None, metadata.get("namespace")}:
            self.by_namespace.setdefault(namespace, []).append(body)
        for uid in {owner["uid"] for owner in metadata.get("ownerReferences") or ()}:
            self.by_owner.setdefault(uid, []).append(body)

    def candidates(self, pick: Pick) -> list[Object]:
        if pick.owner:
            return self.by_owner.get(pick.owner, [])
        if pick.names:
            return [body for name in {*pick.names} for body in self.by_name.get(name, ())]
        return self.by_namespace.get(pick.namespace, [])


class Fetcher:
    """Makes no read twice, so it serves one look at an object, or one `listing` of many."""

    def __init__(self, client: Client, identity: Identity, permit: Permit | None = None, *, listing: bool) -> None:
        self._client, self._identity, self._permit, self._listing = client, identity, permit, listing
        self._digests: dict[Pick, str] = {}
        self._unread: dict[Pick, str] = {}
        self._collections: dict[Pick, _Collection | None] = {}
        self._asked: Counter[Pick] = Counter()
        self._requests = self._bytes = 0

    async def knowledge(self, parent: Object) -> Knowledge:
        """Outside a listing, it raises KubeError where another try may help."""
        digests: dict[Pick, str] = {}
        unread = {}
        for pick in picks_to_check(Snapshot(parent, self._identity)):
            if self._permit and (refusal := await self._permit(parent, pick)):
                unread[pick] = refusal
                continue
            if pick not in self._digests and pick not in self._unread:
                await self._check(pick)
            if pick in self._digests:
                digests[pick] = self._digests[pick]
            else:
                unread[pick] = self._unread[pick]
        return Knowledge(digest=digests.get, is_fetched=bool(digests), unread=unread)

    async def children(self, parent: Object) -> list[ChildReport]:
        """Those that the operator has recorded, as they are now."""
        synced, found = SyncStatus.on(Snapshot(parent, self._identity)), list[ChildReport]()
        for pick in synced.children if synced else ():
            if self._permit and await self._permit(parent, pick):
                continue
            absent: Literal["missing", "unknown"] = "missing"
            try:  # whole, and not only their metadata
                bodies = [each for each in await self._candidates(replace(pick, ready=("any",))) if pick.selects(each)]
            except (KubeError, _UnreadError):
                bodies, absent = [], "unknown"
            for body in bodies:
                state = _CHILD_STATES.get(readiness(body).status, "unknown")
                name, namespace = body["metadata"]["name"], body["metadata"].get("namespace")
                found.append(ChildReport(kind=pick.kind, namespace=namespace, name=name, state=state))
            for name in {*pick.names} - {body["metadata"]["name"] for body in bodies}:
                found.append(ChildReport(kind=pick.kind, namespace=pick.namespace, name=name, state=absent))
        return sorted(found, key=lambda each: (each.state == "ready", each.kind, each.name))[:_MAX_CHILDREN]

    async def _check(self, pick: Pick) -> None:
        await asyncio.sleep(0)  # an admission request may have its turn
        try:
            found, scope = await self._candidates(pick), WatchScope((), pick.within)
            self._digests[pick] = pick.digest(filter(scope.covers, found), self._identity)
        except _UnreadError as error:
            self._unread[pick] = str(error)
        except KubeError as error:
            if isinstance(error, ApiError) and not error.transient:
                self._unread[pick] = FORBIDDEN if error.code == 403 else f"the API server answered {error.code}"
            elif self._listing:  # one bad object never stops the others
                self._unread[pick] = ASK_BY_NAME
            else:
                raise

    async def _candidates(self, pick: Pick) -> list[Object]:
        if not _COLLECTION.fullmatch(f"{pick.api_version} {pick.resource}"):
            raise _UnreadError("that is no kind")
        if self._listing:
            # What is read for one parent's children serves any other's.
            everywhere = replace(pick, namespace=None, names=(), labels=(), owner=pick.owner and "any")
            everywhere = replace(everywhere, field=None, ready=("any",) if pick.ready else ())
            here = replace(everywhere, namespace=pick.namespace)
            for whole, few in ((everywhere, 3 * _FEW), (here, _FEW))[: 2 if pick.namespace else 1]:
                if whole not in self._collections and self._asked[whole] >= few:
                    self._collections[whole] = await self._collect(whole)
                if (collection := self._collections.get(whole)) is not None:
                    return collection.candidates(pick)
            self._asked.update({everywhere, here})
        if not 0 < len(pick.names) <= _FEW:
            return [body async for page in self._pages(pick) for body in page.items if pick.selects(body)]
        return [body for name in {*pick.names} if NAME.fullmatch(name) for body in await self._named(pick, name)]

    async def _collect(self, whole: Pick) -> _Collection | None:
        """None for one that is too large or may not be read. Parts of it may still be."""
        collection = _Collection()
        with contextlib.suppress(KubeError, _UnreadError):
            async for page in self._pages(whole, f"{self._identity.prefix}/child" if whole.owner else ""):
                self._bytes += page.size
                if self._bytes > _MAX_BYTES:
                    return None
                for body in page.items:
                    collection.add(body)
            return collection
        return None

    async def _named(self, pick: Pick, name: str) -> list[Object]:
        try:  # by a list, as the operator itself need not be allowed to get related objects
            return [body async for page in self._pages(pick, name=name) for body in page.items]
        except ApiError as error:
            if error.code != 403 or pick.label_selector or pick.field_selector or pick.within:
                raise
            try:  # with no namespace, a 404 may only mean that the kind has them
                return [await self._client.get(_resource(pick).url(pick.namespace, name))]
            except ApiError as second:
                if second.code == 404 and pick.namespace:
                    return []
                raise (second if second.transient else error) from None

    async def _pages(self, pick: Pick, label: str = "", name: str | None = None) -> AsyncIterator[pages.Page]:
        resource = _resource(pick)
        selectors = {
            "labelSelector": (pick.label_selector, label, *_narrowing(pick)),
            "fieldSelector": (pick.field_selector, *(pages.named(name).values() if name else ())),
        }
        query = {key: ",".join(filter(None, parts)) for key, parts in selectors.items() if any(parts)}
        accept = pages.METADATA_ONLY if pick.owner and not pick.ready else JSON
        kind = {"apiVersion": pick.api_version, "kind": pick.kind}
        everywhere = WatchScope((), pick.within).watched_namespaces(resource)
        for namespace in [pick.namespace] if pick.namespace else everywhere:
            if namespace is None or re.fullmatch(NAMESPACE, namespace):  # else nothing can be there
                self._spend()
                async for page in pages.pages(self._client, resource, namespace, _PAGE_SIZE, query, accept):
                    yield replace(page, items=[item | kind for item in page.items])
                    if page.next_token and self._listing:
                        self._spend()

    def _spend(self) -> None:
        self._requests += 1
        if self._requests > _MAX_REQUESTS:
            raise _UnreadError(ASK_BY_NAME if self._listing else "that would take too many requests")


def _resource(pick: Pick) -> Resource:
    group, _, version = pick.api_version.rpartition("/")
    return Resource(group, version, pick.resource, kind=pick.kind)


def _narrowing(pick: Pick) -> list[str]:
    """As much of its labels as is plainly safe to spell as a selector. What comes is tested against all."""
    plain = [each for each in pick.labels if all(map(_LABEL.fullmatch, (each.key, *each.values)))]
    chosen = [f"{each.key} in ({','.join(each.values)})" for each in plain if each.operator == "In" and each.values]
    return [*chosen, *(each.key for each in plain if each.operator == "Exists")]
