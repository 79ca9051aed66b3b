"""`POST /admission/stamp`."""

from fastapi import APIRouter, Request, Response
from fastapi.exception_handlers import http_exception_handler
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from hookop.admission.review import MAX_ECHO, Review, documented
from hookop.core.annotations import PROBE_LABEL
from hookop.core.documents import TooDeepError
from hookop.core.stamp import stamp
from hookop.server.budget import Claim
from hookop.server.state import ServerState, state_of

router = APIRouter()


@router.post(
    "/admission/stamp",
    **documented("Number a change", "Called by the API server. It sets the sequence numbers, and never denies."),
)
async def stamp_review(request: Request) -> Response:
    state = state_of(request)
    with Claim(state.budget) as claim:
        return _answer(state, await Review.read(request, claim))


def _answer(state: ServerState, review: Review) -> Response:
    if review.new is None or review.operation == "CONNECT" or review.request.get("subResource"):
        return review.answer()
    probe = (review.new["metadata"].get("labels") or {}).get(PROBE_LABEL)
    if probe and review.request.get("dryRun"):
        return review.answer(warnings=[f"{PROBE_LABEL}={probe[:MAX_ECHO]}"])
    if review.new.get("kind") == "Binding":  # its annotations would be copied to the Pod
        return review.answer()
    handlers = context.catalog.for_object(review.new) if (context := state.replica.context) else None
    fields = handlers.fields if handlers else ()
    writes_status = handlers is not None and "status" not in handlers.resource.subresources
    try:
        result = stamp(state.identity, fields, review.old, review.new, writes_status=writes_status)
    except TooDeepError as error:
        return review.answer(warnings=[f"hookop will not handle this object: {error}"])
    return review.answer(result.operations(review.new), result.warnings)


class StampShortcut:
    """ASGI middleware that calls the route's function itself, as FastAPI's routing would cost more than the stamp."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != "/admission/stamp" or scope.get("method") != "POST":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        try:
            response = await stamp_review(request)
        except HTTPException as refusal:
            response = await http_exception_handler(request, refusal)
        return await response(scope, receive, send)
