"""Taking objects over from kopf, and keeping them in a state that kopf can take back."""

import contextlib
from collections.abc import Iterator

from hookop.assembly import Context
from hookop.compat.annotations import Prefixed, marker
from hookop.compat.import_progress import Legacy, converted
from hookop.compat.paths import without
from hookop.compat.progress import flattened
from hookop.compat.settings import Persistence
from hookop.core import storage
from hookop.core.annotations import MAX_ANNOTATION_BYTES, annotation_bytes
from hookop.core.documents import Object, TooDeepError, annotations_of, encode_within_limit, merged
from hookop.core.progress import Progress
from hookop.core.redaction import secret_paths
from hookop.core.snapshot import Snapshot
from hookop.core.status import HandlerState
from hookop.core.trust import Doubt
from hookop.core.verdict import status_from
from hookop.handlers.catalog import ResourceHandlers
from hookop.handlers.types import Body, Patch
from hookop.logs import ObjectLogger
from hookop.protocol import Change, Reconcile, ReconcileReply, ReconcileRequest
from hookop.reconciler.matcher import Matcher

_CHANGE_ID = "kopf-state"
_UNFINISHED = (HandlerState.PENDING, HandlerState.RETRYING)
# kopf's copy of the essence never takes the room that progress may come to need.
_ROOM = MAX_ANNOTATION_BYTES - storage.MAX_BYTES - 1024


class Takeover:
    """Wraps the reconciler. All that it writes goes with a write of progress, and depends on the same tests."""

    def __init__(self, context: Context, persistence: Persistence, reconcile: Reconcile) -> None:
        self._context, self._reconcile = context, reconcile
        self._diffbase, self._progress = persistence.diffbase_storage, persistence.progress_storage
        self._markers = {key: value for prefix in prefixes(persistence) for key, value in marker(prefix).items()}
        self._complaints: dict[str, str] = {}

    async def __call__(self, request: ReconcileRequest, /) -> ReconcileReply:
        body, report = request.object, request.report
        handlers = self._context.catalog.for_object(body)
        if report.gone:
            self._complaints.pop(body["metadata"]["uid"], None)
        if report.gone or handlers is None or not handlers.changing:
            return await self._reconcile(request)
        key, reply = self._context.identity.keys(body).progress, None
        # What appeared after the first list is new, whichever annotations it was copied with.
        if report.listed and key not in annotations_of(body):
            reply = self._take_over(request, handlers)
        reply = reply or await self._reconcile(request)
        if text := reply.annotations.get(key):
            reply.annotations |= _missing(body, marker(self._context.identity.prefix))
            if _CHANGE_ID not in report.rejected:
                with self._users_storage(body, "Cannot update kopf's state, so kopf would repeat this cycle"):
                    self._keep_way_back(body, storage.load(text).progress, handlers, reply)
        return reply

    def _take_over(self, request: ReconcileRequest, handlers: ResourceHandlers) -> ReconcileReply | None:
        markers = _missing(body := request.object, self._markers)
        if doubt := Doubt.of(self._snapshot(body), None, None):  # a counter that came with a copy is no rollback
            markers |= doubt.annotations
        # With the markers, as they change what the essence is.
        snapshot = self._snapshot(merged(body, {"metadata": {"annotations": markers}}))
        if not self._concerns(snapshot, handlers):
            return None
        recovery_hint = "Repair it, or remove it to have the object created again"
        with self._users_storage(body, f"kopf's state is unreadable, so no handler runs. {recovery_hint}"):
            shown = Body(snapshot.body)
            legacy = Legacy(
                self._diffbase.fetch(body=shown),
                self._essence(shown, handlers),
                lambda key: self._progress.fetch(key=key, body=shown),
            )
            if (progress := converted(snapshot, legacy, handlers.changing)) is None:
                return None
            room = MAX_ANNOTATION_BYTES - annotation_bytes(snapshot.annotations) - 1024
            annotations: dict[str, str | None] = {**markers, snapshot.keys.progress: storage.dump(progress, 1, room)}
            ObjectLogger(body).info("Taking over from kopf")
            return request.reply(annotations=annotations, preparing=True)
        # Delete handlers need no base, and an object must be able to go.
        return None if snapshot.terminating else request.reply()

    def _concerns(self, snapshot: Snapshot, handlers: ResourceHandlers) -> bool:
        if snapshot.terminating:
            return snapshot.has_finalizer
        try:
            encode_within_limit(snapshot.body)
        except TooDeepError:
            return False  # the reconciler says so
        executor = self._context.executor
        matcher = Matcher(executor, executor.target(handlers.resource, snapshot.body), snapshot)
        return any(map(matcher.follow, handlers.changing))

    def _keep_way_back(
        self, body: Object, progress: Progress, handlers: ResourceHandlers, reply: ReconcileReply
    ) -> None:
        """When every handler has finished, end the cycle as kopf would have."""
        snapshot = self._snapshot(merged(body, {"metadata": {"annotations": reply.annotations}}))
        if snapshot.terminating or not progress.created or progress.ignored:
            return
        if any(handler.state in _UNFINISHED for handler in status_from(snapshot, progress).handlers):
            return
        shown, patch = Body(snapshot.body), Patch()
        essence = self._essence(shown, handlers)
        for path in list(secret_paths(essence, (), snapshot.redact)):
            essence = without(essence, path)
        if essence != self._diffbase.fetch(body=shown):
            self._diffbase.store(body=shown, patch=patch, essence=essence)
            grown = snapshot.annotations | patch.metadata.annotations
            if annotation_bytes({key: value or "" for key, value in grown.items()}) > _ROOM:
                # To kopf this reads as created, and updated since.
                self._diffbase.store(body=shown, patch=patch, essence={})
        for handler in handlers.changing:
            if record := self._progress.fetch(key=handler.id, body=shown):
                for key in (handler.id, *(record.get("subrefs") or ())):
                    self._progress.purge(key=key, body=shown, patch=patch)
        self._progress.touch(body=shown, patch=patch, value=None)
        reply.annotations |= patch.metadata.annotations
        if patch.status:
            reply.orders.changes.append(Change(id=_CHANGE_ID, status=patch.status))

    def _essence(self, body: Body, handlers: ResourceHandlers) -> Object:
        # kopf tracks the fields of all its handlers, also those of timers and event handlers.
        fields = list(dict.fromkeys(each.path for each in handlers.declarations if each.path))
        return self._progress.clear(essence=self._diffbase.build(body=body, extra_fields=fields))

    def _snapshot(self, body: Object) -> Snapshot:
        return Snapshot(body, self._context.identity, self._context.executor.redact)

    @contextlib.contextmanager
    def _users_storage(self, body: Object, consequence: str) -> Iterator[None]:
        """Anyone can write kopf's annotations, and a storage may be the operator's own code."""
        try:
            yield
        except Exception as error:
            uid, complaint = body["metadata"]["uid"], f"{consequence}: {type(error).__name__}: {error}"
            if self._complaints.get(uid) != complaint:
                self._complaints[uid] = complaint
                ObjectLogger(body).error("%s", complaint)


def prefixes(persistence: Persistence) -> list[str]:
    storages = flattened(persistence.diffbase_storage, persistence.progress_storage)
    return [each.prefix for each in storages if isinstance(each, Prefixed)]


def _missing(body: Object, annotations: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in annotations.items() if key not in annotations_of(body)}
