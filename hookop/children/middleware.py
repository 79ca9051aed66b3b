"""Adds what sync handlers want to each of the reconciler's replies."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import orjson

from hookop.children.declarations import SyncHandler, owned_kinds
from hookop.children.owned import OwnedKinds, Strategy, origin_of, place_of, title_under, ungrouped
from hookop.children.sync import FamilySubject, SyncResult, SyncRun
from hookop.core.annotations import Identity
from hookop.core.documents import Object, TooDeepError, encode_within_limit, lookup, merged
from hookop.core.essence import parse_field
from hookop.core.progress import Attempts
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.core.sync_status import SyncStatus, abridged
from hookop.handlers.catalog import ResourceHandlers
from hookop.protocol import CustomizeReply, CustomizeRequest, Reconcile, ReconcileReply, ReconcileRequest, RelatedRule
from hookop.reconciler.outbox import applied
from hookop.reconciler.passes import Services
from hookop.reconciler.reconciler import Reconciler

# With the reconciler's own 2 s, still well inside Metacontroller's 10.
_PATIENCE = 2.0
_SOON = 0.05
# For how long an answer that came late waits to be collected.
_KEPT_SECONDS = 600
_PICK_AGAIN_SECONDS = 1.0
_OTHER_PICKS = "A sync handler waits: Metacontroller keeps its earlier related= picks until metadata.generation changes"
_LAST_APPLIED = "metacontroller.k8s.io/last-applied-configuration"


@dataclass(frozen=True, slots=True)
class _PendingSync:
    task: asyncio.Task[SyncResult]
    about: SyncStatus
    inputs: object


class SyncMiddleware:
    def __init__(
        self,
        inner: Reconcile,
        reconciler: Reconciler,
        handlers: Mapping[Resource, Sequence[SyncHandler]],
        identity: Identity,
        services: Services,
        covers: Callable[[Object], bool],
    ) -> None:
        self._inner, self._reconciler, self._handlers = inner, reconciler, handlers
        self._identity, self._services, self._covers = identity, services, covers
        self._families = {parent: owned_kinds(parent, each) for parent, each in handlers.items()}
        self._redact = [parse_field(path) for path in services.environment.settings.persistence.redact]
        self._questions: dict[str, _PendingSync] = {}
        self._customized: dict[str, tuple[int | None, list[RelatedRule]]] = {}
        """By uid, the generation and the rules last given. Metacontroller does not say which it went by."""
        self.draining = False

    async def __call__(self, request: ReconcileRequest, /) -> ReconcileReply:
        reply, body = await self._inner(request), request.object
        key, handlers = self._identity.keys(body).sync, self._reconciler.catalog.for_object(body)
        if request.hookop or request.finalizing:
            self._customized.pop(body["metadata"]["uid"], None)
        if not handlers or handlers.resource not in self._handlers or request.finalizing:
            if request.attachments and not request.hookop:
                reply.attachments = [echo(child) for child in ungrouped(request.attachments)]
            if not request.finalizing and key in (body["metadata"].get("annotations") or ()):
                reply.annotations[key] = None  # from a version of the operator that had sync handlers
            return reply
        asking = self._asking(_as_it_will_be(request, reply), handlers.resource, request)
        answer = None
        with contextlib.suppress(TooDeepError):  # the reconciler has reported it
            encode_within_limit(body)
            answer = await self._answer(asking, request, reply)
            self._record(asking, answer, handlers, request, reply)
        self._order(asking, answer or SyncResult(), request, reply)
        return reply

    async def customize(self, request: CustomizeRequest, /) -> CustomizeReply:
        handlers = self._reconciler.catalog.for_object(request.parent)
        if not handlers or handlers.resource not in self._handlers or not self._covers(request.parent):
            return CustomizeReply()
        asking = self._asking(request.parent, handlers.resource, ReconcileRequest(object=request.parent))
        rules = await asking.rules()
        self._customized[asking.snapshot.uid] = request.parent["metadata"].get("generation"), rules
        return CustomizeReply(related_resources=rules)

    def abort(self) -> None:
        for question in self._questions.values():
            question.task.cancel()

    def _asking(self, body: Object, resource: Resource, request: ReconcileRequest) -> SyncRun:
        snapshot = Snapshot(body, self._identity, self._redact)
        children, related = ungrouped(request.attachments), ungrouped(request.related)
        subject = FamilySubject(snapshot, resource, partial(self._reconciler.memo, snapshot.uid), [*children, *related])
        handlers = self._handlers[resource]
        return SyncRun(self._services, handlers, snapshot, subject, self._covers, children, related, not request.hookop)

    async def _ask(self, asking: SyncRun, request: ReconcileRequest) -> SyncResult:
        return await replace(asking, picked_by=await self._picked_by(asking, request)).answer()

    async def _picked_by(self, asking: SyncRun, request: ReconcileRequest) -> list[RelatedRule]:
        """The rules by which the request's related objects were picked."""
        if request.hookop:
            return request.hookop.picked_by or []
        given = self._customized.get(asking.snapshot.uid)
        if given and given[0] == request.object["metadata"].get("generation"):
            return given[1]
        # An earlier process gave them. Unless it noted otherwise, they are those of the object as it is stored.
        stored = SyncStatus.on(asking.snapshot)
        if stored and stored.is_about(asking.snapshot) and _OTHER_PICKS in stored.awaited:
            return []
        return await self._asking(request.object, asking.subject.resource, request).rules()

    async def _answer(self, asking: SyncRun, request: ReconcileRequest, reply: ReconcileReply) -> SyncResult | None:
        """One question per object at a time. A slow one is collected by a later call, so it outlives any timeout."""
        uid, kin = asking.snapshot.uid, (*asking.children, *asking.related)
        inputs = asking.snapshot.body.get("status"), [body["metadata"].get("resourceVersion") for body in kin]
        if (question := self._questions.get(uid)) is None:
            task = asyncio.create_task(self._ask(asking, request))
            question = self._questions[uid] = _PendingSync(task, SyncStatus.of(asking.snapshot, {}), inputs)
        await asyncio.wait([question.task], timeout=_PATIENCE)
        if not question.task.done():
            asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._drop, uid, question)
            reply.resync_within(_SOON)
            return None
        self._drop(uid, question)
        current = question.about.is_about(asking.snapshot) and not question.task.cancelled()
        if not current or question.inputs != inputs:
            reply.resync_within(_SOON)
        return question.task.result() if current else None

    def _drop(self, uid: str, question: _PendingSync) -> None:
        if self._questions.get(uid) is question and question.task.done():
            del self._questions[uid]

    def _record(
        self,
        asking: SyncRun,
        answer: SyncResult | None,
        handlers: ResourceHandlers,
        request: ReconcileRequest,
        reply: ReconcileReply,
    ) -> None:
        """The annotation goes into the same write as progress, so neither makes the object look converged alone."""
        snapshot = asking.snapshot
        key = snapshot.keys.sync
        if answer is None:
            if SyncStatus.on(snapshot) is None:
                waiting = {handler.id: Attempts() for handler in asking.handlers}
                reply.annotations[key] = str(SyncStatus(uid=snapshot.uid, handlers=waiting))
            return
        if not answer.outcomes:
            if key in snapshot.annotations:
                reply.annotations[key] = None
            return
        synced = SyncStatus.of(snapshot, answer.outcomes)
        has_progress = snapshot.progress_text or snapshot.keys.progress in reply.annotations
        if handlers.changing and not has_progress and (reply.resync_after_seconds or self.draining):
            synced = replace(synced, digest="")  # the other handlers have yet to be heard
        if not request.hookop:
            synced = replace(synced, awaited=abridged(_awaited(asking, answer, self._families[handlers.resource])))
        elif stored := SyncStatus.on(snapshot):  # hookop's own loop says how the children fared
            synced = replace(synced, unapplied=stored.unapplied, awaited=stored.awaited)
        if str(synced) != snapshot.annotations.get(key):
            reply.annotations[key] = str(synced)
        for due in (outcome.due for outcome in answer.outcomes.values() if outcome.due):
            reply.resync_within(max(due - self._services.clock(), _SOON))

    def _order(self, asking: SyncRun, answer: SyncResult, request: ReconcileRequest, reply: ReconcileReply) -> None:
        manifests = [manifest for each in answer.manifests.values() for manifest in each]
        unwanted, kept = _sorted_out(asking, answer)
        body = asking.snapshot.body
        patch = {key: part for key, part in answer.patch.items() if merged(body, {key: part}) != body}
        if orders := reply.hookop:
            reply.attachments, orders.synced, orders.patch = manifests, bool(answer.outcomes), patch
            orders.pick_again, orders.redacted = answer.unasked, bool(asking.snapshot.redact)
            if answer.unasked:
                reply.resync_within(_PICK_AGAIN_SECONDS)
            orders.prune = [
                child["metadata"]["uid"] for child in unwanted if not child["metadata"].get("deletionTimestamp")
            ]
            return
        reply.attachments = manifests + [echo(child) for child in kept]
        reply.labels |= lookup(patch, ("metadata", "labels")) or {}
        reply.annotations |= lookup(patch, ("metadata", "annotations")) or {}
        if "status" in patch:
            reply.status = merged(body.get("status"), patch["status"])


