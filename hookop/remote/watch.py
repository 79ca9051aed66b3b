"""`hookop watch`: the loop alone. It loads no handler, and learns from the server what to watch."""

import asyncio
import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from hookop.children.owned import OwnedKinds
from hookop.controller.controller import Controller
from hookop.controller.reflector import Timing
from hookop.controller.scope import WatchScope
from hookop.controller.store import ObjectCache
from hookop.core.annotations import Identity
from hookop.core.resources import Resource, Selector
from hookop.errors import OperatorError
from hookop.kube.client import Client
from hookop.kube.credentials import DefaultLogin
from hookop.kube.errors import backoff
from hookop.logs import log
from hookop.options import DEFAULT_LEASE_DURATION
from hookop.protocol import Named, NoReplyError, WatchPlan
from hookop.remote.client import RemoteReconciler
from hookop.runtime import preflight
from hookop.runtime.families import needed_for, served_once
from hookop.tasks import until, within

# How soon a restart of the server is noticed while nothing else happens.
_POLL_SECONDS = 1.0
# Handlers run elsewhere and keep their outcomes, so only writes are waited for.
_STORING_SECONDS = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class WatchOptions:
    url: str
    token_file: Path
    ca_file: Path | None = None
    timeout: float = 10
    standalone: bool = False
    lease_duration: float = DEFAULT_LEASE_DURATION
    kubeconfig: str | None = None
    context: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"https://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[^?#\s]*)?", self.url, re.ASCII):
            raise OperatorError(f"--reconcile-url takes a base URL such as https://host:9443, not {self.url!r}.")
        if not self.token_file.is_file():
            raise OperatorError(f"--reconcile-token-file: there is no file {self.token_file}.")
        if not self.timeout > 0:
            raise OperatorError("--reconcile-timeout takes a number of seconds above zero.")
        if not 1 <= self.lease_duration <= 3600:
            raise OperatorError(f"--lease-duration takes 1 to 3600 seconds, not {self.lease_duration}.")


class Watcher:
    def __init__(self, options: WatchOptions) -> None:
        self._options = options
        self._login = DefaultLogin(options.kubeconfig, options.context)
        self._remote = RemoteReconciler(options.url, options.token_file, options.ca_file, options.timeout)

    async def run(self, stop: asyncio.Event) -> None:
        async with Client(self._login) as client, self._remote:
            await preflight.first_contact(client)
            if (plan := await until(stop, self._next_plan(None))) is None:
                return
            async with self._leading(plan, stop) as leads:
                while leads and plan:
                    controller = await until(stop, self._controller(client, plan))
                    plan = await self._follow(controller, plan, stop) if controller else None

    def _leading(self, plan: WatchPlan, stop: asyncio.Event) -> contextlib.AbstractAsyncContextManager[bool]:
        if self._options.standalone:
            return contextlib.nullcontext(True)
        from hookop.election.leader import elected  # it brings in the server, which takes a while to load

        return elected(self._login, f"{Identity(plan.name).manager}-watch", self._options.lease_duration, stop)

    async def _follow(self, controller: Controller, plan: WatchPlan, stop: asyncio.Event) -> WatchPlan | None:
        """Run the loop until the server is another process, which needs to hear of every object again."""

        async def announce() -> None:
            await controller.first_pass_done.wait()
            log.info("Ready: every object has had its first pass")

        self._remote.instance = plan.instance
        async with asyncio.TaskGroup() as tasks:
            running = [tasks.create_task(controller.run()), tasks.create_task(announce())]
            if newer := await until(stop, self._next_plan(plan)):
                log.info("Another process answers at %s; listing everything again", self._remote.url)
            elif not await within(_STORING_SECONDS, controller.drain()):
                log.info("Stopping with work under way; the server keeps its outcomes for the next loop")
            for task in running:
                task.cancel()
        return newer

    async def _next_plan(self, known: WatchPlan | None) -> WatchPlan:
        failures, complaint = 0, None
        while True:
            self._remote.doubted.clear()
            try:
                plan = await self._remote.plan()
            except NoReplyError as error:
                if str(error) != complaint:
                    log.warning("Waiting for the server: %s", complaint := str(error))
                await asyncio.sleep(backoff(failures := failures + 1, 0.1, 2 * _POLL_SECONDS, error))
                continue
            if plan != known:
                return plan
            if complaint:
                log.info("The server answers again")
            failures, complaint = 0, None
            await within(_POLL_SECONDS, self._remote.doubted.wait())

    async def _controller(self, client: Client, plan: WatchPlan) -> Controller:
        named = [each for kind in plan.kinds for each in (kind, *kind.children, *kind.related)]
        served = await served_once(client, [_selector(each) for each in named])

        def resource(name: Named) -> Resource:
            return _selector(name).select(served)[0]

        families = [
            OwnedKinds(resource(kind), {resource(c): c.strategy for c in kind.children}, [*map(resource, kind.related)])
            for kind in plan.kinds
            if kind.synced
        ]
        timing = Timing(plan.watch_timeout, plan.watch_silence, plan.page_size)
        coverage = WatchScope([resource(kind) for kind in plan.kinds], plan.namespaces, plan.concurrency, timing)
        await preflight.require(client, [*preflight.needed_to_watch(coverage, bool), *needed_for(families, coverage)])
        controller = Controller(client, Identity(plan.name, plan.finalizer), self._remote, coverage, ObjectCache())
        if families:
            controller.keep(families, self._remote.customize)
        return controller


def _selector(name: Named) -> Selector:
    group, _, version = name.api_version.rpartition("/")
    return Selector(group=group, version=version, plural=name.resource)
