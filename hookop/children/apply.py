"""Making one parent's children what its sync handlers returned. What is not its own is never touched."""

import contextlib
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

from hookop.assembly import Context
from hookop.children.drift import clearing, is_as_applied, our_part
from hookop.children.owned import (
    HELD,
    OwnedKinds,
    applier,
    child_label,
    is_child_of,
    is_inherited,
    is_left_for,
    mark_for,
    mark_key,
    origin_key,
    origin_of,
    place_of,
    title_of,
    title_under,
)
from hookop.controller.informer import Informer
from hookop.controller.store import Key
from hookop.core.annotations import Identity, is_hookop_key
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


class _UnseenError(Exception):
    """The sync handlers read their children, and this is not the one that they read. The watch will bring it."""


class ChildWriter:
    """Applies one reply. A child that fails is noted, and the others go on."""

    def __init__(
        self,
        context: Context,
        owned: OwnedKinds,
        informers: Mapping[Resource, Informer],
        parent: Object,
        observed: Sequence[Object],
        held: Collection[str] | None,
        *,
        redacted: bool,
    ) -> None:
        self._redacted, self._pauses = redacted, context.pauses
        self._client, self._identity, self._kinds, self._informers = context.client, context.identity, owned, informers
        self._parent, self._logger = parent, ObjectLogger(parent)
        self._observed = {place_of(child): child for child in observed}
        self._held, self._outdated, self._parent_checked = set(held or ()), False, False
        self.wrote = False
        self.unapplied: list[str] = []
        self.awaited = [HELD] if held else []

    def has_work(self, manifests: Sequence[Object], prune: Collection[str]) -> bool:
        return bool(prune) or not all(self._will_do(each, self._observed.get(place_of(each))) for each in manifests)

    async def write(self, manifests: Sequence[Object], prune: Collection[str]) -> None:
        for manifest in manifests:
            if self._stops_for_pause():
                return
            try:
                await self._ensure(manifest, self._observed.get(place_of(manifest)))
            except (KubeError, _RefusedError, _UnseenError) as error:
                self._note(manifest, "applied", error)
        if self.unapplied or self._outdated:
            return  # what failed may be the replacement for what would be pruned
        for child in self._observed.values():
            if child["metadata"]["uid"] in prune and is_child_of(self._parent, child):
                if self._stops_for_pause():
                    return
                try:
                    await self._delete(child)
                except (KubeError, _RefusedError, _UnseenError) as error:
                    self._note(child, "deleted", error)

    def _stops_for_pause(self) -> bool:
        if paused := self._pauses.since(self._parent) is not None:
            self.awaited.append("A pause came before all children were written")
        return paused

    def _note(self, body: Object, verb: str, error: Exception) -> None:
        if isinstance(error, _UnseenError):
            self.awaited.append(f"{self._title(body)} has yet to be shown to the sync handlers")
        else:
            reason = explained(error, redacted=self._redacted)
            self.unapplied.append(f"{self._title(body)} cannot be {verb}: {reason}")

    def _will_do(self, manifest: Object, child: Object | None) -> bool:
        if child is None or child["metadata"].get("deletionTimestamp") or not self._is_claimed(child):
            return False
        if child["metadata"]["uid"] in self._held:
            return True
        if is_inherited(self._parent, child, self._identity):
            return False
        return self._strategy(child) is Strategy.ON_DELETE or is_as_applied(child, manifest, self._identity)

    def _is_claimed(self, child: Object) -> bool:
        """The garbage collector cannot follow a reference to a version that is no longer served."""
        labels, owner = child["metadata"].get("labels") or {}, controller_of(child) or {}
        is_current = is_child_of(self._parent, child) and owner["apiVersion"] == self._parent["apiVersion"]
        return is_current and child_label(self._identity) in labels

    async def _ensure(self, manifest: Object, seen: Object | None) -> None:
        # What else the handlers returned may be made from a value that they would have read from an unseen child.
        child = seen or await (self._find(manifest) if self._outdated else self._create(manifest))
        if child is None:
            return
        if child["metadata"].get("deletionTimestamp"):
            self.awaited.append(f"{self._title(child)} is being deleted, and will be made again")
            return
        unseen, strategy = seen is None and self._kinds.reads_children, self._strategy(child)
        self._outdated |= unseen
        never_applied = strategy is Strategy.ON_DELETE and is_inherited(self._parent, child, self._identity)
        if never_applied or not self._is_claimed(child):
            child = await self._guarded(child, self._claim)
        if unseen:
            raise _UnseenError
        if self._outdated or self._will_do(manifest, child):
            return
        if strategy is Strategy.RECREATE and await self._must_go(manifest, child):
            await self._delete(child)
            if await self._create(manifest):
                self.awaited.append(f"{self._title(child)} is being deleted, and will be made again")
        else:
            await self._guarded(child, lambda state: self._update(manifest, state))

    async def _guarded(self, child: Object, write: Callable[[Object], Awaitable[Object]]) -> Object:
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
            self._check_is_ours(found, or_left=not is_child_of(self._parent, child))
            if self._kinds.reads_children and our_part(found, self._identity) != our_part(child, self._identity):
                self._outdated = True
                raise _UnseenError
            child = found
        raise _RefusedError(f"it was changed by others during each of {_GUARDED_TRIES} tries")

    async def _claim(self, child: Object) -> Object:
        """Gives it the reference, and the label by which it is watched. Its content stays."""
        identity, parent, orphan = self._identity, self._parent, not is_child_of(self._parent, child)
        metadata: Object = {"labels": {child_label(identity): "true"}}
        if self._strategy(child) is Strategy.ON_DELETE:  # any other gets the mark with its content
            metadata["annotations"] = {mark_key(identity): mark_for(parent)}
        if orphan:
            await self._check_parent()  # the garbage collector deletes what is given to one that has gone
            owners, title = child["metadata"].get("ownerReferences") or (), title_of(parent, parent["metadata"]["name"])
            others = [owner for owner in owners if title_of(owner, owner["name"]) != title]
            metadata["ownerReferences"] = [*others, build_owner_reference(parent)]
            metadata["managedFields"] = _without_restorer(child, self._identity)
        else:
            owners, version = child["metadata"]["ownerReferences"], {"apiVersion": parent["apiVersion"]}
            metadata["ownerReferences"] = [each | version if each.get("controller") else each for each in owners]
        return self._took(await self._patch_metadata(child, metadata), "Took back" if orphan else "Updated")

    async def _check_parent(self) -> None:
        """The store may lag, or after a restore of etcd be of a time that never was. Some steps cannot be undone."""
        if self._parent_checked:
            return
        live = await self._client.find(Key.of(self._kinds.parent, self._parent).url)
        same = live and live["metadata"]["uid"] == self._parent["metadata"]["uid"]
        if (
            not (live and same)
            or live["metadata"].get("deletionTimestamp")
            or version_of(live) < version_of(self._parent)
        ):
            raise _RefusedError("its parent has been deleted or restored meanwhile")
        self._parent_checked = True

    async def _patch_metadata(self, child: Object, metadata: Object) -> Object:
        patch, query = {"metadata": metadata | _as_seen(child)}, {"fieldManager": applier(self._identity)}
        patched: Object = await self._client.patch(self._url(child), patch, query, kind=MERGE_PATCH)
        return patched

    async def _update(self, manifest: Object, child: Object) -> Object:
        try:
            applied = await self._apply(manifest, _as_seen(child))
        except ApiError as error:
            # Only a manifest that was taken before is known not to be at fault itself.
            drifted = error.code == 422 and origin_of(child, self._identity) == origin_of(manifest, self._identity)
            if not drifted or (applied_now := await self._make_way(manifest, child, error)) is None:
                raise
            applied = applied_now
        return applied if version_of(applied) == version_of(child) else self._took(applied, "Updated")

    async def _make_way(self, manifest: Object, child: Object, refusal: ApiError) -> Object | None:
        """Applies the manifest after removing what others have put in its way. None if that is not the trouble."""
        if not (operations := clearing(child, manifest, self._identity, _fields_in(refusal))):
            return None
        guard = {"op": "replace", "path": "/metadata/resourceVersion", "value": child["metadata"]["resourceVersion"]}
        manager = f"{applier(self._identity)}.repair"
        try:
            child = await self._client.patch(self._url(child), [guard, *operations], {"fieldManager": manager})
        except ApiError as error:
            if error.code != 422:
                raise
            return None
        self._took(child, "Removed what others had put in place of the manifest's fields from")
        # A field that this patch went on owning could never be dropped from the manifest.
        kept = [each for each in child["metadata"]["managedFields"] if each.get("manager") != manager]
        return await self._apply(manifest, _as_seen(await self._patch_metadata(child, {"managedFields": kept})))

    async def _find(self, manifest: Object) -> Object | None:
        if found := await self._client.find(self._url(manifest)):
            self._check_is_ours(found, or_left=True)
        return found

    async def _create(self, manifest: Object) -> Object | None:
        """Returns the parent's own child, if there is one already that the store does not have."""
        try:
            self._took(await self._apply(manifest, _ONLY_IF_ABSENT), "Created")
        except ApiError as error:
            if error.code not in (409, 422) or (found := await self._find(manifest)) is None:
                raise
            return found
        return None

    def _check_is_ours(self, found: Object, *, or_left: bool) -> None:
        parent, identity = self._parent, self._identity
        if not (is_child_of(parent, found) or (or_left and is_left_for(parent, found, identity))):
            if owner := controller_of(found) or next(iter(found["metadata"].get("ownerReferences") or ()), None):
                raise _LostError(f"an object of that name belongs to {owner['kind']} {owner['name']} ({owner['uid']})")
            mark = f"{mark_key(identity)}={title_of(parent, parent['metadata']['name'])}"
            raise _LostError(
                f"an object of that name exists and is nobody's child; to hand it over, annotate it with {mark}"
            )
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
        async def delete(seen: Object) -> Object:
            options = {"preconditions": _as_seen(seen), "propagationPolicy": "Background"}
            await self._client.delete(self._url(seen), options)
            self.wrote = True
            self._logger.info("Deleted %s", self._title(seen))
            self._informers[self._kind(seen)].deleted(seen)
            return seen

        await self._check_parent()
        with contextlib.suppress(_LostError):
            await self._guarded(child, delete)
        self._informers[self._kind(child)].deleted(child)

    def _took(self, child: Object, verb: str) -> Object:
        self.wrote = True
        self._informers[self._kind(child)].written(child)
        self._logger.info("%s %s", verb, self._title(child))
        return child

    def _owned(self, manifest: Object, guard: Object) -> Object:
        owners = [*manifest["metadata"].get("ownerReferences", ()), build_owner_reference(self._parent)]
        # The mark is outside the manifest and its digest, so a child that lacks it is not written for that alone.
        annotations = annotations_of(manifest) | {mark_key(self._identity): mark_for(self._parent)}
        metadata = manifest["metadata"] | {"ownerReferences": owners, "annotations": annotations}
        return manifest | {"metadata": metadata | guard}

    def _substance(self, child: Object) -> Object:
        annotations = annotations_of(child) | {origin_key(self._identity): "", mark_key(self._identity): ""}
        return child | {"metadata": (child["metadata"].get("labels"), annotations), "status": None}

    def _strategy(self, body: Object) -> Strategy:
        return self._kinds.children[self._kind(body)]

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
        fields = ", ".join(_fields_in(error))
        return f"{error.code} {error.reason or 'refused'}" + (f" in {fields}" if fields else "")
    return str(error)


def _fields_in(error: ApiError) -> list[str]:
    return [str(cause["field"]) for cause in error.details.get("causes") or () if cause.get("field")]


def _without_restorer(child: Object, identity: Identity) -> list[Object]:
    """Whoever restored a child owns its fields, and an apply would never remove one that the manifest drops."""
    kept = [each for each in child["metadata"].get("managedFields") or () if each.get("operation") == "Apply"]
    # With no entry at all, the API server would make one up that owns everything.
    label: Object = {"f:metadata": {"f:labels": {f"f:{child_label(identity)}": {}}}}
    entry = {"manager": applier(identity), "operation": "Apply", "apiVersion": child["apiVersion"]}
    return kept or [entry | {"fieldsType": "FieldsV1", "fieldsV1": label}]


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