def echo(child: Object) -> Object:
    """The manifest for which Metacontroller leaves a child alone: any other would update or recreate it."""
    with contextlib.suppress(ValueError, TypeError, LookupError):
        last: Object = orjson.loads(child["metadata"]["annotations"][_LAST_APPLIED])
        if place_of(last) == place_of(child):
            return last
    metadata = {key: value for key, value in child["metadata"].items() if key != "managedFields"}
    return {key: value for key, value in child.items() if key != "status"} | {"metadata": metadata}


def _as_it_will_be(request: ReconcileRequest, reply: ReconcileReply) -> Object:
    """With the results that this very reply stores, so that children can be made from them at once."""
    status = applied(request.object, reply.hookop.changes).get("status") if reply.hookop else reply.status
    return request.object if status is None else request.object | {"status": status}


def _sorted_out(asking: SyncRun, answer: SyncResult) -> tuple[list[Object], list[Object]]:
    """Of the children that no handler returned, those to delete and those to leave alone."""
    wanted = {place_of(manifest) for each in answer.manifests.values() for manifest in each}
    unwanted: list[Object] = []
    kept: list[Object] = []
    for child in asking.children:
        if place_of(child) not in wanted:
            # One from a handler that has been renamed or removed may be any other's now.
            heirs = [h for h in asking.handlers if h.id in answer.outcomes and h.kind_of(child)]
            judges = [maker] if (maker := asking.maker_of(child)) else heirs
            # With no origin it only has a copy of the label, as when a handler passes its object's labels on.
            ours = origin_of(child, asking.snapshot.identity) and judges
            (unwanted if ours and all(h.id in answer.manifests for h in judges) else kept).append(child)
    return unwanted, kept


def _awaited(asking: SyncRun, answer: SyncResult, family: OwnedKinds) -> list[str]:
    """Metacontroller does not say how its writes went, so only the children that it shows can."""
    parent, identity = asking.snapshot.body, asking.snapshot.identity
    observed = {place_of(child): child for child in asking.children if not child["metadata"].get("deletionTimestamp")}
    unwanted = [child for child in _sorted_out(asking, answer)[0] if place_of(child) in observed]
    notes = [f"Metacontroller has not deleted {title_under(parent, child)}" for child in unwanted]
    for manifest in (manifest for each in answer.manifests.values() for manifest in each):
        child, kind = observed.get(place_of(manifest)), family.child_kind(manifest)
        updated = kind is not None and family.children[kind] is not Strategy.ON_DELETE
        if child is None or (updated and origin_of(child, identity) != origin_of(manifest, identity)):
            notes.append(f"Metacontroller has not applied {title_under(parent, manifest)}")
    return [*notes, _OTHER_PICKS] if answer.unasked else notes
