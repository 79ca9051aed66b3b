"""`/healthz`, `/readyz` and `/metrics`. They are open, so they say nothing of any object."""

from typing import Any

import orjson
from fastapi import APIRouter, Request, Response
from prometheus_client.exposition import choose_encoder
from pydantic import Field

from hookop.controller.informers import Informers
from hookop.protocol import Model
from hookop.server.state import State
from hookop.telemetry.health import Health
from hookop.telemetry.metrics import Metrics

router = APIRouter(tags=["monitoring"])

_PROBES_SECONDS = 10


class Verdict(Model):
    ok: bool
    problems: list[str] = Field(examples=[[]])
    probes: dict[str, Any] = Field(examples=[{}])
    """What the `on.probe` handlers returned, by id."""


_NOT_OK: dict[int | str, dict[str, Any]] = {503: {"description": "Not so: `problems` says why.", "model": Verdict}}


@router.get("/healthz", summary="Liveness", response_model=Verdict, responses=_NOT_OK)
async def healthz(state: State) -> Response:
    """Fails where a restart may help: the event loop, a watch or a worker is stuck, or an `on.probe` handler fails.
    An outage of the API server does not fail it, nor does a slow handler."""
    return _verdict(*await state.service(Health).check(_PROBES_SECONDS))


@router.get("/readyz", summary="Readiness", response_model=Verdict, responses=_NOT_OK)
async def readyz(state: State) -> Response:
    """Whether this replica can answer admission, which a standby can. For its first list, see `/v1/operator`."""
    return _verdict(
        [] if state.replica.find(Informers) else ["it does not know its kinds yet: its log says what it waits for"], {}
    )


@router.get(
    "/metrics",
    summary="Prometheus metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
def metrics(request: Request, state: State) -> Response:  # not async: it walks every object, so it gets a thread
    """In the text format, or in OpenMetrics for a scraper that asks for it."""
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(state.service(Metrics).registry), headers={"Content-Type": content_type})


def _verdict(problems: list[str], probes: dict[str, Any]) -> Response:
    content = {"ok": not problems, "problems": problems, "probes": probes}
    text = orjson.dumps(content, default=str, option=orjson.OPT_NON_STR_KEYS)
    return Response(text, 503 if problems else 200, media_type="application/json")
