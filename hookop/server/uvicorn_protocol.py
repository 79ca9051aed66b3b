"""Limits on one connection that uvicorn does not set."""

import asyncio

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# From a request's first byte. The API server has given up on the stamp after half of this.
HEADER_SECONDS = 10
# Several times the largest bearer token that proxies let through.
MAX_HEADER_BYTES = 64 * 1024
_FAREWELL_SECONDS = 0.5


class Connection(HttpToolsProtocol):
    """Dropped if it never sends a request, or never finishes a request's headers."""

    _overdue: asyncio.TimerHandle | None = None
    _in_body = False
    _header_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Clients dial spare connections, so one that is silent counts as idle.
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, transport.abort)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.cycle is not None and not self.cycle.response_complete:
            return  # a route is reading it, under limits of its own
        self._header_bytes += 0 if self._in_body else len(data)
        if self._header_bytes > MAX_HEADER_BYTES:
            self.transport.abort()
        elif self._overdue is None:
            self._overdue = self.loop.call_later(HEADER_SECONDS, self.transport.abort)

    def on_headers_complete(self) -> None:
        self._stop_waiting()
        self._in_body, self._header_bytes = True, 0
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._in_body = False
        super().on_message_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        super().shutdown()
        if self.cycle is None or self.cycle.response_complete:
            # Closing waits for the client's close_notify, which a pooled connection that nobody reads never sends.
            self.loop.call_later(_FAREWELL_SECONDS, self.transport.abort)

    def _stop_waiting(self) -> None:
        if self._overdue is not None:
            self._overdue.cancel()
            self._overdue = None


class VerifiedConnection(Connection):
    """Under --client-ca. The handshake has checked any certificate; a client with none gets no admission route."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if not transport.get_extra_info("peercert"):
            self.app = _without_admission(self.app)


def _without_admission(app: ASGIApp) -> ASGIApp:
    refusal = JSONResponse({"detail": "This route needs a client certificate under the operator's --client-ca."}, 403)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        await (refusal if scope["path"].startswith("/admission/") else app)(scope, receive, send)

    return guarded
