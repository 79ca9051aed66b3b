"""`hookop serve`: an operator whose reconciles are asked for, and stored, by a loop in another process.

It still watches, read-only. That fills `cache`, and tells it which objects it has inherited and which are gone,
as Metacontroller never would.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator

from hookop.children.middleware import echo
from hookop.children.owned import OwnedKinds, ungrouped
from hookop.controller.store import Key
from hookop.core.documents import Object
from hookop.core.resources import Resource
from hookop.handlers.arguments import Environment
from hookop.handlers.registry import OperatorRegistry, check_needs_no_loop
from hookop.logs import log
from hookop.manager.manager import Operator
from hookop.options import Options
from hookop.protocol import (
    ChildKind,
    Named,
    Reconcile,
    ReconcileReply,
    ReconcileRequest,
    WatchedKind,
    WatchPlan,
)
from hookop.reconciler.replies import Verdict
from hookop.runtime.children import Children
from hookop.runtime.features import Feature, Parts

# Longer than the caller's watch may lag behind this process's.
_TOMBSTONE_SECONDS = 600
_AFTER_RESTART = 1.0


class Server(Operator):
    def __init__(self, registry: OperatorRegistry, options: Options, environment: Environment | None = None) -> None:
        check_needs_no_loop(registry)
        super().__init__(registry, options, environment)
        children = next(feature for feature in self.features if isinstance(feature, Children))
        children.writes_children = False
        self.features.append(_Served(self.parts, children))


class _Served(Feature):
    def __init__(self, parts: Parts, children: Children) -> None:
        super().__init__(parts)
        self._children = children
        self._inherited: set[str] = set()
        self._deleted: set[str] = set()
        self._draining = False

    async def resolved(self) -> None:
        self.parts.state.username = None  # the loop writes, under an account that is not known here

    def wrap(self, reconcile: Reconcile) -> Reconcile:
        self._inner = reconcile
        self.parts.reconciler.inherits = lambda request: request.object["metadata"]["uid"] in self._inherited
        return self._answer

    @contextlib.asynccontextmanager
    async def reconciling(self) -> AsyncIterator[None]:
        parts = self.parts
        parts.controller.passive = True
        parts.controller.listeners.append(self._seen)
        parts.state.watch_plan = self._plan()
        log.info("Serving: handlers run when `hookop watch` or Metacontroller calls")
        try:
            yield
        finally:
            parts.state.watch_plan = None

    async def draining(self) -> None:
        self._draining = True
        while self.parts.reconciler.has_unstored():  # noqa: ASYNC110 - once in a process's life
            await asyncio.sleep(0.02)

    async def _answer(self, request: ReconcileRequest, /) -> ReconcileReply:
        body, handlers = request.object, self.parts.catalog.for_object(request.object)
        if handlers is None or (request.hookop and request.hookop.gone):
            return await self._inner(request)
        # Metacontroller watches every namespace. And any loop may still bring an object that has been forgotten
        # here, whose handlers would then run again.
        if not self.parts.coverage.covers(body) or body["metadata"]["uid"] in self._deleted:
            reply = Verdict(finalizer=False if request.finalizing else None).reply_to(request)
            reply.attachments = [echo(child) for child in ungrouped(request.attachments)]
            return reply
        reply = await self._inner(request)
        if not (reply.hookop and (reply.hookop.running or reply.hookop.preparing)):
            self.parts.controller.had_first_pass(Key.of(handlers.resource, body))
        if self._draining and not request.hookop:  # nothing else would bring the object to the next process
            reply.resync_within(_AFTER_RESTART)
        return reply

    def _seen(self, resource: Resource, event_type: str | None, body: Object) -> None:
        uid, handlers = body["metadata"]["uid"], self.parts.catalog.for_object(body)
        if event_type == "DELETED":
            self._inherited.discard(uid)
            self._deleted.add(uid)
            asyncio.get_running_loop().call_later(_TOMBSTONE_SECONDS, self._deleted.discard, uid)
        elif event_type is None and handlers and handlers.written:
            self._inherited.add(uid)
        elif event_type is None:
            self.parts.controller.had_first_pass(Key.of(resource, body))  # no call will come

    def _plan(self) -> WatchPlan:
        parts, families = self.parts, {family.parent: family for family in self._children.families}
        return WatchPlan(
            instance=secrets.token_hex(8),
            name=parts.identity.name,
            finalizer=parts.identity.custom_finalizer,
            kinds=[_watched(h.resource, families.get(h.resource)) for h in parts.catalog if h.written],
            namespaces=list(parts.coverage.namespaces),
            concurrency=parts.coverage.concurrency,
            watch_timeout=parts.coverage.timing.server_timeout,
            watch_silence=parts.coverage.timing.silence,
            page_size=parts.coverage.timing.page_size,
        )


def _watched(kind: Resource, family: OwnedKinds | None) -> WatchedKind:
    watched = WatchedKind(api_version=kind.api_version, resource=kind.plural, synced=family is not None)
    if family:
        children = family.children.items()
        watched.children = [ChildKind(api_version=k.api_version, resource=k.plural, strategy=s) for k, s in children]
        watched.related = [Named(api_version=k.api_version, resource=k.plural) for k in family.related]
    return watched
