"""What the server's routes know of the operator."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request

from hookop.controller.scope import WatchScope
from hookop.core.annotations import Identity
from hookop.handlers.arguments import Environment
from hookop.handlers.catalog import Catalog
from hookop.kube.client import Client
from hookop.kube.credentials import Login
from hookop.protocol import Customize, Reconcile, WatchPlan
from hookop.telemetry.monitor import Monitor

T = TypeVar("T")


@dataclass
class ServerState:
    """The operator fills this in as it starts. The routes run in another thread, on a loop of their own."""

    identity: Identity
    login: Login
    operator_loop: asyncio.AbstractEventLoop
    environment: Environment
    reconcile_token_file: Path | None = None
    catalog: Catalog = field(default_factory=lambda: Catalog({}))
    coverage: WatchScope | None = None
    """Set once the catalog is: from then on, admission can be answered."""
    reconcile: Reconcile | None = None
    """Set while this replica is the one that reconciles."""
    customize: Customize | None = None
    watch_plan: WatchPlan | None = None
    """What a separate watch loop should watch."""
    probes: Callable[[], Coroutine[Any, Any, dict[str, Any]]] | None = None
    """Runs the `on.probe` handlers, on the operator's loop; it raises where one fails."""
    username: str | None = None
    """The operator's own, where it has admission handlers and the cluster tells."""
    also_bookkeeping: Callable[[str], bool] = lambda key: False
    """Whether an annotation that is not hookop's own holds state that the operator keeps."""
    monitor: Monitor = field(init=False)
    client: Client = field(init=False)
    """The server's own, so that a busy operator loop delays no request."""

    async def on_operator_loop(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.operator_loop))


def state_of(request: Request) -> ServerState:
    state: ServerState = request.app.state.hookop
    return state


async def _state(request: Request) -> ServerState:
    return state_of(request)  # FastAPI would run a plain function in a thread


State = Annotated[ServerState, Depends(_state)]
