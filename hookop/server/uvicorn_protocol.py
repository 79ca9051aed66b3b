"""Limits on connections that uvicorn does not set."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# From a request's first byte. The API server has given up on the stamp after half of this.
HEADER_SECONDS = 10
# Several times the largest bearer token that proxies let through.
MAX_HEADER_BYTES = 64 * 1024
# As in Apache. Each takes some hundred bytes of memory, however short it is.
MAX_HEADERS = 100
# No client of the operator's sends a request before it has the last answer.
MAX_PIPELINED = 16
_FAREWELL_SECONDS = 0.5


class Connection(HttpToolsProtocol):
    """Dropped if it never sends a request, or never finishes a request's headers."""

    _overdue: asyncio.TimerHandle | None = None
    _header_bytes = 0
    """Since the last whole headers or piece of a body, so trailers count too."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Clients dial spare connections, so one that is silent counts as idle.
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, transport.abort)

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES or len(self.headers or ()) > MAX_HEADERS:
            self.transport.abort()
        elif self._overdue is None and (self.cycle is None or self.cycle.response_complete):  # a route sets its own
            self._overdue = self.loop.call_later(HEADER_SECONDS, self.transport.abort)

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED or len(self.headers) > MAX_HEADERS:
            raise ValueError("too many")  # which stops the parser: uvicorn answers 400, and closes
        self._stop_waiting()
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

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
