"""The FastAPI app."""

import contextlib
from collections.abc import AsyncIterator

from fastapi import FastAPI

from hookop.kube.client import Client
from hookop.server import admitting, reconciling, stamping
from hookop.server.auth import Reviews
from hookop.server.state import ServerState


def create_app(state: ServerState) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with Client(state.login) as state.client:
            yield

    app = FastAPI(title="hookop", lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.hookop, app.state.reviews = state, Reviews()
    app.include_router(stamping.router)  # first: routes are tried in order, and this one is on every write's path
    app.include_router(admitting.router)
    app.include_router(reconciling.router)
    return app
