"""Making one parent's children what its sync handlers returned. What is not its own is never touched."""

import contextlib
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

from hookop.assembly import Context
from hookop.children.owned import OwnedKinds, applier, child_label, is_as_applied, origin_key, place_of, title_under
from hookop.controller.informers import Informer
from hookop.controller.store import Key
from hookop.core.annotations import is_hookop_key
from hookop.core.documents import Object, annotations_of, controller_of, version_of
from hookop.core.resources import Resource
from hookop.handlers.ownership import build_owner_reference
from hookop.kube.client import APPLY_PATCH, MERGE_PATCH
from hookop.kube.errors import ApiError, KubeError
from hookop.logs import ObjectLogger
from hookop.protocol import Strategy

# An apply that names a version which no object has can create, but conflicts with whatever exists.
_ONLY_IF_ABSENT = {"resourceVersion": "1"}
# A child whose status is busy may change again between a read and the write that follows it.
_GUARDED_TRIES = 10
# Refusals by RBAC and by a quota, which quote nothing of a manifest but its name.
_ABOUT_ACCESS = re.compile(r'\S+ "[^"]*" is forbidden: (User "[^"]*" cannot |exceeded quota: )')


class _RefusedError(Exception):
    pass


class _LostError(_RefusedError):
    """The child that was observed is gone, or is no longer this parent's."""


class ChildWriter:
    """Applies one reply. A child that fails is noted, and the others go on."""

    def __init__(
        self,
        context: Context,
        owned: OwnedKinds,
        informers: Mapping[Resource, Informer],
        parent: Object,
        observed: Sequence[Object],
        *,
        redacted: bool,
    ) -> None:
        self._redacted = redacted
        self._client, self._identity, self._kinds, self._informers = context.client, context.identity, owned, informers
        self._parent, self._logger = parent, ObjectLogger(parent)
        self._observed = {place_of(child): child for child in observed}
        self.wrote = False
        self.unapplied: list[str] = []
        self.awaited: list[str] = []

    def has_work(self, manifests: Sequence[Object], prune: Collection[str]) -> bool:
        return bool(prune) or not all(self._will_do(each, self._observed.get(place_of(each))) for each in manifests)

    async def write(self, manifests: Sequence[Object], prune: Collection[str]) -> None:
        for manifest in manifests:
            try:
                await self._ensure(manifest, self._observed.get(place_of(manifest)))
            except (KubeError, _RefusedError) as error:
                self._note(manifest, "applied", error)
        if self.unapplied:
            return  # what failed may be the replacement for what would be pruned
        for child in self._observed.values():
            if child["metadata"]["uid"] in prune:
                try:
                    await self._delete(child)
                except (KubeError, _RefusedError) as error:
                    self._note(child, "deleted", error)

    def _note(self, body: Object, verb: str, error: Exception) -> None:
        self.unapplied.append(f"{self._title(body)} cannot be {verb}: {explained(error, redacted=self._redacted)}")

    def _will_do(self, manifest: Object, child: Object | None) -> bool:
        if child is None or child["metadata"].get("deletionTimestamp"):
            return False
        if self._kinds.children[self._kind(child)] is Strategy.ON_DELETE:
            return child_label(self._identity) in (child["metadata"].get("labels") or {})
        return is_as_applied(child, manifest, self._identity)

    async def _ensure(self, manifest: Object, child: Object | None) -> None:
        child = child or await self._create(manifest)
        if child is None or self._will_do(manifest, child):
            return
        strategy = self._kinds.children[self._kind(manifest)]
        if child["metadata"].get("deletionTimestamp"):
            self.awaited.append(f"{self._title(child)} is being deleted, and will be made again")
        elif strategy is Strategy.RECREATE and await self._must_go(manifest, child):
            await self._delete(child)
            if await self._create(manifest):
                self.awaited.append(f"{self._title(child)} is being deleted, and will be made again")
        elif strategy is Strategy.ON_DELETE:  # it has lost the label by which it is watched
            await self._guarded(child, lambda seen: self._label(manifest, seen))
        else:
            await self._guarded(child, lambda seen: self._update(manifest, seen))

    async def _guarded(self, child: Object, write: Callable[[Object], Awaitable[None]]) -> None:
        """`write` names the version that it is given, so it lands only on a state that was seen to be ours."""
        for _ in range(_GUARDED_TRIES):
            try:
                return await write(child)
            except ApiError as error:
                if error.code not in (404, 409):
                    raise
                found = await self._client.find(self._url(child))
                if found is None or found["metadata"]["uid"] != child["metadata"]["uid"]:
                    raise _LostError("it was deleted meanwhile") from None
                if version_of(found) == version_of(child):
                    raise
            self._check_is_ours(child := found)
        raise _RefusedError(f"it was changed by others during each of {_GUARDED_TRIES} tries")

    async def _label(self, manifest: Object, child: Object) -> None:
        label, query = child_label(self._identity), {"fieldManager": applier(self._identity)}
        patch = {"metadata": _as_seen(child) | {"labels": {label: manifest["metadata"]["labels"][label]}}}
        self._took(await self._client.patch(self._url(child), patch, query, kind=MERGE_PATCH), "Updated")

    async def _update(self, manifest: Object, child: Object) -> None:
        applied = await self._apply(manifest, _as_seen(child))
        if version_of(applied) != version_of(child):
            self._took(applied, "Updated")

    async def _create(self, manifest: Object) -> Object | None:
        """Returns the parent's own child, if there is one already that the store does not have."""
        try:
            self._took(await self._apply(manifest, _ONLY_IF_ABSENT), "Created")
        except ApiError as error:
            if error.code not in (409, 422) or (found := await self._client.find(self._url(manifest))) is None:
                raise
            self._check_is_ours(found)
            return found
        return None

    def _check_is_ours(self, found: Object) -> None:
        owner = controller_of(found)
        if owner is None:
            raise _LostError("an object of that name exists and is nobody's child; delete or rename it")
        if owner["uid"] != self._parent["metadata"]["uid"]:
            raise _LostError(f"an object of that name belongs to {owner['kind']} {owner['name']} ({owner['uid']})")
        marks = [key for key in found["metadata"].get("labels") or {} if is_hookop_key(key) and key.endswith("/child")]
        if marks and child_label(self._identity) not in marks:
            raise _LostError(f"an object of that name is kept by another operator ({marks[0]})")

    async def _must_go(self, manifest: Object, child: Object) -> bool:
        """Dry runs spare a child that only looks different, and one whose replacement would be refused."""
        try:
            result = await self._apply(manifest, {"uid": child["metadata"]["uid"]}, dry_run=True)
        except ApiError as error:
            if error.code != 422:
                raise
        else:
            return self._substance(result) != self._substance(child)
        try:  # an immutable field, or a manifest that is invalid anyway?
            collection = self._kind(manifest).url(manifest["metadata"].get("namespace"))
            await self._client.post(collection, self._owned(_beside(child, manifest), {}), {"dryRun": "All"})
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
        return True

    async def _apply(self, manifest: Object, guard: Object, *, dry_run: bool = False) -> Object:
        query = {"fieldManager": applier(self._identity), "force": "true", **({"dryRun": "All"} if dry_run else {})}
        body = self._owned(manifest, guard)
        applied: Object = await self._client.patch(self._url(manifest), body, query, kind=APPLY_PATCH)
        return applied

    async def _delete(self, child: Object) -> None:
        async def delete(seen: Object) -> None:
            options = {"preconditions": _as_seen(seen), "propagationPolicy": "Background"}
            await self._client.delete(self._url(seen), options)
            self.wrote = True
            self._logger.info("Deleted %s", self._title(seen))
            self._informers[self._kind(seen)].deleted(seen)

        with contextlib.suppress(_LostError):
            await self._guarded(child, delete)
        self._informers[self._kind(child)].deleted(child)

    def _took(self, child: Object, verb: str) -> None:
        self.wrote = True
        self._informers[self._kind(child)].written(child)
        self._logger.info("%s %s", verb, self._title(child))

    def _owned(self, manifest: Object, guard: Object) -> Object:
        owners = [*manifest["metadata"].get("ownerReferences", ()), build_owner_reference(self._parent)]
        return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": owners} | guard}

    def _substance(self, child: Object) -> Object:
        annotations = annotations_of(child) | {origin_key(self._identity): ""}
        return child | {"metadata": (child["metadata"].get("labels"), annotations), "status": None}

    def _kind(self, body: Object) -> Resource:
        if (kind := self._kinds.child_kind(body)) is None:
            raise _RefusedError("its kind is not among the declared children")
        return kind

    def _url(self, body: Object) -> str:
        return Key.of(self._kind(body), body).url

    def _title(self, body: Object) -> str:
        return title_under(self._parent, body)


