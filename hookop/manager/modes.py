"""`hookop run` and `hookop serve`, each as a list of parts for the one manager. `watch.py` has the third.

A reconcile passes through the middleware from the last that is made to the first. Parts drain in their list's order.
"""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastapi import FastAPI

from hookop.admission import routes as admission_routes
from hookop.admission import stamp
from hookop.admission.handlers import Admission, SharedArguments
from hookop.admission.registration import Registration
from hookop.assembly import Assembly, Context, Replica
from hookop.background.filter_trigger import FilterTrigger
from hookop.background.indexer import Indexer
from hookop.background.middleware import BackgroundMiddleware
from hookop.background.standby import StandbyIndices
from hookop.children.controller import ChildController
from hookop.children.index import parent_of
from hookop.children.middleware import SyncMiddleware
from hookop.controller.controller import Controller
from hookop.controller.informers import Informers
from hookop.controller.reflector import Timing
from hookop.controller.scope import WatchScope
from hookop.controller.store import Key
from hookop.controller.workqueue import WorkQueue
from hookop.core.annotations import Identity
from hookop.core.copying import replace
from hookop.crds import routes as crd_routes
from hookop.crds.upkeep import CrdUpkeep
from hookop.handlers import registry as registries
from hookop.handlers import selectors
from hookop.handlers.catalog import Catalog
from hookop.handlers.execution import Executor
from hookop.handlers.kinds import ADMISSION_KINDS
from hookop.handlers.registry import OperatorRegistry
from hookop.handlers.related import Picker
from hookop.handlers.settings import Unset
from hookop.kube.access import own_username
from hookop.kube.client import Client
from hookop.kube.discovery import discover
from hookop.kube.retry import retry_transient
from hookop.logs import log
from hookop.manager.arrivals import Arrivals
from hookop.manager.dialect import Dialect
from hookop.manager.handover import Handover
from hookop.manager.needs import Needs
from hookop.manager.pause_gate import PauseGate
from hookop.manager.watching import Watching
from hookop.options import Options
from hookop.part import Part
from hookop.protocol import Reconcile
from hookop.reconciler.reconciler import Reconciler
from hookop.remote import routes as remote_routes
from hookop.remote.metacontroller import MetacontrollerAdapter
from hookop.remote.serve import ServeMiddleware
from hookop.server.app import create_app
from hookop.server.https import HttpsServer
from hookop.status import openapi, overview, page, stream
from hookop.status import routes as status_routes
from hookop.status.condition import with_condition
from hookop.status.history import RunHistory
from hookop.status.notes import RunningNotes
from hookop.telemetry import routes as telemetry_routes
from hookop.telemetry.lag import Lag
from hookop.telemetry.metrics import Metrics
from hookop.telemetry.monitor import Monitor
from hookop.telemetry.recorder import EventRecorder


@dataclass(frozen=True, slots=True)
class Process:
    """What the manager has made before any kind is known. It outlasts an assembly."""

    registry: OperatorRegistry
    options: Options
    dialect: Dialect
    identity: Identity
    lease: str
    client: Client
    executor: Executor
    https: HttpsServer
    metrics: Metrics
    recorder: EventRecorder
    replica: Replica


@dataclass(frozen=True, slots=True)
class Mode:
    check: Callable[[OperatorRegistry], None]
    app: Callable[[], FastAPI]
    assemble: Callable[[Process], Coroutine[Any, Any, Assembly]]
    service: str | None = None
    """Its name in traces, where that cannot be the operator's."""


async def _run(process: Process) -> Assembly:
    context, indexer, filters, watching, common = await _for_handlers(process, writes_itself=True)
    reconciler = Reconciler(
        context.catalog,
        context.identity,
        context.executor,
        context.client,
        wake=lambda resource, body: context.queue.add(Key.of(resource, body)),
        picker=context.picker,
    )
    sync = SyncMiddleware(context, process.dialect.wrap(context, PauseGate(context, reconciler)), filters.wakes)
    background = BackgroundMiddleware(context, sync, indexer)
    inner = background if any(each.traits.local for each in registries.declared(process.registry)) else sync
    reconcile = RunningNotes(context, with_condition(context, inner))
    children = ChildController(context, sync.owned, sync.customize)
    controller = new_controller(process, context, reconcile, children, indexer.prepared, wakes=True)
    parts = [*common, reconciler, sync, indexer, background, children, controller]
    if process.replica.share.is_sharded:
        parts = [Handover(context, parts), *parts]
        if watching.reads_cache:
            context.informers.keep_whole()
    else:
        parts.append(MetacontrollerAdapter(context, reconcile, sync.customize, sync.owned))
    return _assembled(process, context, watching, parts)


async def _serve(process: Process) -> Assembly:
    context, _, filters, watching, common = await _for_handlers(process, writes_itself=False)
    reconciler = Reconciler(context.catalog, context.identity, context.executor, context.client, picker=context.picker)
    sync = SyncMiddleware(context, PauseGate(context, reconciler), filters.wakes)
    for watch in (await watching.read(sync.owned()))[0]:
        context.informers.of(*watch)
    reconcile = filters.polling(RunningNotes(context, with_condition(context, sync)))
    serve = ServeMiddleware(context, reconcile, reconciler, sync.owned)
    adapter = MetacontrollerAdapter(context, serve, sync.customize, sync.owned)
    return _assembled(process, context, watching, [*common, reconciler, sync, serve, adapter])


