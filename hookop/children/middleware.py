"""Adds what sync handlers want to each of the reconciler's replies."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from hookop.assembly import Context
from hookop.children.creation import awaits_results, held_up
from hookop.children.declarations import owned_kinds, sync_handlers
from hookop.children.inputs import answered, could_pass_again, is_revertible
from hookop.children.order import Gates, Release, needing
from hookop.children.owned import OwnedKinds, origin_of, place_of
from hookop.children.sync import SyncResult, SyncRun
from hookop.controller.store import Key
from hookop.core import storage
from hookop.core.churn import Churn
from hookop.core.conditions import patched, timeless
from hookop.core.converted import why_unconverted
from hookop.core.copying import replace
from hookop.core.declarations import Reason
from hookop.core.documents import Object, TooDeepError, annotations_of, encode_within_limit, version_of
from hookop.core.picks import Pick
from hookop.core.progress import Attempts
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.core.sync_status import SyncStatus
from hookop.handlers.verdict import ReadsOthers
from hookop.part import Part, Which, everything, nothing
from hookop.protocol import (
    CustomizeReply,
    CustomizeRequest,
    Reconcile,
    ReconcileReply,
    ReconcileRequest,
    applied,
    ungrouped,
)
from hookop.reconciler.related import rules_for
from hookop.tasks import KeyedTasks

# With the reconciler's own 2 s, still well inside the 10 that a caller over HTTP waits.
_PATIENCE = 2.0
_SOON = 0.05
# For how long a result that came late waits to be collected.
_KEPT_SECONDS = 600
_MARK = "The sync handlers are working on a change"


@dataclass(frozen=True, slots=True)
class _Answer:
    result: SyncResult
    status: SyncStatus
    """With all that the handlers were shown, which may be older than the object that collects it."""


@dataclass(slots=True)
class _PendingSync:
    task: asyncio.Task[_Answer]
    about: SyncStatus
    inputs: object
    held: bool = False
    """Its answer waits for the mark to be stored."""

    def is_for(self, snapshot: Snapshot, inputs: object) -> bool:
        return self.inputs == inputs and self.about.is_about(snapshot)


class SyncMiddleware(Part, ReadsOthers):
    def __init__(self, context: Context, inner: Reconcile, wakes: Callable[[Resource, Object], int]) -> None:
        """`wakes` counts the changes to what an object's filters have read."""
        self._context, self._inner, self._wakes = context, inner, wakes
        self.take_up()
        self._churn: Churn[Pick | None] = Churn()
        self._pending: dict[str, _PendingSync] = {}
        self._tasks: KeyedTasks[Key] = KeyedTasks()
        self._draining: Which = nothing

    def take_up(self) -> None:
        catalog, picker = self._context.catalog, self._context.picker
        self._handlers, self._owned = sync_handlers(catalog, picker), owned_kinds(catalog, picker)
        self.kinds_read = {parent: [*each.children, *each.related] for parent, each in self._owned.items()}

    def owned(self) -> list[OwnedKinds]:
        return list(self._owned.values())

    async def __call__(self, request: ReconcileRequest, /) -> ReconcileReply:
        body, children, related = request.object, ungrouped(request.attachments), ungrouped(request.related)
        for observer in self._context.executor.observers:
            observer.fetched(body["metadata"]["uid"], children, related)
        reply = await self._inner(request)
        if request.finalizing:
            if pending := self._pending.pop(body["metadata"]["uid"], None):
                grace = self._context.executor.settings.execution.cancellation_grace
                asyncio.get_running_loop().call_later(grace, pending.task.cancel)
            return reply
        handlers = self._context.catalog.for_object(body)
        if not handlers or handlers.resource not in self._handlers:
            if (key := self._context.identity.keys(body).sync) in annotations_of(body):
                reply.annotations[key] = None  # from a version of the operator that had sync handlers
            return reply
        if why_unconverted(body):  # the reconciler has reported it, and its children stay as they are
            self._order(self._run(handlers.resource, body, children, related), SyncResult(), request, reply)
            return reply
        # With the results that this very reply stores, so that children can be made from them at once.
        if (status := applied(body, reply.orders.changes).get("status")) is not None:
            body = body | {"status": status}
        run = self._run(handlers.resource, body, children, related)
        draining = self._draining(*run.target.key)
        if any(Reason.CREATE in handler.reasons for handler in handlers.changing):
            run = replace(run, awaits_results=awaits_results(run.snapshot, reply, draining=draining))
        answer = None
        with contextlib.suppress(TooDeepError):  # the reconciler has reported it
            encode_within_limit(request.object)
            if handlers.sync_waits:
                run = replace(run, waiting=held_up(run, handlers, reply, draining=draining))
            answer = None if run.paused else await self._answer(run, request, reply)
            answer = None if run.paused else answer  # it may have been paused meanwhile
            if answer and answer.result.marks:
                release = self._release(run, answer.result, request)
                children_seen = needing(answer.status.children, release.ready)
                answer = replace(answer, status=replace(answer.status, children=children_seen))
            if not run.paused or run.snapshot.keys.progress in reply.annotations:
                self._record(run, answer, reply, has_change_handlers=bool(handlers.changing))
        self._order(run, answer.result if answer else SyncResult(), request, reply)
        return reply

    async def customize(self, request: CustomizeRequest, /) -> CustomizeReply:
        context, body = self._context, request.parent
        if not ((handlers := context.catalog.for_object(body)) and context.scope.covers(body)):
            return CustomizeReply()
        rules = rules_for(context.executor, context.picker, handlers, body) if handlers.picking else []
        if handlers.resource in self._handlers and not body["metadata"].get("deletionTimestamp"):
            rules += await self._run(handlers.resource, body, [], []).picks()
        return CustomizeReply(related_resources=list({rule.model_dump_json(): rule for rule in rules}.values()))

    async def hand_over(self, which: Which) -> None:
        self._draining, grace = which, self._context.executor.settings.execution.shutdown_grace
        for task in (task for task, key in self._tasks.items() if which is not everything and which(*key)):
            asyncio.get_running_loop().call_later(grace, task.cancel)

    def is_busy(self, which: Which) -> bool:
        return any(which(*key) for key in self._tasks.values())

    def resume(self, kept: Which) -> None:
        self._draining = nothing

    def abort(self) -> None:
        for pending in self._pending.values():
            pending.task.cancel()

    def _run(self, resource: Resource, body: Object, children: list[Object], related: list[Object]) -> SyncRun:
        context, executor = self._context, self._context.executor
        snapshot = Snapshot(body, context.identity, executor.redact)
        target = executor.target(resource, body, *children, *related)
        handlers = self._handlers[resource]
        return SyncRun(executor, handlers, snapshot, target, context.picker, children, related, context.pauses)

    async def _answer(self, run: SyncRun, request: ReconcileRequest, reply: ReconcileReply) -> _Answer | None:
        """One run per object at a time. A slow one is collected by a later call, so it outlives any timeout."""
        snapshot, others = run.snapshot, (*run.children, *run.related)
        uid, wakes = snapshot.uid, self._wakes(run.target.resource, request.object)
        inputs = snapshot.body.get("status"), [version_of(body) for body in others], wakes, run.waiting, run.handlers
        if (pending := self._pending.get(uid)) and pending.held and not pending.is_for(snapshot, inputs):
            pending = None
        is_storing = reply.orders.changes or snapshot.keys.progress in reply.annotations
        if pending is None and not is_storing and self._draining(*run.target.key):
            return None  # or steady edits would keep a stop or a hand-over from ending
        if pending is None:
            task = self._tasks.spawn(Key(*run.target.key), self._in_turn(run, request))
            run.executor.syncing.add(uid)
            task.add_done_callback(lambda _: run.executor.syncing.discard(uid))
            pending = self._pending[uid] = _PendingSync(task, SyncStatus.of(snapshot, {}), inputs)
        await asyncio.wait([pending.task], timeout=_PATIENCE)
        if not pending.task.done():
            self._keep(uid, pending, reply)
            reply.orders.running |= self._context.scope.capped  # which keeps the worker
            if (stored := SyncStatus.on(snapshot)) and could_pass_again(stored, run):
                _mark(snapshot, stored, reply)
            return None
        self._drop(uid, pending)
        if (
            pending.task.cancelled()
            or not pending.about.is_about(snapshot)
            or run.is_new_to(pending.task.result().result)
        ):
            reply.resync_within(_SOON)
            return None
        answer, stored = pending.task.result(), SyncStatus.on(snapshot)
        if pending.inputs != inputs:
            reply.resync_within(_SOON)
        # Metacontroller writes children after the annotation, which says that they are awaited.
        if (
            stored
            and request.report.acknowledges
            and _must_mark(stored, answer, run, self._release(run, answer.result, request))
        ):
            if pending.inputs == inputs:
                _mark(snapshot, stored, reply)
                pending.held = reply.orders.preparing = True
                self._keep(uid, pending, reply)
            return None
        return answer

    async def _in_turn(self, run: SyncRun, request: ReconcileRequest) -> _Answer:
        if not all(handler.declaration.signature.is_async for handler in run.handlers):
            backlog = bool(
                request.report.listed and (last := SyncStatus.on(run.snapshot)) and last.is_about(run.snapshot)
            )
            await run.executor.threads.line.wait(asyncio.get_running_loop().create_future(), backlog=backlog)
        result = await run.result(request.report)
        return _Answer(result, answered(self._context, self._owned[run.target.resource], run, result, request))

    def _keep(self, uid: str, pending: _PendingSync, reply: ReconcileReply) -> None:
        self._pending.setdefault(uid, pending)
        asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._drop, uid, pending)
        reply.resync_within(_SOON)

    def _drop(self, uid: str, pending: _PendingSync) -> None:
        if self._pending.get(uid) is pending and pending.task.done():
            del self._pending[uid]

    def _record(
        self, run: SyncRun, answer: _Answer | None, reply: ReconcileReply, *, has_change_handlers: bool
    ) -> None:
        """The annotation goes into the same write as progress, so neither makes the object look converged alone."""
        snapshot = run.snapshot
        key, stored = snapshot.keys.sync, SyncStatus.on(snapshot)
        if answer is None:
            if stored is None:
                waiting = {handler.id: Attempts() for handler in run.handlers}
                version = snapshot.body["apiVersion"]
                reply.annotations[key] = str(SyncStatus(uid=snapshot.uid, handlers=waiting, api_version=version))
            return
        result, status, with_progress = answer.result, answer.status, snapshot.keys.progress in reply.annotations
        if not result.outcomes and not _is_handled(snapshot, reply):
            if key in snapshot.annotations:
                reply.annotations[key] = None
            return
        if not (result.outcomes or stored or status.status or with_progress or key in snapshot.annotations):
            return  # that all were left out is worth no write of its own
        has_progress = snapshot.progress_text or with_progress
        if has_change_handlers and not has_progress and (reply.resync_after_seconds or self._draining(*run.target.key)):
            status = replace(status, digest="")  # the other handlers have yet to be heard
        before, now = stored.inputs if stored else {}, run.executor.clock()
        inputs, quiet_in = self._churn.damped(snapshot.uid, status.inputs, before, _gist(result), now)
        status = replace(status, status=inputs.get(None), related={pick: inputs[pick] for pick in status.related})
        if quiet_in:
            reply.resync_within(quiet_in)
        if stored and result.outcomes:  # whoever writes the children says how they fared
            awaited = tuple(note for note in stored.awaited if note != _MARK)
            status = replace(status, unapplied=stored.unapplied, awaited=awaited)
        if stored and not with_progress and stored == replace(status, api_version=None, skipped=(), children={}):
            status = stored  # an earlier release's is brought up to date only by a write that is due anyway
        if str(status) != snapshot.annotations.get(key):
            reply.annotations[key] = str(status)
        for due in (outcome.due for outcome in result.outcomes.values() if outcome.due):
            reply.resync_within(max(due - now, _SOON))

    def _release(self, run: SyncRun, result: SyncResult, request: ReconcileRequest) -> Release:
        """By the children as they are now, which may be newer than those that a slow handler was shown."""
        owned, own_loop = self._owned[run.target.resource], request.report.acknowledges
        gates = Gates(run.snapshot.identity, owned, run.snapshot.body, run.children, sees_drift=own_loop)
        return gates.release(result.manifests, result.marks)

    def _order(self, run: SyncRun, result: SyncResult, request: ReconcileRequest, reply: ReconcileReply) -> None:
        body, orders, release = run.snapshot.body, reply.orders, self._release(run, result, request)
        reply.attachments = release.manifests
        orders.waiting = [note for notes in release.waiting.values() for note in notes] if result.marks else None
        orders.patch = {key: part for key, part in result.patch.items() if patched(body, {key: part}) != body}
        orders.synced, orders.pick_again, orders.redacted = (
            bool(result.outcomes),
            orders.pick_again or result.unasked,
            bool(run.snapshot.redact),
        )
        orders.prune, orders.held = run.fates(result, release.waiting)


