"""--client-ca: the admission routes answer only on a connection that is known to have a client certificate.

The app refuses, and the connection vouches. So if uvicorn stops heeding the connection, everyone is refused.
"""

import asyncio

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from hookop.server.uvicorn_protocol import Connection

PEER = "hookop.peer"
"""In a request's scope: the client's certificate, as `ssl.SSLSocket.getpeercert` gives it."""


def guarded(app: ASGIApp) -> ASGIApp:
    """The app, less its admission routes unless a VerifiedConnection vouches for the request."""
    refusal = JSONResponse({"detail": "This route needs a client certificate under the operator's --client-ca."}, 403)

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        refused = scope["type"] != "lifespan" and scope["path"].startswith("/admission/") and not scope.get(PEER)
        await (refusal if refused else app)(scope, receive, send)

    return guard


class VerifiedConnection(Connection):
    """It vouches for a client that has a certificate, which the handshake has checked."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if certificate := transport.get_extra_info("peercert"):
            self.app = _vouching(self.app, certificate)


def _vouching(app: ASGIApp, certificate: object) -> ASGIApp:
    async def vouch(scope: Scope, receive: Receive, send: Send) -> None:
        await app({**scope, PEER: certificate}, receive, send)

    return vouch
