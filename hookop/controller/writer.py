"""Storing a reply: status first, progress last, and each write only on the object that it was meant for."""

from collections.abc import Iterable, Iterator, Sequence

from hookop.core.annotations import Identity
from hookop.core.conditions import PATH, resolved, set_by
from hookop.core.documents import Object, annotations_of, merged, version_of
from hookop.core.managers import own_finalizers, tracking
from hookop.core.patches import Operation, conflicts, expect, from_merge_patch, overwritten, unchanged
from hookop.core.resources import Resource
from hookop.kube.client import Client
from hookop.kube.errors import ApiError
from hookop.protocol import Change, ExactChange, LoopReport, ReconcileReply

_ANNOTATIONS, _FINALIZERS = ("metadata", "annotations"), ("metadata", "finalizers")


class OutdatedError(Exception):
    """The object is no longer what the reply was made for: ask again with the newer one."""


class GoneError(Exception):
    pass


class Writer:
    """Applies one reply. `body` is always the latest state that it has seen."""

    def __init__(
        self, client: Client, identity: Identity, resource: Resource, body: Object, report: LoopReport
    ) -> None:
        self._client, self._identity, self._resource, self._report = client, identity, resource, report
        self._asked_with = self._known = self.body = body
        self._url = resource.url(body["metadata"].get("namespace"), body["metadata"]["name"])
        self._replaced: Iterable[str] = ()
        self._newer: Object = {}
        """What the reconciler has itself written since the request."""

    async def store(self, reply: ReconcileReply) -> None:
        orders = reply.orders
        if not (orders.changes or reply.annotations or orders.health or self._finalizer(orders.finalizer)):
            return None
        self._replaced, self._newer = reply.annotations, {"status": orders.status_now} if orders.status_now else {}
        try:
            await self._store(orders.changes, reply.annotations, orders.finalizer, orders.health)
        except ApiError as error:
            waiting = [change for change in orders.changes if change.id not in self._report.stored]
            if orders.health and _may_be_the_content(error):  # it must never hold up progress
                orders.changes, orders.health = waiting, None
                return await self.store(reply)
            if not waiting or not _may_be_the_content(error):
                raise
            await self._sort_out(waiting, reply.annotations)

    async def patch(self, patch: Object) -> None:
        """Store a merge patch that no record depends on. `body` stays the same object if that changes nothing."""
        before, apart = self.body, "status" in self._resource.subresources
        if apart and "status" in patch:
            await self._write([{"status": patch["status"]}], subresource="status")
        if rest := {key: value for key, value in patch.items() if key != "status" or not apart}:
            await self._write([rest], stamped=True)
        if version_of(self.body) == version_of(before):  # as when the schema drops the field
            self.body = before

    async def _store(
        self,
        changes: Sequence[Change],
        annotations: dict[str, str | None],
        finalizer: bool | None,
        health: Object | None = None,
    ) -> None:
        statuses = [{"status": status} for status in (*(change.status for change in changes), health) if status]
        apart = "status" in self._resource.subresources
        exact = [{"status": each.status} for each in changes if isinstance(each, ExactChange) and each.status]
        tests = [unchanged(self._asked_with, path) for each in exact for path, _ in overwritten(self._asked_with, each)]
        if statuses and apart:
            await self._write(statuses, tests=tests, subresource="status")
        if patches := [change.patch for change in changes if change.patch]:
            await self._write(patches, stamped=True)
        # What is stored is reported at once, so that a failure further on does not write it twice.
        self._report.stored.extend(change.id for change in changes if apart or not change.status)
        last = [] if apart else statuses
        if annotations:
            last.append({"metadata": {"annotations": annotations}})
        extra = self._finalizer(finalizer)
        if annotations or extra:
            extra += tracking(self.body, self._identity)
        await self._write(last, tests=() if apart else tests, extra=extra)
        self._report.stored.extend(change.id for change in changes if change.status and not apart)

    async def _sort_out(self, changes: Sequence[Change], annotations: dict[str, str | None]) -> None:
        """Tell a change that can never be stored from a time when nothing can, and store the others."""
        await self._write([{"metadata": {"annotations": annotations}}], dry_run=True)
        for change in changes:
            try:
                await self._store([change], {}, None)
            except ApiError as error:
                if not _may_be_the_content(error):
                    raise
                self._report.rejected[change.id] = error.message
        raise OutdatedError  # progress must first say which handlers failed

    async def _write(
        self,
        patches: Sequence[Object],
        *,
        tests: Sequence[Operation] = (),
        extra: Sequence[Operation] = (),
        subresource: str | None = None,
        stamped: bool = False,
        dry_run: bool = False,
    ) -> None:
        if not patches and not extra:
            return
        # A JSON patch, because a merge patch's uid is not checked on a custom resource's status. It depends on
        # the annotations that it replaces and not on the resourceVersion, or a busy object would starve.
        before = annotations_of(self._asked_with)
        operations = [expect(("metadata", "uid"), self.body["metadata"]["uid"]), *tests]
        if "annotations" in self.body["metadata"]:
            operations += [expect((*_ANNOTATIONS, key), before.get(key)) for key in self._replaced]
        elif self._replaced:
            operations.append(expect(_ANNOTATIONS, None))
        if stamped:
            operations += self._unedited(patches)
        expected = self.body | self._newer if self.body is self._asked_with else self.body
        if any(map(set_by, patches)):  # the list is written whole, so it must be the one that they were merged into
            operations.append(unchanged(expected, PATH))
        for each in patches:
            patch = resolved(expected, each)
            operations += from_merge_patch(expected, patch)
            expected = merged(expected, patch)
        manager = f"{self._identity.manager}.handlers" if stamped else self._identity.manager
        query = {"fieldManager": manager, **({"dryRun": "All"} if dry_run else {})}
        try:
            written = await self._client.patch(
                "/".join(filter(None, (self._url, subresource))), [*operations, *extra], query
            )
        except ApiError as error:
            if error.outdated:
                await self._explain()
            raise
        if not dry_run:
            self.body = written
        for patch in patches if stamped else ():
            self._known = merged(self._known, resolved(self._known, patch))

    def _unedited(self, patches: Sequence[Object]) -> Iterator[Operation]:
        """Tests that what handlers' patches replace is as it was in the request, but for this writer's own writes."""
        for patch in patches:
            patch = {key: value for key, value in patch.items() if key != "status"}
            if self.body is not self._known and conflicts(self.body, patch, [self._known]):
                raise OutdatedError  # an earlier write's answer has brought the edit
            for path, _ in overwritten(self.body, patch):
                yield unchanged(self.body, path)

    async def _explain(self) -> None:
        """A failed test is a bare 422, so look at the object to tell it from a patch that is wrong."""
        fresh = await self._client.find(self._url)
        if fresh is None or fresh["metadata"]["uid"] != self.body["metadata"]["uid"]:
            raise GoneError
        seen, self.body = self.body, fresh
        if version_of(fresh) != version_of(seen):
            raise OutdatedError

    def _finalizer(self, wanted: bool | None) -> list[Operation]:
        name, metadata = self._identity.keys(self.body).finalizer, self.body["metadata"]
        present: list[str] = metadata.get("finalizers") or []
        if wanted is None or (wanted and metadata.get("deletionTimestamp")) or present == [name] * wanted:
            return []
        own = own_finalizers(self.body, self._identity)  # one of an earlier name goes too
        finalizers = [each for each in present if each not in own or (wanted and each == name)]
        finalizers += [name] * (wanted and name not in present)
        if finalizers == present:
            return []
        # The list is tested first: others may be changing it too.
        return [
            expect(_FINALIZERS, metadata.get("finalizers")),
            {"op": "add", "path": "/metadata/finalizers", "value": finalizers},
        ]


def _may_be_the_content(error: ApiError) -> bool:
    if error.code == 403 and " cannot patch " in error.message:
        return False  # RBAC, which is about the operator and not about this change
    denied = "denied the request" in error.message or "denied request" in error.message
    return denied or error.code in (400, 403, 409, 413, 422) or "request is too large" in error.message
