"""Being the one replica that reconciles."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future

from hookop.core.resources import LEASES
from hookop.election.lease import LeaderElector
from hookop.errors import OperatorError
from hookop.handlers.threads import Threads
from hookop.kube.access import Permission
from hookop.kube.client import Client
from hookop.kube.credentials import Login
from hookop.logs import log
from hookop.options import Options
from hookop.tasks import alongside, until


def needed_to_lead(client: Client, options: Options, lease: str) -> Iterator[Permission]:
    if not options.standalone:
        yield Permission("create", LEASES.group, LEASES.plural, client.credentials.namespace)
        for verb in ("get", "update"):
            yield Permission(verb, LEASES.group, LEASES.plural, client.credentials.namespace, lease)


@contextlib.asynccontextmanager
async def elected(
    login: Login, options: Options, lease: str, threads: Threads, stop: asyncio.Event
) -> AsyncIterator[bool]:
    """Yields True once this process holds the Lease, or False if `stop` came first, and releases it on the way out.

    If it is lost, an operator on the main thread ends the process, as nothing else stops a thread or a blocked loop.
    One on another thread does not own the process: its work is cancelled, and OperatorError is raised.
    """
    if options.standalone or stop.is_set():
        yield not stop.is_set()
        return
    election = _Election(login, lease, options.lease_duration)

    async def cancel_when_lost() -> None:
        await election.lost.wait()
        raise OperatorError(election.why_lost)

    try:
        async with alongside(cancel_when_lost()):
            yield bool(await until(stop, election.won.wait()))
    finally:
        if threads.acting:
            log.warning(
                "Keeping the Lease while a plain handler or daemon runs; if the process ends first, it will expire"
            )
            threads.when_idle(election.resign)
        else:
            election.resign()
            await asyncio.to_thread(election.thread.join)


class _Election:
    """On a thread with a client of its own, so that no handler can delay a renewal, or the exit after a loss."""

    def __init__(self, login: Login, name: str, duration: float) -> None:
        self._login, self._name, self._duration = login, name, duration
        self._operator_loop = asyncio.get_running_loop()
        self._owns_process = threading.current_thread() is threading.main_thread()
        self._resigned: Future[None] = Future()
        self._resigning = threading.Lock()
        self.won, self.lost, self.why_lost = asyncio.Event(), asyncio.Event(), ""
        self.thread = threading.Thread(target=lambda: asyncio.run(self._run()), name="hookop-lease", daemon=True)
        self.thread.start()

    def resign(self) -> None:
        with self._resigning:
            if not self._resigned.done():
                self._resigned.set_result(None)

    async def _run(self) -> None:
        resigned = asyncio.Event()
        asyncio.wrap_future(self._resigned).add_done_callback(lambda _: resigned.set())
        try:
            async with Client(self._login) as client:
                candidate = LeaderElector(client, self._name, self._duration)
                await until(resigned, self._lead(candidate))
                if resigned.is_set():
                    await candidate.release()
        except Exception as error:
            log.debug("The election failed", exc_info=True)
            self._give_up(f"Cannot take part in the election: {error}")

    async def _lead(self, candidate: LeaderElector) -> None:
        await candidate.acquire()
        log.info("Leading: took %s as %s", candidate, candidate.holder)
        self._tell(self.won)
        self._give_up(f"Lost {candidate}: {await candidate.hold()}")

    def _give_up(self, why: str) -> None:
        self.why_lost = why
        if self._owns_process:
            # A full pipe or a held lock could keep the log line waiting beyond the Lease.
            last_words = threading.Thread(target=log.critical, args=("%s. Exiting at once", why), daemon=True)
            last_words.start()
            last_words.join(self._duration / 15)
            os._exit(1)
        self._tell(self.lost)

    def _tell(self, event: asyncio.Event) -> None:
        with contextlib.suppress(RuntimeError):  # the operator's loop has closed
            self._operator_loop.call_soon_threadsafe(event.set)