def explained(error: Exception, *, redacted: bool) -> str:
    """The API server's complaints about content quote it, and any value may have come from a Secret."""
    if redacted and isinstance(error, ApiError) and not _ABOUT_ACCESS.match(error.message):
        fields = ", ".join(str(cause["field"]) for cause in error.details.get("causes") or () if cause.get("field"))
        return f"{error.code} {error.reason or 'refused'}" + (f" in {fields}" if fields else "")
    return str(error)


def _as_seen(child: Object) -> Object:
    return {key: child["metadata"][key] for key in ("uid", "resourceVersion")}


def _beside(child: Object, manifest: Object) -> Object:
    """The manifest without the addresses and ports that the child holds, as deleting it would free those."""
    if (child["apiVersion"], child["kind"]) != ("v1", "Service"):
        return manifest
    old, spec = child["spec"], dict(manifest.get("spec") or {})
    addresses = {spec.get("clusterIP"), *(spec.get("clusterIPs") or ())} - {None, ""}
    if addresses - {"None", *(old.get("clusterIPs") or ())}:  # a dry run passes one that another Service holds
        raise _RefusedError("its new clusterIP may be taken; if it is free, delete the Service to have it made again")
    if "None" not in addresses:
        spec = {key: value for key, value in spec.items() if key not in ("clusterIP", "clusterIPs")}
    held = [old.get("healthCheckNodePort"), *(port.get("nodePort") for port in old.get("ports") or ())]

    def without(part: Object, name: str) -> Object:
        return {key: value for key, value in part.items() if key != name or value not in held}

    ports = [without(port, "nodePort") for port in spec.get("ports") or ()]
    return manifest | {"spec": without(spec, "healthCheckNodePort") | {"ports": ports}}
