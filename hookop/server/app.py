"""The FastAPI app."""

import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from hookop.admission import routes as admitting
from hookop.admission import stamp as stamping
from hookop.admission.stamp import StampShortcut
from hookop.kube.client import Client
from hookop.remote import routes as reconciling
from hookop.server.auth import Reviews
from hookop.server.errors import explain_refusals
from hookop.server.state import ServerState
from hookop.status import openapi as describing
from hookop.status import overview
from hookop.status import page as pages
from hookop.status import routes as objects
from hookop.telemetry import routes as probes


def create_app(state: ServerState) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with Client(state.login) as state.client:
            yield

    app = routed(lifespan=lifespan)
    app.state.hookop, app.state.reviews = state, Reviews()
    of_routes = app.openapi

    def openapi() -> dict[str, Any]:
        return describing.with_handlers(of_routes(), state.catalog)

    app.openapi = openapi  # type: ignore[method-assign]  # FastAPI's documented way
    return app


def routed(**options: Any) -> FastAPI:
    """The routes, with no operator behind them yet."""
    app = FastAPIOffline(
        title="hookop",
        version=version("hookop"),
        description=describing.DESCRIPTION,
        openapi_tags=describing.TAGS,
        redoc_url=None,
        static_url="/static/docs",
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        **options,
    )
    for module in (stamping, admitting, reconciling, objects, overview, probes, pages):
        app.include_router(module.router)
    app.add_middleware(StampShortcut)
    explain_refusals(app)
    return app