def _assembled(process: Process, context: Context, watching: Watching, parts: list[Part]) -> Assembly:
    return Assembly(context, process.lease, [*parts, Arrivals(process.registry, context, watching, parts)])


def operator_app() -> FastAPI:
    """Every route, with no operator behind them yet."""
    features = (
        stamp,
        admission_routes,
        crd_routes,
        remote_routes,
        status_routes,
        stream,
        overview,
        telemetry_routes,
        page,
    )
    app = create_app(feature.router for feature in features)
    app.add_middleware(stamp.StampShortcut)
    openapi.describe(app)
    return app


RUN = Mode(registries.check, operator_app, _run)
SERVE = Mode(partial(registries.check, has_watch=False), operator_app, _serve)


async def _for_handlers(
    process: Process, *, writes_itself: bool
) -> tuple[Context, Indexer, FilterTrigger, Watching, list[Part]]:
    """What `run` and `serve` share, for the kinds that the cluster serves now."""
    registry, settings = process.registry, process.executor.settings
    served = await retry_transient("discover the cluster's kinds", partial(discover, process.client))
    catalog, watching = Catalog.of(registry, served), settings.watching
    may_narrow = watching.narrow and not _reads_cache(registry)
    scope = WatchScope(
        [handlers.resource for handlers in catalog if handlers.watched],
        process.options.namespaces,
        settings.execution.concurrency,
        Timing(watching.server_timeout, watching.client_timeout or watching.server_timeout + 5, watching.page_size),
        written=[handlers.resource for handlers in catalog if handlers.written],
        selectors=partial(process.dialect.selectors, watching),
        implied={each.resource: selectors.implied(each) for each in catalog if may_narrow},
        capped=not isinstance(settings.execution.concurrency, Unset),
    )
    context, common = new_context(process, process.identity, catalog, scope)
    filters = FilterTrigger(catalog, context.informers, context.queue)
    context = replace(context, executor=replace(context.executor, observers=(*context.executor.observers, filters)))
    indexer = Indexer(catalog, context.informers, context.executor, filters.changed)
    admission = await _admission(process, context, indexer, writes_itself=writes_itself)
    watches = Watching(context, may_narrow, writes_itself, _reads_cache(registry))
    return context, indexer, filters, watches, [*common, *admission, Needs(registry, served, scope)]


def _reads_cache(registry: OperatorRegistry) -> bool:
    return any(each.asks_for(["cache"]) for each in registries.declared(registry))


def new_context(
    process: Process, identity: Identity, catalog: Catalog, scope: WatchScope
) -> tuple[Context, list[Part]]:
    """With the parts that every mode has."""
    informers = Informers(process.client, scope, process.replica.share, partial(parent_of, identity))
    picker = Picker(catalog.served, scope.namespaces, scope.covers, scope.selectors)
    lag, history = Lag(catalog, informers, process.metrics), RunHistory(catalog)
    monitor = Monitor(catalog, informers, process.metrics, process.recorder)
    executor = replace(process.executor, observers=(monitor, lag, history), complete_cache=informers.widen)
    context = Context(identity, process.client, catalog, scope, executor, informers, WorkQueue(), picker)
    context.pauses.follow(identity, informers)
    return context, [informers, lag, history, monitor]


def new_controller(
    process: Process,
    context: Context,
    reconcile: Reconcile,
    children: ChildController,
    prepared: Callable[[], Awaitable[object]],
    *,
    wakes: bool,
) -> Controller:
    identity, informers, on_turn = context.identity, context.informers, process.metrics.reconciled
    return Controller(
        identity, informers, context.queue, reconcile, steps=children, prepared=prepared, on_turn=on_turn, wakes=wakes
    )


async def _admission(process: Process, context: Context, indexer: Indexer, *, writes_itself: bool) -> list[Part]:
    """Unless it `writes_itself`, the loop does, under an account that is not known here."""
    options, declared = process.options, registries.declared(process.registry, *ADMISSION_KINDS)
    crds = CrdUpkeep(process.client, registries.definitions(process.registry, handled=True), options.has_webhook)
    parts: list[Part] = [crds]
    if options.has_webhook:
        withdraws = process.dialect.withdraws_webhooks(options)
        parts.append(Registration(context, options, process.lease, process.https, crds.publish, withdraws=withdraws))
    else:
        log.info("Running without the webhook: changes are not numbered, and each costs one more write")
        if names := ", ".join(dict.fromkeys(repr(each.id) for each in declared)):
            advice = "give --webhook-url or --webhook-service, unless a configuration of your own calls this server"
            log.warning("No webhook is registered for %s: %s", names, advice)
    shared: SharedArguments = indexer.shared
    if not options.standalone and any(each.asks_for(context.executor.shared) for each in declared):
        parts.append(standby := StandbyIndices(context, indexer, reads_cache=_reads_cache(process.registry)))
        shared = standby.shared
    username = await own_username(process.client) if declared and writes_itself else None
    return [*parts, Admission(context, shared, username, partial(process.dialect.is_bookkeeping, context.identity))]
