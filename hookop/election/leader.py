"""Being the one replica that reconciles, or one of those that share the shards."""

import asyncio
import contextlib
import math
import os
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sized
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from hookop.controller.share import Share
from hookop.core.resources import LEASES
from hookop.election.lease import LeaderElector
from hookop.election.shards import ShardElector, lease_of
from hookop.election.tenure import Run, Tenure
from hookop.errors import OperatorError
from hookop.handlers.threads import Threads
from hookop.kube.access import Permission
from hookop.kube.client import Client
from hookop.kube.credentials import Login
from hookop.logs import log
from hookop.options import Options
from hookop.tasks import alongside, until, within

# After a loss, as shares of the Lease's duration. Of 15 s: wait 5 for handlers to end, and try the triggers for 7.5.
_PATIENCE, _ASKING = 1 / 3, 1 / 2
_ASKING_IN_BACKGROUND_SECONDS = 3600.0


class Work(NamedTuple):
    """What the Lease is held for."""

    tenure: Tenure
    threads: Threads
    rerun: Callable[[Client, Collection[Run]], Awaitable[None]]
    """Asks the next leader to make these runs again. It is called on the election's thread."""
    share: Share


def needed_to_lead(client: Client, options: Options, lease: str) -> Iterator[Permission]:
    if options.standalone:
        return
    on_leases = partial(Permission, group=LEASES.group, plural=LEASES.plural, namespace=client.credentials.namespace)
    shards = [lease_of(lease, shard) for shard in range(options.shards) if options.shards > 1]
    yield on_leases("create")
    yield from (on_leases(verb, name=name) for name in (lease, *shards) for verb in ("get", "update"))
    if shards:
        yield on_leases("patch", name=lease)


@contextlib.asynccontextmanager
async def elected(login: Login, options: Options, lease: str, work: Work, stop: asyncio.Event) -> AsyncIterator[bool]:
    """Yields True once this process holds the Lease, or False if `stop` came first, and releases it on the way out.

    If it is lost, an operator on the main thread ends the process, as nothing else stops a thread or a blocked loop.
    One on another thread does not own the process: its work is cancelled, and OperatorError is raised.
    Either first asks for the runs again that another leader may have overtaken.
    """
    if options.standalone or stop.is_set():
        yield not stop.is_set()
        return
    election = _Election(login, lease, options.lease_duration, work)

    async def cancel_when_lost() -> None:
        await election.lost.wait()
        raise OperatorError(election.why_lost)

    try:
        async with alongside(cancel_when_lost()):
            yield bool(await until(stop, election.won.wait()))
    finally:
        if work.threads.acting and not election.why_lost:
            log.warning(
                "Keeping the Lease while a plain handler or daemon runs; if the process ends first, it will expire"
            )
            work.threads.when_idle(election.resign)
        else:
            election.resign()
            await asyncio.to_thread(election.over.wait)


class _Election:
    """On a thread with a client of its own, so that no handler can delay a renewal, or the exit after a loss."""

    def __init__(self, login: Login, name: str, duration: float, work: Work) -> None:
        self._login, self._name, self._duration, self._work = login, name, duration, work
        self._operator_loop = asyncio.get_running_loop()
        self._owns_process = threading.current_thread() is threading.main_thread()
        self._resigned: Future[None] = Future()
        self._resigning = threading.Lock()
        self.won, self.lost, self.why_lost = asyncio.Event(), asyncio.Event(), ""
        self.over = threading.Event()
        """The operator need wait for it no longer."""
        threading.Thread(target=lambda: asyncio.run(self._run()), name="hookop-lease", daemon=True).start()

    def resign(self) -> None:
        with self._resigning:
            if not self._resigned.done():
                self._resigned.set_result(None)

    async def _run(self) -> None:
        resigned, tenure = asyncio.Event(), self._work.tenure
        asyncio.wrap_future(self._resigned).add_done_callback(lambda _: resigned.set())
        try:
            async with Client(self._login) as client:
                terms, share = (client, self._name, self._duration, tenure), self._work.share
                candidate = ShardElector(*terms, share) if share.is_sharded else LeaderElector(*terms)
                why = await until(resigned, self._lead(candidate))
                if why or tenure.overdue:  # a stop may be the first that it hears of as it wakes
                    why = f"Lost {candidate}: {why or 'it was not renewed in time'}"
                    await self._give_way(client, why, overtaken=candidate.may_be_overtaken)
                else:
                    await candidate.release()
                    tenure.extend(math.inf)
        except Exception as error:
            log.debug("The election failed", exc_info=True)
            self._give_up(self.why_lost or f"Cannot take part in the election: {error}")
        finally:
            self.over.set()

    async def _lead(self, candidate: LeaderElector) -> str:
        await candidate.acquire()
        self._tell(self.won)
        return await candidate.hold()

    async def _give_way(self, client: Client, why: str, *, overtaken: bool) -> None:
        """Stop the work, and then have it done again. In that order, or the old run could still be the last."""
        tenure, threads, rerun, _ = self._work
        tenure.extend(-math.inf)
        if not overtaken:
            tenure.confirm(time.monotonic())
        if not tenure.unconfirmed() or (self._owns_process and not overtaken):  # its exit is in time
            return self._give_up(why)
        # Whatever happens below, such as a log line that waits on a full pipe.
        limit = threading.Timer(
            self._duration, self._give_up if self._owns_process else lambda _: self.over.set(), [why]
        )
        limit.daemon = True
        limit.start()
        self._cancel_work(why)
        log.warning("%s. The handlers that were running will be asked for again", why)
        await within(self._duration * _PATIENCE, _until_none(tenure.running))
        outlasting = tenure.running()
        seconds = self._duration * _ASKING if self._owns_process else _ASKING_IN_BACKGROUND_SECONDS
        await within(seconds, rerun(client, tenure.unconfirmed()))
        self._give_up(why)
        self.over.set()
        if outlasting:  # the process goes on, and so do their threads
            await _until_none(lambda: tenure.running() if self._operator_loop.is_running() else threads.acting)
            await within(seconds, rerun(client, outlasting))
        return None

    def _give_up(self, why: str) -> None:
        if self._owns_process:
            # A full pipe or a held lock could keep the log line waiting beyond the Lease.
            last_words = threading.Thread(target=log.critical, args=("%s. Exiting at once", why), daemon=True)
            last_words.start()
            last_words.join(self._duration / 15)
            os._exit(1)
        self._cancel_work(why)

    def _cancel_work(self, why: str) -> None:
        self.why_lost = why
        self._tell(self.lost)

    def _tell(self, event: asyncio.Event) -> None:
        with contextlib.suppress(RuntimeError):  # the operator's loop has closed
            self._operator_loop.call_soon_threadsafe(event.set)


async def _until_none(left: Callable[[], Sized]) -> None:
    while len(left()):  # noqa: ASYNC110 - they end on other threads
        await asyncio.sleep(0.02)
