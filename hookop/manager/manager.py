"""A process's life, from top to bottom: it starts up, serves, leads, and stops without losing an outcome."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from functools import partial

from hookop.assembly import Assembly, OutdatedAssemblyError, Replica
from hookop.controller.share import Share
from hookop.core.annotations import Identity
from hookop.core.copying import replace
from hookop.core.documents import Path
from hookop.core.essence import parse_field
from hookop.crds.routes import Conversions
from hookop.election.leader import Work, elected, needed_to_lead
from hookop.election.tenure import Tenure
from hookop.errors import OperatorError
from hookop.handlers import lifecycle
from hookop.handlers.cache import Cache
from hookop.handlers.client import Clients
from hookop.handlers.execution import Executor
from hookop.handlers.indices import Index
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.objects import Memos
from hookop.handlers.registry import OperatorRegistry, converters, declared
from hookop.handlers.settings import OperatorSettings
from hookop.handlers.threads import Threads
from hookop.handlers.types import Memo
from hookop.kube import access
from hookop.kube.client import Client
from hookop.kube.credentials import DefaultLogin, HandlerLogin, Login
from hookop.kube.discovery import first_contact
from hookop.kube.warnings import Warnings
from hookop.logs import log
from hookop.manager.dialect import Dialect
from hookop.manager.handover import STORING_SECONDS
from hookop.manager.modes import RUN, Mode, Process
from hookop.manager.reruns import ask_for_reruns
from hookop.options import Options
from hookop.part import Part
from hookop.server.https import serving
from hookop.server.state import ServerState
from hookop.status.stream import Streams
from hookop.tasks import alongside, in_background, until, within
from hookop.telemetry import watchdog
from hookop.telemetry.health import Health
from hookop.telemetry.metrics import Metrics
from hookop.telemetry.monitor import gauges
from hookop.telemetry.recorder import EventRecorder
from hookop.telemetry.slow import report_slow_handlers
from hookop.tracing.startup import tracing


class Manager:
    def __init__(
        self,
        registry: OperatorRegistry,
        options: Options,
        mode: Mode = RUN,
        *,
        settings: OperatorSettings | None = None,
        memo: Memo | None = None,
        dialect: Dialect | None = None,
    ) -> None:
        self._registry, self._options, self._mode, self._dialect = registry, options, mode, dialect or Dialect()
        self._settings, self._declared = settings or OperatorSettings(), partial(declared, registry)
        self.replica = Replica(share=Share(options.shards))
        self.process: Process | None = None
        """Set once it listens."""
        self.ready = asyncio.Event()
        """Set once the objects of the first list have had their first pass, and `on.ready` has run."""
        self._tenure = Tenure()
        self._recorder = EventRecorder(self._settings)
        shared: dict[str, object] = {each.id: Index() for each in self._declared(HandlerKind.INDEX)}
        shared.setdefault("cache", Cache(self.replica.cached))
        # For the operator's own handlers. Those of objects get a copy, once the settings are final.
        self._executor = Executor(
            settings=self._settings,
            memos=Memos(memo),
            shared=shared,
            post_event=self._recorder.post,
            manner=self._dialect.manner(),
        )

    async def run(self, stop: asyncio.Event) -> None:
        """Run until `stop` is set. Raises OperatorError where it cannot start or go on."""
        self._mode.check(self._registry)
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self._executor.threads.close)
            await stack.enter_async_context(in_background(report_slow_handlers(self._executor)))
            await until(stop, lifecycle.run_all(self._executor, self._declared(HandlerKind.STARTUP), fatal=True))
            connection = await stack.enter_async_context(contextlib.AsyncExitStack())  # cleanup handlers use it too
            stack.push_async_callback(self._clean_up)
            self.process = process = await until(stop, self._start(stack, connection))
            if process and (assembly := await until(stop, self._assemble(process))):
                await self._operate(process, assembly, stop)

    async def _start(self, stack: contextlib.AsyncExitStack, connection: contextlib.AsyncExitStack) -> Process:
        """Log in and listen. Probes and the stamp are answered from here on."""
        settings, dialect, replica, recorder = self._settings, self._dialect, self.replica, self._recorder
        options = await dialect.configure(self._options)
        identity = Identity(options.name, settings.persistence.finalizer)
        # After the startup handlers, which may set a provider; and left last, for the spans of the cleanup handlers.
        tracer = await connection.enter_async_context(tracing(self._mode.service or identity.manager))
        self._executor = replace(self._executor, tracer=tracer)
        threads = Threads(settings.execution.max_workers or settings.execution.concurrency, dialect.thread_pool())
        stack.callback(threads.close)
        executor = replace(self._executor, threads=threads, redact=_redacted(settings), acting=self._tenure.acting)

        login: Login = DefaultLogin(options.kubeconfig, options.context)
        if logins := self._declared(HandlerKind.LOGIN):
            login = HandlerLogin(partial(lifecycle.connection_info, executor, logins))
        metrics, network = Metrics(partial(gauges, replica, recorder)), settings.networking
        client = Client(
            login,
            network.connect_timeout,
            network.request_timeout,
            metrics.responded,
            on_warnings=Warnings(executor.redact),
            check_write=self._tenure.check_write,
            tracer=tracer,
        )
        await first_contact(await connection.enter_async_context(client))
        clients = connection.enter_context(contextlib.closing(Clients(client, identity, executor.redact)))
        executor, self._executor = replace(executor, client=clients), replace(self._executor, client=clients)

        health = Health(settings, client, replica, lifecycle.Probes(executor, self._declared(HandlerKind.PROBE)))
        options = await stack.enter_async_context(dialect.connected(options, client, health))
        await stack.enter_async_context(recorder.sending(client, identity.manager))
        await stack.enter_async_context(in_background(health.run()))
        stack.enter_context(watchdog.watching(self._registry))
        loop, token_file = asyncio.get_running_loop(), options.reconcile_token_file
        conversions = Conversions([*converters(self._registry).values()], executor.redact)
        state = ServerState(
            identity, Client(login), loop, token_file, replica, services=[health, metrics, conversions, Streams()]
        )
        https = await stack.enter_async_context(serving(self._mode.app(), state, options, client, dialect.front))
        lease = await dialect.lease(options, client)
        return Process(
            self._registry, options, dialect, identity, lease, client, executor, https, metrics, recorder, replica
        )

    async def _assemble(self, process: Process) -> Assembly:
        self.replica.assembly = assembly = await self._mode.assemble(process)
        needed = [*assembly.context.scope.permissions(), *(each for p in assembly.parts for each in p.permissions())]
        needed += [*process.https.permissions(), *needed_to_lead(process.client, process.options, assembly.lease)]
        await access.require(process.client, needed, assembly.context.scope.namespaces)
        return assembly

    async def _operate(self, process: Process, first: Assembly, stop: asyncio.Event) -> None:
        """Run the parts that every replica runs; win the election; run the rest."""
        async with _running([part for part in first.parts if not part.needs_leader]):
            for part in first.parts:
                await until(stop, part.prepare())
            rerun = partial(ask_for_reruns, first.context)
            work = Work(self._tenure, process.executor.threads, rerun, self.replica.share)
            async with elected(process.client.login, process.options, first.lease, work, stop) as leads:
                await until(stop, self.replica.share.first_shards())
                assembly = first if leads and not stop.is_set() else None
                while assembly:
                    with contextlib.suppress(OutdatedAssemblyError):
                        await self._lead(assembly, stop)
                    assembly = await until(stop, self._assemble(process))  # None after a stop

    async def _lead(self, assembly: Assembly, stop: asyncio.Event) -> None:
        async def announce() -> None:
            await assembly.context.informers.first_list.done.wait()
            await lifecycle.run_all(self._executor, self._declared(HandlerKind.READY))
            log.info("Ready: every object has had its first pass")
            self.ready.set()

        async def drain() -> None:
            for part in assembly.parts:
                await part.drain()

        self.replica.leading = True
        try:
            async with _running([part for part in assembly.parts if part.needs_leader]), alongside(announce()):
                await stop.wait()
                if not await within(self._settings.execution.shutdown_grace + STORING_SECONDS, drain()):
                    log.warning("Stopping with work unfinished; it will be done after the next start")
        finally:
            self.replica.leading = False

    async def _clean_up(self) -> None:
        handlers = lifecycle.run_all(self._executor, self._declared(HandlerKind.CLEANUP))
        await within(self._settings.execution.shutdown_grace, handlers)


@contextlib.asynccontextmanager
async def _running(parts: Sequence[Part]) -> AsyncIterator[None]:
    async with alongside(*(part.run() for part in parts)):
        try:
            yield
        finally:
            for part in parts:
                part.abort()


def _redacted(settings: OperatorSettings) -> list[Path]:
    try:
        return [parse_field(path) for path in settings.persistence.redact]
    except (TypeError, ValueError) as error:
        raise OperatorError(f"settings.persistence.redact: {error}.") from None
