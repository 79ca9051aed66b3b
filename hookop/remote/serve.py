"""What `hookop serve` does in place of a controller: a loop in another process asks for reconciles and stores them.

It still watches, read-only. That fills `cache`, and tells it which objects it has inherited and which are gone,
as Metacontroller never would.
"""

import asyncio
import secrets
from collections.abc import Callable, Sequence

from hookop.assembly import Context
from hookop.children.owned import OwnedKinds
from hookop.controller.informer import Delta
from hookop.controller.store import Key
from hookop.core.resources import Resource
from hookop.logs import log
from hookop.part import Part
from hookop.protocol import ChildKind, Named, Reconcile, ReconcileReply, ReconcileRequest, WatchedKind, WatchPlan
from hookop.reconciler.reconciler import Reconciler
from hookop.tasks import within

# Longer than the caller's watch may lag behind this process's.
_TOMBSTONE_SECONDS = 600
_AFTER_RESTART = 1.0


class ServeMiddleware(Part):
    def __init__(
        self, context: Context, inner: Reconcile, reconciler: Reconciler, owned: Callable[[], Sequence[OwnedKinds]]
    ) -> None:
        self._context, self._inner, self._reconciler = context, inner, reconciler
        self._first_list = context.informers.first_list
        self._deleted: set[str] = set()
        self._owned = owned
        self.plan = self._planned(secrets.token_hex(8))
        context.informers.each_handled(lambda informer: informer.on_delta(self._note_deletion))

    def take_up(self) -> None:
        if self._planned(self.plan.instance) != self.plan:  # so calls that go by the old plan are refused
            self.plan = self._planned(secrets.token_hex(8))

    def _planned(self, instance: str) -> WatchPlan:
        context, owned = self._context, self._owned()
        written = [each.resource for each in context.catalog if each.written]
        scope, by_parent = context.scope, {each.parent: each for each in owned}
        related = [kind for each in owned for kind in each.related]
        return WatchPlan(
            instance=instance,
            name=context.identity.name,
            finalizer=context.identity.custom_finalizer,
            kinds=[_watched(kind, by_parent.get(kind)) for kind in written],
            namespaces=list(scope.namespaces),
            concurrency=scope.concurrency,
            capped=scope.capped,
            selectors={kind.name: dict(query) for kind in (*written, *related) if (query := scope.selectors(kind))},
            watch_timeout=scope.timing.server_timeout,
            watch_silence=scope.timing.silence,
            page_size=scope.timing.page_size,
        )

    async def __call__(self, request: ReconcileRequest, /) -> ReconcileReply:
        body, handlers = request.object, self._context.catalog.for_object(request.object)
        if handlers is None or request.report.gone:
            return await self._inner(request)
        # Metacontroller watches every namespace. And any loop may still bring an object that has been forgotten
        # here, whose handlers would then run again.
        if not self._context.scope.covers(body) or body["metadata"]["uid"] in self._deleted:
            return request.reply(finalizer=False if request.finalizing else None)
        request.report.listed = body["metadata"]["uid"] in self._first_list.uids
        reply = await self._inner(request)
        if not (reply.orders.running or reply.orders.preparing):
            self._first_list.passed(Key.of(handlers.resource, body))
        if self._reconciler.draining:  # nothing else may bring the object to the next process
            reply.resync_within(_AFTER_RESTART)
        return reply

    async def run(self) -> None:
        log.info("Serving: handlers run when `hookop watch` or Metacontroller calls")

    async def drain(self) -> None:
        async def stored() -> None:
            while self._reconciler.unstored():  # noqa: ASYNC110 - once in a process's life
                await asyncio.sleep(0.02)

        await within(self._context.executor.settings.execution.shutdown_grace, stored())

    def _note_deletion(self, delta: Delta) -> None:
        if delta.old and not delta.new:
            self._deleted.add(uid := delta.old.uid)
            asyncio.get_running_loop().call_later(_TOMBSTONE_SECONDS, self._deleted.discard, uid)
            self._reconciler.forget(uid)


def _watched(kind: Resource, owned: OwnedKinds | None) -> WatchedKind:
    watched = WatchedKind(api_version=kind.api_version, resource=kind.plural, synced=owned is not None)
    if owned:
        children, watched.reads_children = owned.children.items(), owned.reads_children
        watched.children = [ChildKind(api_version=k.api_version, resource=k.plural, strategy=s) for k, s in children]
        watched.related = [Named(api_version=k.api_version, resource=k.plural) for k in owned.related]
    return watched
