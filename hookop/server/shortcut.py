"""The stamp is on every write's path, and FastAPI's routing would cost more than the stamp itself."""

from fastapi import Request
from fastapi.exception_handlers import http_exception_handler
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from hookop.server.stamping import stamp_review


class StampShortcut:
    """ASGI middleware that calls the route's function itself. The route stays, for the OpenAPI document."""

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