def _must_mark(stored: SyncStatus, answer: _Answer, run: SyncRun, release: Release) -> bool:
    """Whether the answer writes something, while a revert could still make the stored annotation true again."""
    result, identity, body = answer.result, run.snapshot.identity, run.snapshot.body
    if not is_revertible(stored, answer.status):
        return False
    origins = {place_of(child): origin_of(child, identity) for child in run.children}
    return (
        any(origins.get(place_of(manifest)) != origin_of(manifest, identity) for manifest in release.manifests)
        or any(run.fates(result, release.waiting)[0])
        or patched(body, result.patch) != body
    )


def _mark(snapshot: Snapshot, stored: SyncStatus, reply: ReconcileReply) -> None:
    reply.annotations[snapshot.keys.sync] = str(replace(stored, awaited=(_MARK,)))


def _is_handled(snapshot: Snapshot, reply: ReconcileReply) -> bool:
    """Whether its progress, once the reply is stored, can make it look converged."""
    try:
        stored = storage.load_own(reply.annotations.get(snapshot.keys.progress, snapshot.progress_text), snapshot.uid)
    except storage.UnreadableProgressError:
        return False
    return bool(stored and not stored.progress.ignored)


def _gist(result: SyncResult) -> object:
    return result.manifests, timeless(result.patch), {key: outcome.state for key, outcome in result.outcomes.items()}
