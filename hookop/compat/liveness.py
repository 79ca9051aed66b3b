"""kopf's `--liveness`: plain HTTP on a port of its own, where existing Deployments' probes point."""

import asyncio
import contextlib
import json
import threading
from collections.abc import AsyncIterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import urlsplit

from hookop.errors import OperatorError
from hookop.server.thread import bind
from hookop.telemetry.health import Health

_PATIENCE = 30


@dataclass(frozen=True, slots=True)
class Endpoint:
    host: str
    port: int
    path: str

    @classmethod
    def parse(cls, url: str) -> Self:
        with contextlib.suppress(ValueError):
            if (parts := urlsplit(url)).scheme == "http":
                return cls(parts.hostname or "localhost", 80 if parts.port is None else parts.port, parts.path or "/")
        raise OperatorError(f"--liveness takes a URL such as http://0.0.0.0:8080/healthz, not {url!r}.")


@contextlib.asynccontextmanager
async def answering(endpoint: Endpoint, health: Health) -> AsyncIterator[None]:
    class Answer(BaseHTTPRequestHandler):
        timeout = _PATIENCE

        def do_GET(self) -> None:
            code, content = _answer(health) if self.path.partition("?")[0] == endpoint.path else (404, {})
            with contextlib.suppress(ConnectionError):
                self.send_response(code)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(content).encode())

        def log_message(self, *_: Any) -> None:
            pass

    try:
        listener = bind(endpoint.host, endpoint.port)
    except OperatorError as error:
        raise OperatorError(str(error).replace("--listen", "--liveness")) from None
    with ThreadingHTTPServer(listener.getsockname()[:2], Answer, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listener
        threading.Thread(target=server.serve_forever, args=(0.1,), name="hookop-liveness", daemon=True).start()
        try:
            yield
        finally:
            await asyncio.to_thread(server.shutdown)


def _answer(health: Health) -> tuple[int, dict[str, Any]]:
    problems, results = asyncio.run(health.check(_PATIENCE, by_the_loop=True))  # as kopf answers
    return (500, {"problems": problems}) if problems else (200, results)
