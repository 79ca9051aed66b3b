"""The loop itself: watches fill the cache and the queue, and workers reconcile what is queued."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import Any

from hookop.children.controller import ChildController
from hookop.children.owned import OwnedKinds
from hookop.controller.reflector import Reflector
from hookop.controller.scope import WatchScope
from hookop.controller.store import Entry, Key, ObjectCache
from hookop.controller.workqueue import WorkQueue
from hookop.controller.writer import GoneError, OutdatedError, Writer
from hookop.core.annotations import Identity
from hookop.core.documents import Object
from hookop.core.resources import Resource
from hookop.kube.client import Client
from hookop.kube.errors import KubeError, backoff
from hookop.logs import ObjectLogger, log
from hookop.protocol import Customize, LoopOrders, LoopReport, NoReplyError, Reconcile, ReconcileRequest

_FIRST_BACKOFF, _MAX_BACKOFF = 0.1, 10.0
# Enough to store a mark, run a pass and see it stored; then a busy object lets the others have a turn.
_ROUNDS = 3
# The watch usually reports the deletion first. If it does not, the kind was only unserved for a moment.
_GONE_RECHECK = 2.0


class Controller:
    def __init__(
        self, client: Client, identity: Identity, reconcile: Reconcile, coverage: WatchScope, cache: ObjectCache
    ) -> None:
        self._client, self._identity, self._reconcile, self._coverage = client, identity, reconcile, coverage
        self.cache = cache
        self.queue: WorkQueue[Key] = WorkQueue()
        self.watches = [
            Reflector(client, resource, namespace, self, coverage.timing, coverage.covers)
            for resource in coverage.resources
            for namespace in coverage.watched_namespaces(resource)
        ]
        self.synced = asyncio.Event()
        """The first list of every kind is in the cache."""
        self.first_pass_done = asyncio.Event()
        self.working: dict[Key, float] = {}
        """When each key in a worker's hands last moved on."""
        self.on_reconciled: Callable[[Resource, str, float], None] = lambda resource, result, seconds: None
        """Told of each turn of a key: success, requeue_after or error, and how long it took."""
        self.listeners: list[Callable[[Resource, str | None, Object], None]] = []
        """Told of every event, in order; its type is None for the first list. They must not block or raise."""
        self.gates: list[Callable[[], Awaitable[None]]] = []
        """Awaited after the first lists are in and before anything is reconciled."""
        self.passive = False
        """Only keep the cache and tell of deletions: a loop in another process asks for the reconciles."""
        self._dependents: ChildController | None = None
        self._served = {resource: resource for resource in coverage.resources}
        self._listed: set[str] = set()
        self._awaiting: set[Key] = set()
        self._reports: dict[Key, LoopReport] = {}
        self._failures: dict[Key, int] = {}
        self._errands: set[asyncio.Task[None]] = set()
        self._draining = False
        for resource in coverage.resources:
            cache.track(resource)

    def keep(self, families: Iterable[OwnedKinds], customize: Customize) -> None:
        """Before `run`: look after these kinds' children and related objects too."""
        self._dependents = ChildController(
            self._client, self._identity, families, self._coverage, customize, self.queue.add
        )
        self.watches += self._dependents.watches

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for watch in self.watches:
                    tasks.create_task(watch.run())
                for watch in self.watches:
                    await watch.synced.wait()
                for gate in self.gates:
                    await gate()
                self.synced.set()
                log.info(
                    "Watching %s; objects found: %d",
                    ", ".join(dict.fromkeys(map(str, self.watches))) or "nothing",
                    len(self.queue),
                )
                self.had_first_pass(None)
                for _ in range(self._coverage.concurrency):
                    tasks.create_task(self._work())
        finally:
            self.queue.close()
            for errand in self._errands:
                errand.cancel()

    async def drain(self) -> None:
        """Take no more work, and return when what was under way is stored."""
        self._draining = True
        while self.working or self._failures:  # noqa: ASYNC110 - once in a process's life
            await asyncio.sleep(0.02)

    def listed(self, watch: Reflector, entries: Mapping[Key, Entry]) -> None:
        self._served[watch.resource] = watch.resource
        for key, cached in self.cache.entries(watch.resource, watch.namespace):
            if key not in entries or entries[key].uid != cached.uid:
                self._deleted(key, cached.body)
        first = not watch.synced.is_set()
        for key, entry in entries.items():
            if first:
                self._listed.add(entry.uid)
                self._awaiting.add(key)
            known = self.cache.get(key)
            unannounced = known is not None and known.ahead
            if news := self.cache.watched(key, entry):
                self.queue.add(key, backlog=first)
            if self.listeners and (news or unannounced):
                self._announce(watch.resource, None if first else "MODIFIED" if known else "ADDED", entry.body)

    def changed(self, resource: Resource, event_type: str, body: Object) -> None:
        key = Key.of(resource, body)
        if event_type == "DELETED":
            self._deleted(key, body)
            return
        news = self.cache.watched(key, Entry.of(body))
        self._announce(resource, event_type, body)
        if news:
            self.queue.add(key)
            if body["metadata"].get("deletionTimestamp") and self.queue.is_active(key):
                # Its worker is waiting for an answer, and the pass should stop before its next handler.
                self._errand(self._tell(body, LoopReport(listed=body["metadata"]["uid"] in self._listed)))

    def _deleted(self, key: Key, body: Object) -> None:
        self.cache.remove(key)
        self._announce(key.resource, "DELETED", body)
        self._listed.discard(body["metadata"]["uid"])
        self._reports.pop(key, None)
        self._failures.pop(key, None)
        if self._dependents:
            self._dependents.forget(key)
        self.had_first_pass(key)
        self._errand(self._tell(body, LoopReport(gone=True)))

    def _announce(self, resource: Resource, event_type: str | None, body: Object) -> None:
        for listener in self.listeners:
            listener(resource, event_type, body)

    async def _work(self) -> None:
        while True:
            # A turn that finds nothing to do never waits, so a backlog of them would shut out the watch.
            await asyncio.sleep(0)
            key = await self.queue.take()
            if self.passive or (self._draining and key not in self._failures):
                self.queue.done(key)
                continue
            began = self.working[key] = time.monotonic()
            try:
                again_in = await self._turn(key)
                result = "success" if again_in is None else "requeue_after"
                self._failures.pop(key, None)
            except Exception as error:  # one bad object never stops the others
                again_in, result = self._failed(key, error), "error"
            del self.working[key]
            self.queue.done(key, again_in)
            self.on_reconciled(key.resource, result, time.monotonic() - began)

    async def _turn(self, key: Key) -> float | None:
        """Reconcile until the object is at rest. Returns when to come back."""
        rounds = 0
        dependents = self._dependents if self._dependents and key.resource in self._dependents.families else None
        while rounds < _ROUNDS:
            self.queue.caught_up(key)
            self.working[key] = time.monotonic()
            if (entry := self.cache.get(key)) is None:
                return None
            body, report = entry.body, self._reports.get(key) or LoopReport()
            report.listed = entry.uid in self._listed
            terminating = bool(body["metadata"].get("deletionTimestamp"))
            request = ReconcileRequest(object=body, finalizing=terminating, hookop=report)
            if dependents:
                await dependents.describe(key, request)
            reply = await self._reconcile(request)
            orders, report = reply.hookop or LoopOrders(), LoopReport()
            self._reports.pop(key, None)
            writer = Writer(self._client, self._identity, self._served[key.resource], body, report)
            try:
                if dependents:
                    await dependents.carry_out(key, request, reply, writer)
                await writer.store(reply)
            except OutdatedError:
                pass
            except GoneError:
                self.had_first_pass(key)
                return _GONE_RECHECK if self.cache.get(key) else None
            else:
                if not (orders.running or orders.preparing):
                    self.had_first_pass(key)
                if writer.body is body and not orders.running:
                    return reply.resync_after_seconds or None
            finally:
                if writer.body is not body:
                    self.cache.fetched(key, writer.body, entry)
                if (report.stored or report.rejected) and self.cache.get(key):
                    self._reports[key] = report
            rounds += not (orders.running or self._draining)
        return 0

    def _failed(self, key: Key, error: Exception) -> float | None:
        self.had_first_pass(key)
        if (entry := self.cache.get(key)) is None:
            return None
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        delay = backoff(failures, _FIRST_BACKOFF, _MAX_BACKOFF, error)
        logger = ObjectLogger(entry.body)
        if isinstance(error, NoReplyError):
            logger.warning("Cannot reconcile; next try in %.1fs: %s", delay, error)
        elif not isinstance(error, KubeError):
            logger.error("Cannot reconcile; next try in %.1fs: %s", delay, error, exc_info=error)
        else:
            logger.warning("Cannot store progress; next try in %.1fs: %s", delay, error)
        return delay

    def had_first_pass(self, key: Key | None) -> None:
        if key is not None:
            self._awaiting.discard(key)
        if self.synced.is_set() and not self._awaiting:
            self.first_pass_done.set()

    async def _tell(self, body: Object, report: LoopReport) -> None:
        """A call whose reply is not needed."""
        try:
            await self._reconcile(ReconcileRequest(object=body, finalizing=True, hookop=report))
        except Exception as error:
            ObjectLogger(body).warning("Cannot tell the reconciler of the deletion: %s", error)

    def _errand(self, work: Coroutine[Any, Any, None]) -> None:
        if not self.synced.is_set():
            return work.close()  # the reconciler has not met the object
        task = asyncio.create_task(work)
        self._errands.add(task)
        return task.add_done_callback(self._errands.discard)
