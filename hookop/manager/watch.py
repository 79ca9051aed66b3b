"""`hookop watch`, as a list of parts. It stands apart so that the other modes do not load its HTTP client."""

import asyncio
from functools import partial

from hookop.assembly import Assembly
from hookop.children.controller import ChildController
from hookop.core.annotations import Identity
from hookop.handlers import registry as registries
from hookop.handlers.catalog import Catalog
from hookop.handlers.settings import ExecutionSettings, OperatorSettings
from hookop.kube.discovery import until_served
from hookop.manager.manager import Manager
from hookop.manager.modes import Mode, Process, new_context, new_controller
from hookop.options import Options
from hookop.remote import watch as plans
from hookop.remote.client import RemoteReconciler
from hookop.server.app import create_app
from hookop.telemetry.routes import router


async def run_watch(remote: RemoteReconciler, options: Options, stop: asyncio.Event) -> None:
    """The handlers run elsewhere and keep their outcomes, so at a stop only writes are waited for."""
    settings = OperatorSettings(execution=ExecutionSettings(shutdown_grace=0))
    # It is not told which fields are secret, and the API server's warnings may quote any.
    settings.persistence.redact = ["spec", "status", "data"]
    mode = Mode(registries.check, partial(create_app, [router]), partial(_watch, remote), "hookop-watch")
    async with remote:
        await Manager(registries.OperatorRegistry(), options, mode, settings=settings).run(stop)


async def _watch(remote: RemoteReconciler, process: Process) -> Assembly:
    plan = await plans.next_plan(remote, None)
    remote.instance, remote.tracer = plan.instance, process.client.tracer
    served = await until_served(process.client, partial(plans.missing_kinds, plan))
    scope, owned = plans.resolved(plan, served)
    context, common = new_context(process, Identity(plan.name, plan.finalizer), Catalog({}), scope)
    children = ChildController(context, lambda: owned, remote.customize)
    controller = new_controller(process, context, remote, children, context.informers.synced.wait, wakes=False)
    parts = [*common, plans.PlanFollower(remote, plan), children, controller]
    return Assembly(context, f"{context.identity.manager}-watch", parts)
