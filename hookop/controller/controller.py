"""The controller: a worker takes a key from the queue, has its object reconciled, and stores the reply."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Container, Iterator
from functools import partial
from typing import Protocol

from hookop.controller import triggers
from hookop.controller.informer import Delta, Informer, Origin
from hookop.controller.informers import Informers
from hookop.controller.store import Entry, Key
from hookop.controller.workers import Workers
from hookop.controller.workqueue import WorkQueue
from hookop.controller.writer import GoneError, OutdatedError, Writer
from hookop.core.annotations import Identity
from hookop.core.documents import Object, version_of
from hookop.core.resources import Resource
from hookop.kube import warnings
from hookop.kube.errors import KubeError
from hookop.kube.retry import backoff
from hookop.logs import ObjectLogger
from hookop.part import Part, Which
from hookop.protocol import Close, LoopReport, NoReplyError, Reconcile, ReconcileReply, ReconcileRequest
from hookop.tasks import KeyedTasks

_FIRST_BACKOFF, _MAX_BACKOFF = 0.1, 10.0
# Enough to store a mark, run a pass and see it stored; then a busy object lets the others have a turn.
_ROUNDS = 3
# The watch usually reports the deletion first. If it does not, the kind was only unserved for a moment.
_GONE_RECHECK = 2.0
_UNLISTED_RECHECK = 1.0
# Only a safeguard: the reconciler wakes a parked object.
_PARKED_SECONDS = 60.0
# A turn that is asked for this soon goes on with the same work, and so with its trace.
_AT_ONCE = 0.1


class Steps(Container[Resource], Protocol):
    """What is done for the objects of some kinds before each call, and after its reply."""

    async def before_call(self, key: Key, request: ReconcileRequest) -> None: ...

    async def after_reply(self, key: Key, request: ReconcileRequest, reply: ReconcileReply, writer: Writer) -> None: ...


class Controller(Part):
    """Work starts once `prepared` returns. `on_turn` gets each turn's kind, result and seconds.

    A reconciler that `wakes` queues an object when its running pass has news, so it need not be asked meanwhile.
    """

    def __init__(
        self,
        identity: Identity,
        informers: Informers,
        queue: WorkQueue[Key],
        reconcile: Reconcile,
        *,
        steps: Steps,
        prepared: Callable[[], Awaitable[object]],
        on_turn: Callable[[Resource, str, float], None],
        wakes: bool,
    ) -> None:
        self._identity, self._informers, self._first_list = identity, informers, informers.first_list
        self.queue, self._reconcile = queue, reconcile
        self._steps, self._prepared, self._on_turn = steps, prepared, on_turn
        self.working: dict[Key, float] = {}
        """When each key in a worker's hands last moved on."""
        self.workers = Workers(informers.scope.concurrency, cap=informers.scope.capped, queue=queue)
        self._may_park = wakes and not informers.scope.capped
        self._parked: set[Key] = set()
        """Those whose pass runs on with no call waiting for it."""
        self._reports: dict[Key, LoopReport] = {}
        self._failures: dict[Key, int] = {}
        self._notices: KeyedTasks[Key] = KeyedTasks()
        self._draining: Which | None = None
        informers.each_handled(self._connect)

    async def run(self) -> None:
        await self._prepared()
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self.workers.acquire()  # first, so that the key is the most urgent at the time of its turn
                tasks.create_task(self._work(await self.queue.take()))

    async def hand_over(self, which: Which) -> None:
        self._draining = which
        while any(which(*key) for key in (*self.working, *self.unstored())):  # noqa: ASYNC110 - rare
            await asyncio.sleep(0.02)

    def is_busy(self, which: Which) -> bool:
        return any(which(*key) for key in (*self.working, *self._notices.values()))

    def unstored(self) -> list[Key]:
        return [*self._failures, *self._parked]

    def resume(self, kept: Which) -> None:
        self._draining = None
        for informer in self._informers.handled.values():
            for key in (key for key, _ in informer.store.entries() if kept(*key)):
                self.queue.add(key, backlog=True)

    def abort(self) -> None:
        self.queue.close()
        self._notices.cancel()

    def _connect(self, informer: Informer) -> None:
        triggers.connect(informer, triggers.itself, self.queue)
        informer.on_delta(self._notice_deletion)

    async def _work(self, key: Key) -> None:
        if self._draining and self._draining(*key) and key not in self._failures and key not in self._parked:
            self.queue.done(key)
            return self.workers.release()
        began = self.working[key] = time.monotonic()
        self.workers.busy += 1
        tracer, again_in = self._informers.client.tracer, None
        traced = tracer.turn(key.resource, key.namespace, key.name) if tracer else None
        try:
            again_in = await self._turn(key)
            result = "success" if again_in is None else "requeue_after"
            self._failures.pop(key, None)
        except Exception as error:  # one bad object never stops the others
            if traced:
                traced.fail(error)
            again_in, result = self._failed(key, error), "error"
        finally:
            self.workers.busy -= 1
            self.workers.release()
            if traced:
                unfinished = key in self._parked or key in self._failures
                traced.end(continued=again_in is not None and (unfinished or again_in <= _AT_ONCE))
        del self.working[key]
        self.queue.done(key, again_in)
        return self._on_turn(key.resource, result, time.monotonic() - began)

    async def _turn(self, key: Key) -> float | None:
        """Reconcile until the object is at rest. Returns when to come back."""
        informer, has_steps, rounds = self._informers.handled[key.resource], key.resource in self._steps, 0
        if self._informers.lack(key.namespace) and informer.store.get(key):
            self._first_list.passed(key)
            return _UNLISTED_RECHECK
        close: Callable[[Entry], bool] | None = None
        while rounds < _ROUNDS:
            self.queue.caught_up(key)
            self.working[key] = time.monotonic()
            if (entry := informer.store.get(key)) is None:
                return None
            if close and close(entry):
                self._reports.pop(key, None)
                return None
            close = None
            body, report = entry.body, self._reports.get(key) or LoopReport()
            report.listed = entry.uid in self._first_list.uids
            request = ReconcileRequest(object=body, finalizing=entry.terminating, hookop=report)
            if has_steps:
                await self.workers.waiting_for(self._steps.before_call(key, request))
            reply = await self.workers.waiting_for(self._reconcile(request))
            orders, report = reply.orders, LoopReport()
            if parks := orders.running and self._may_park and informer.store.get(key, entry.uid):
                self._parked.add(key)
                reply.resync_within(_PARKED_SECONDS)
            else:
                self._parked.discard(key)
            self._reports.pop(key, None)
            writer = Writer(self._informers.client, self._identity, informer.resource, body, report)
            writing = warnings.made_from.set(partial(_objects_in, request, reply))
            try:
                if has_steps:
                    await self._steps.after_reply(key, request, reply, writer)
                await writer.store(reply)
            except OutdatedError:
                pass
            except GoneError:
                self._first_list.passed(key)
                return _GONE_RECHECK if informer.store.get(key) else None
            else:
                if not (orders.running or orders.preparing):
                    self._first_list.passed(key)
                if writer.body is body and (parks or not orders.running):
                    return reply.resync_after_seconds or None
                if orders.close and not has_steps:
                    close = partial(_closes, orders.close, writer.body, report)
            finally:
                warnings.made_from.reset(writing)
                if writer.body is not body:
                    informer.written(writer.body, entry)
                if (report.stored or report.rejected) and informer.store.get(key):
                    self._reports[key] = report
            rounds += not (orders.running or (self._draining and self._draining(*key)))
        return 0

    def _failed(self, key: Key, error: Exception) -> float | None:
        self._first_list.passed(key)
        if (entry := self._informers.handled[key.resource].store.get(key)) is None:
            return None
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        delay = backoff(failures, _FIRST_BACKOFF, _MAX_BACKOFF, error)
        logger = ObjectLogger(entry.body)
        if isinstance(error, NoReplyError):
            logger.warning("Cannot reconcile; next try in %.1fs: %s", delay, error)
        elif not isinstance(error, KubeError):
            logger.error("Cannot reconcile; next try in %.1fs: %s", delay, error, exc_info=error)
        elif not getattr(error, "overloaded", False):  # the client says that once, for all objects
            logger.warning("Cannot store progress; next try in %.1fs: %s", delay, error)
        return delay

    def _notice_deletion(self, delta: Delta) -> None:
        key, old, new, origin = delta
        # After a restore of etcd, what the reconciler remembers is of a future that never was.
        if old and (not new or 0 < new.version < old.version):
            self._parked.discard(key)
            self._reports.pop(key, None)
            self._failures.pop(key, None)
            if self._informers.synced.is_set():  # until then the reconciler has met no object
                self._notices.spawn(key, self._tell(old, LoopReport(gone=True)))
        elif new and new.terminating and origin is Origin.WATCH and self.queue.is_active(key):
            # Its worker is waiting for an answer, and the pass should stop before its next handler.
            self._notices.spawn(key, self._tell(new, LoopReport(listed=new.uid in self._first_list.uids)))

    async def _tell(self, entry: Entry, report: LoopReport) -> None:
        """A call whose reply is not needed."""
        try:
            await self._reconcile(ReconcileRequest(object=entry.body, finalizing=True, hookop=report))
        except Exception as error:
            ObjectLogger(entry.body).warning("Cannot tell the reconciler of the deletion: %s", error)


def _closes(close: Close, written: Object, report: LoopReport, latest: Entry) -> bool:
    """Never if the watch has brought a later state than our write's, which is then to be reconciled."""
    is_ours = latest.uid == written["metadata"]["uid"] and 0 < latest.version == version_of(written)
    return is_ours and close(written, report)


def _objects_in(request: ReconcileRequest, reply: ReconcileReply) -> Iterator[Object]:
    yield from (request.object, *(reply.attachments or ()))
    for group in (*(request.attachments or {}).values(), *(request.related or {}).values()):
        yield from group.values()
