"""Joins event handlers, timers and daemons to the loop: it hears every event, and adds to the reconciler's replies."""

import asyncio
from functools import partial

from hookop.assembly import Context
from hookop.background.event_handlers import EventDispatcher
from hookop.background.indexer import Indexer
from hookop.background.objects import BackgroundObject, Slots
from hookop.background.supervisor import SUPERVISED_KINDS, Supervisor
from hookop.controller.informer import Informer
from hookop.controller.store import Entry, Key
from hookop.core.documents import Object
from hookop.handlers.catalog import ResourceHandlers
from hookop.handlers.stopper import DaemonStoppingReason as Why
from hookop.part import Part, Which, everything, nothing
from hookop.protocol import Reconcile, ReconcileReply, ReconcileRequest
from hookop.tasks import KeyedTasks, within

# Quick event handlers go first, so what they put in the memo is there. Slow ones must not hold up the promise.
_HEAD_START = 1.0


class BackgroundMiddleware(Part):
    def __init__(self, context: Context, inner: Reconcile, indexer: Indexer) -> None:
        self._context, self._inner, self._prepared = context, inner, indexer.prepared
        self._events = EventDispatcher(context, indexer.prepared)
        self._objects: dict[str, BackgroundObject] = {}
        self._supervisors: dict[str, Supervisor] = {}
        self._runners: KeyedTasks[Key] = KeyedTasks()
        self._slots: Slots = {}
        self._draining: Which = nothing
        self._held_back: list[tuple[BackgroundObject, str | None, Entry]] = []
        """The events of objects that are being handed over, in case that fails."""
        context.informers.each_handled(self._connect)

    def _connect(self, informer: Informer) -> None:
        if (handlers := self._context.catalog.for_resource(informer.resource)) and handlers.local:
            informer.on_event(partial(self._heard, handlers))

    async def __call__(self, request: ReconcileRequest, /) -> ReconcileReply:
        await self._prepared()
        body, report = request.object, request.report
        if report.gone or (target := self._objects.get(body["metadata"]["uid"])) is None:
            return await self._inner(request)
        if target.handlers.written:
            await self._events.caught_up(target.key, _HEAD_START)
        target.settle(report)
        needed = self._adjust(target)
        if needed and not (request.finalizing or self._has_finalizer(body) or report.stored or report.rejected):
            return request.reply(finalizer=True, preparing=True)
        # Merely watching a kind gives no say over its finalizers.
        reply = await self._inner(request) if target.handlers.written else request.reply()
        reply.orders.changes += target.changes_for(body)
        if needed:
            reply.orders.finalizer, reply.finalized = True, False
        return reply

    async def hand_over(self, which: Which) -> None:
        """Stop timers and daemons, and return when what they and the event handlers did is stored."""

        async def finished() -> None:
            if tasks := self._tasks_of(which):
                await asyncio.wait(tasks)
            for target in [each for each in self._objects.values() if which(*each.key)]:
                await target.stored()

        self._stop(which)
        if self._context.informers.synced.is_set():
            await within(self._context.executor.settings.execution.shutdown_grace, finished())
        # A thread would go on. If its object stays here, its task is what keeps a second call from starting.
        running = self._context.executor.running.values() if which is not everything else ()
        threaded = {call.about.key for calls in running for call in calls if call.target and call.has_thread}
        for task in self._tasks_of(lambda *key: which(*key) and key not in threaded):
            task.cancel()

    def is_busy(self, which: Which) -> bool:
        return bool(self._tasks_of(which))

    def unstored(self) -> list[Key]:
        return [target.key for target in self._objects.values() if target.has_changes]

    def resume(self, kept: Which) -> None:
        self._draining, events, self._held_back = nothing, self._held_back, []
        for target, event_type, entry in events:
            if kept(*target.key):
                self._events.add(target, event_type, entry)

    def abort(self) -> None:
        self._stop(everything)
        self._events.tasks.cancel()
        self._runners.cancel()

    def _tasks_of(self, which: Which) -> list[asyncio.Task[None]]:
        return [task for task, key in (self._events.tasks | self._runners).items() if which(*key)]

    def _stop(self, which: Which) -> None:
        self._draining = which
        for uid, supervisor in self._supervisors.items():
            if which(*self._objects[uid].key):
                supervisor.stop(Why.OPERATOR_EXITING)

    def _heard(self, handlers: ResourceHandlers, key: Key, event_type: str | None, entry: Entry) -> None:
        uid = entry.uid
        if (target := self._objects.get(uid)) is None:
            target = self._objects[uid] = BackgroundObject(self._context, handlers, key, uid, self._slots)
        if event_type in ("DELETED", "LEFT"):
            self._objects.pop(uid).forget()
            if supervisor := self._supervisors.pop(uid, None):
                supervisor.seen(entry.body)
                supervisor.stop(Why.RESOURCE_DELETED)
        elif (supervisor := self._supervisors.get(uid)) and (latest := target.latest):
            supervisor.seen(latest)
        if event_type == "LEFT":
            return
        if not self._draining(*key):
            self._events.add(target, event_type, entry)
        elif self._draining is not everything:
            self._held_back.append((target, event_type, entry))

    def _adjust(self, target: BackgroundObject) -> bool:
        # From the store: calls overlap when an object is deleted, and the older one must start nothing.
        if not target.handlers.of(*SUPERVISED_KINDS) or (latest := target.latest) is None:
            return False
        if (supervisor := self._supervisors.get(target.uid)) is None:
            supervisor = self._supervisors[target.uid] = Supervisor(target, self._runners)
        may_start = not self._draining(*target.key)
        return supervisor.adjust(latest, has_finalizer=self._has_finalizer(latest), may_start=may_start)

    def _has_finalizer(self, body: Object) -> bool:
        return self._context.identity.keys(body).finalizer in (body["metadata"].get("finalizers") or ())
