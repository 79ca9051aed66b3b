"""The FastAPI app. It knows no route: each feature brings its own."""

import contextlib
from collections.abc import AsyncIterator, Iterable
from importlib.metadata import version

from fastapi import APIRouter, FastAPI
from fastapi_offline import FastAPIOffline

from hookop.server.auth import Reviews
from hookop.server.errors import explain_refusals


def create_app(routers: Iterable[APIRouter]) -> FastAPI:
    app = FastAPIOffline(
        title="hookop",
        version=version("hookop"),
        redoc_url=None,
        static_url="/static/docs",
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        lifespan=_connected,
        # FastAPI's own would make a trace of each probe and scrape, and export exceptions as they are.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.reviews = Reviews()
    for router in routers:
        app.include_router(router)
    explain_refusals(app)
    return app


@contextlib.asynccontextmanager
async def _connected(app: FastAPI) -> AsyncIterator[None]:
    async with app.state.hookop.client:
        yield
