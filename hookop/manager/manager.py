"""An operator's life: start up, serve, reconcile, and stop without losing an outcome."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from hookop.controller.controller import Controller
from hookop.controller.reflector import Timing
from hookop.controller.scope import WatchScope
from hookop.controller.store import Key
from hookop.core.annotations import Identity
from hookop.core.documents import Object
from hookop.core.essence import parse_field
from hookop.core.resources import Resource
from hookop.election.leader import leading, needed_to_lead
from hookop.errors import OperatorError
from hookop.handlers import registry as registries
from hookop.handlers.arguments import Environment
from hookop.handlers.cache import Cache
from hookop.handlers.catalog import Catalog
from hookop.handlers.declarations import HandlerKind
from hookop.handlers.lifecycle import run_activity
from hookop.handlers.registry import OperatorRegistry
from hookop.kube.access import Permission
from hookop.kube.client import Client
from hookop.kube.credentials import DefaultLogin
from hookop.kube.errors import KubeError
from hookop.logs import log
from hookop.options import Options
from hookop.protocol import Reconcile
from hookop.reconciler.passes import Services
from hookop.reconciler.reconciler import Reconciler
from hookop.runtime import preflight
from hookop.runtime.children import Children
from hookop.runtime.features import Feature, Parts
from hookop.runtime.observing import Observing
from hookop.runtime.reacting import Reacting
from hookop.runtime.serving import Serving, serving
from hookop.server.state import ServerState
from hookop.tasks import until, within
from hookop.telemetry.watchdog import Watchdog

# After the handlers' grace period, for storing what they did.
_STORING_SECONDS = 3


class Operator:
    def __init__(
        self,
        registry: OperatorRegistry,
        options: Options,
        environment: Environment | None = None,
        more_features: Sequence[Callable[[Parts], Feature]] = (),
    ) -> None:
        login = DefaultLogin(options.kubeconfig, options.context)
        self.parts = parts = Parts(registry, options, environment or Environment(), login)
        parts.environment.shared["cache"] = Cache(parts.cache)
        self.settings = parts.environment.settings
        # Each wraps those before it, so what observes sees every reply whole.
        self.features = [feature(parts) for feature in (*more_features, Children, Reacting, Observing, Watchdog)]
        self.serving: Serving | None = None
        self.ready = asyncio.Event()
        """Set once the objects of the first list have had their first pass, and `on.ready` has run."""

    @property
    def options(self) -> Options:
        return self.parts.options

    async def run(self, stop: asyncio.Event) -> None:
        """Run until `stop` is set. Raises OperatorError where it cannot start or go on."""
        registries.check(self.parts.registry)
        await until(stop, self._activities(HandlerKind.STARTUP))
        execution = self.settings.execution
        threads = ThreadPoolExecutor(execution.max_workers or execution.concurrency, "hookop-handler")
        self.parts.environment.executor = threads
        try:
            async with contextlib.AsyncExitStack() as stack:
                if not stop.is_set() and await until(stop, self._prepare(stack)):
                    await self._work(stop)
        except ExceptionGroup as group:
            if explained := group.subgroup(OperatorError):
                raise _first(explained) from None
            raise
        finally:
            await within(execution.shutdown_grace, self._activities(HandlerKind.CLEANUP, fatal=False))
            threads.shutdown(wait=False, cancel_futures=True)

    async def _prepare(self, stack: contextlib.AsyncExitStack) -> bool:
        parts, network = self.parts, self.settings.networking
        for feature in self.features:
            await feature.configured()
        parts.identity = self._identity()
        client = Client(parts.login, connect_timeout=network.connect_timeout, request_timeout=network.request_timeout)
        parts.client = await stack.enter_async_context(client)
        await preflight.first_contact(client)
        parts.state = ServerState(
            parts.identity,
            parts.login,
            asyncio.get_running_loop(),
            parts.environment,
            self.options.reconcile_token_file,
        )
        for feature in self.features:
            await stack.enter_async_context(feature.connected())
        self.serving = await stack.enter_async_context(serving(self.options, client, parts.state))
        parts.catalog = parts.state.catalog = await preflight.wait_for_kinds(client, parts.registry)
        parts.coverage = self._coverage(parts.catalog)
        for feature in self.features:
            await feature.resolved()
        await preflight.require(client, [*self._permissions(), *self.serving.permissions(parts.coverage)])
        await self.serving.register(parts.coverage)
        return True

    def _permissions(self) -> list[Permission]:
        written = {handlers.resource for handlers in self.parts.catalog if handlers.written}
        return [
            *preflight.needed_to_watch(self.parts.coverage, written.__contains__),
            *needed_to_lead(self.parts),
            *(permission for feature in self.features for permission in feature.permissions()),
        ]

    async def _work(self, stop: asyncio.Event) -> None:
        async with leading(self.parts, stop) as leads:
            if leads:
                await self._reconcile(stop)

    async def _reconcile(self, stop: asyncio.Event) -> None:
        parts, reconcile = self.parts, self._build_reconciler()
        controller = parts.controller = Controller(parts.client, parts.identity, reconcile, parts.coverage, parts.cache)

        async def announce() -> None:
            await controller.synced.wait()
            parts.state.reconcile = reconcile
            await controller.first_pass_done.wait()
            await self._activities(HandlerKind.READY, fatal=False)
            log.info("Ready: every object has had its first pass")
            self.ready.set()

        async with contextlib.AsyncExitStack() as stack:
            for feature in self.features:
                await stack.enter_async_context(feature.reconciling())
            async with asyncio.TaskGroup() as tasks:
                running = [tasks.create_task(controller.run()), tasks.create_task(announce())]
                try:
                    await stop.wait()
                    await self._drain()
                finally:
                    parts.state.reconcile = None
                    parts.reconciler.abort()
                    for task in running:
                        task.cancel()

    def _build_reconciler(self) -> Reconcile:
        parts = self.parts

        async def read(resource: Resource, body: Object) -> Object | None:
            with contextlib.suppress(KubeError):
                return await parts.client.find(Key.of(resource, body).url)
            return None

        services = Services(parts.environment, parts.observer, read=read)
        parts.reconciler = Reconciler(parts.catalog, parts.identity, services)
        reconcile: Reconcile = parts.reconciler
        for feature in self.features:
            reconcile = feature.wrap(reconcile)
        return reconcile

    async def _drain(self) -> None:
        grace = self.settings.execution.shutdown_grace
        log.info("Stopping: running handlers have %gs to finish", grace)
        self.parts.reconciler.drain(grace)

        async def wind_down() -> None:
            await within(grace, asyncio.gather(*(feature.draining() for feature in self.features)))
            await self.parts.controller.drain()

        if not await within(grace + _STORING_SECONDS, wind_down()):
            log.warning("Stopping with work unfinished; it will be done after the next start")

    async def _activities(self, kind: HandlerKind, *, fatal: bool = True) -> None:
        for declaration in registries.declared(self.parts.registry, kind):
            try:
                await run_activity(declaration, self.parts.environment)
            except OperatorError as error:
                if fatal:
                    raise
                log.error("%s", error, exc_info=error.__cause__)

    def _identity(self) -> Identity:
        try:
            for path in self.settings.persistence.redact:
                parse_field(path)
        except (TypeError, ValueError) as error:
            raise OperatorError(f"settings.persistence.redact: {error}.") from None
        return Identity(self.options.name, self.settings.persistence.finalizer)

    def _coverage(self, catalog: Catalog) -> WatchScope:
        watching = self.settings.watching
        silence = watching.client_timeout or watching.server_timeout + 5
        timing = Timing(watching.server_timeout, silence, watching.page_size)
        resources = [handlers.resource for handlers in catalog if handlers.watched]
        return WatchScope(resources, self.options.namespaces, self.settings.execution.concurrency, timing)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
