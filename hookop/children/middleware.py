"""Adds what sync handlers want to each of the reconciler's replies."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hookop.assembly import Context
from hookop.children.declarations import owned_kinds, sync_handlers
from hookop.children.owned import ungrouped
from hookop.children.sync import SyncResult, SyncRun
from hookop.core.documents import Object, TooDeepError, annotations_of, encode_within_limit, merged
from hookop.core.progress import Attempts
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.core.sync_status import SyncStatus
from hookop.part import Part
from hookop.protocol import CustomizeReply, CustomizeRequest, Reconcile, ReconcileReply, ReconcileRequest, applied

# With the reconciler's own 2 s, still well inside the 10 that a caller over HTTP waits.
_PATIENCE = 2.0
_SOON = 0.05
# For how long a result that came late waits to be collected.
_KEPT_SECONDS = 600


@dataclass(frozen=True, slots=True)
class _PendingSync:
    task: asyncio.Task[SyncResult]
    about: SyncStatus
    inputs: object


class SyncMiddleware(Part):
    def __init__(self, context: Context, inner: Reconcile, served: Sequence[Resource]) -> None:
        self._context, self._inner = context, inner
        self._handlers = sync_handlers(context.catalog, served)
        self.owned = [owned_kinds(parent, each) for parent, each in self._handlers.items()]
        self._pending: dict[str, _PendingSync] = {}
        self._draining = False

    async def __call__(self, request: ReconcileRequest, /) -> ReconcileReply:
        reply, body = await self._inner(request), request.object
        if request.finalizing:
            return reply
        handlers = self._context.catalog.for_object(body)
        if not handlers or handlers.resource not in self._handlers:
            if (key := self._context.identity.keys(body).sync) in annotations_of(body):
                reply.annotations[key] = None  # from a version of the operator that had sync handlers
            return reply
        # With the results that this very reply stores, so that children can be made from them at once.
        if (status := applied(body, reply.orders.changes).get("status")) is not None:
            body = body | {"status": status}
        run = self._run(handlers.resource, body, ungrouped(request.attachments), ungrouped(request.related))
        result = None
        with contextlib.suppress(TooDeepError):  # the reconciler has reported it
            encode_within_limit(request.object)
            result = await self._result(run, request, reply)
            self._record(run, result, reply, has_change_handlers=bool(handlers.changing))
        self._order(run, result or SyncResult(), reply)
        return reply

    async def customize(self, request: CustomizeRequest, /) -> CustomizeReply:
        handlers = self._context.catalog.for_object(request.parent)
        if not handlers or handlers.resource not in self._handlers or not self._context.scope.covers(request.parent):
            return CustomizeReply()
        return CustomizeReply(related_resources=await self._run(handlers.resource, request.parent, [], []).picks())

    async def drain(self) -> None:
        self._draining = True

    def abort(self) -> None:
        for pending in self._pending.values():
            pending.task.cancel()

    def _run(self, resource: Resource, body: Object, children: list[Object], related: list[Object]) -> SyncRun:
        context, executor = self._context, self._context.executor
        snapshot = Snapshot(body, context.identity, executor.redact)
        target = executor.target(resource, body, *children, *related)
        return SyncRun(executor, self._handlers[resource], snapshot, target, context.scope.covers, children, related)

    async def _result(self, run: SyncRun, request: ReconcileRequest, reply: ReconcileReply) -> SyncResult | None:
        """One run per object at a time. A slow one is collected by a later call, so it outlives any timeout."""
        uid, others = run.snapshot.uid, (*run.children, *run.related)
        inputs = run.snapshot.body.get("status"), [body["metadata"].get("resourceVersion") for body in others]
        if (pending := self._pending.get(uid)) is None:
            task = asyncio.create_task(self._in_turn(run, request))
            pending = self._pending[uid] = _PendingSync(task, SyncStatus.of(run.snapshot, {}), inputs)
        await asyncio.wait([pending.task], timeout=_PATIENCE)
        if not pending.task.done():
            asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._drop, uid, pending)
            reply.resync_within(_SOON)
            reply.orders.running |= self._context.scope.capped  # which keeps the worker
            return None
        self._drop(uid, pending)
        current = pending.about.is_about(run.snapshot) and not pending.task.cancelled()
        if not current or pending.inputs != inputs:
            reply.resync_within(_SOON)
        return pending.task.result() if current else None

    async def _in_turn(self, run: SyncRun, request: ReconcileRequest) -> SyncResult:
        if not all(handler.declaration.signature.is_async for handler in run.handlers):
            backlog = bool(
                request.report.listed and (last := SyncStatus.on(run.snapshot)) and last.is_about(run.snapshot)
            )
            await run.executor.threads.line.wait(asyncio.get_running_loop().create_future(), backlog=backlog)
        return await run.result(request.report)

    def _drop(self, uid: str, pending: _PendingSync) -> None:
        if self._pending.get(uid) is pending and pending.task.done():
            del self._pending[uid]

    def _record(
        self, run: SyncRun, result: SyncResult | None, reply: ReconcileReply, *, has_change_handlers: bool
    ) -> None:
        """The annotation goes into the same write as progress, so neither makes the object look converged alone."""
        snapshot = run.snapshot
        key, stored = snapshot.keys.sync, SyncStatus.on(snapshot)
        if result is None:
            if stored is None:
                waiting = {handler.id: Attempts() for handler in run.handlers}
                reply.annotations[key] = str(SyncStatus(uid=snapshot.uid, handlers=waiting))
            return
        if not result.outcomes:
            if key in snapshot.annotations:
                reply.annotations[key] = None
            return
        status = SyncStatus.of(snapshot, result.outcomes)
        has_progress = snapshot.progress_text or snapshot.keys.progress in reply.annotations
        if has_change_handlers and not has_progress and (reply.resync_after_seconds or self._draining):
            status = replace(status, digest="")  # the other handlers have yet to be heard
        if stored:  # whoever writes the children says how they fared
            status = replace(status, unapplied=stored.unapplied, awaited=stored.awaited)
        if str(status) != snapshot.annotations.get(key):
            reply.annotations[key] = str(status)
        for due in (outcome.due for outcome in result.outcomes.values() if outcome.due):
            reply.resync_within(max(due - run.executor.clock(), _SOON))

    def _order(self, run: SyncRun, result: SyncResult, reply: ReconcileReply) -> None:
        body, orders = run.snapshot.body, reply.orders
        reply.attachments = [manifest for each in result.manifests.values() for manifest in each]
        orders.patch = {key: part for key, part in result.patch.items() if merged(body, {key: part}) != body}
        orders.synced, orders.pick_again, orders.redacted = (
            bool(result.outcomes),
            result.unasked,
            bool(run.snapshot.redact),
        )
        orders.prune = [child["metadata"]["uid"] for child in run.unwanted(result)]
