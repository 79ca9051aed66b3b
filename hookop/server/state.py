"""What the server's routes know of the operator. They run in another thread, on an event loop of their own."""

import asyncio
import threading
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request

from hookop.assembly import Context, Replica
from hookop.core.annotations import Identity
from hookop.errors import RequestError
from hookop.kube.client import Client
from hookop.server.budget import Budget
from hookop.server.shared_calls import SharedCalls

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class ServerState:
    identity: Identity
    client: Client
    """The server's own, so that a busy operator loop delays no request."""
    operator_loop: asyncio.AbstractEventLoop
    reconcile_token_file: Path | None
    replica: Replica
    services: Sequence[object]
    """What routes need before there is an assembly."""
    budget: Budget = field(default_factory=Budget)
    shared_calls: SharedCalls = field(default_factory=SharedCalls)
    closing: threading.Event = field(default_factory=threading.Event)
    """Set as the server stops, which waits for responses that would otherwise never end."""

    @property
    def context(self) -> Context:
        if (context := self.replica.context) is None:
            raise RequestError(503, "The operator is still starting.")
        return context

    def service(self, kind: type[T]) -> T:
        return next(each for each in self.services if isinstance(each, kind))

    async def on_operator_loop(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.operator_loop))


def state_of(request: Request) -> ServerState:
    state: ServerState = request.app.state.hookop
    return state


async def _state(request: Request) -> ServerState:
    return state_of(request)  # FastAPI would run a plain function in a thread


State = Annotated[ServerState, Depends(_state)]
