"""uvicorn on a thread and event loop of its own, so that no handler can hold up admission."""

import asyncio
import contextlib
import socket
import ssl
import threading
from collections.abc import AsyncIterator, Callable

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp

from hookop.errors import OperatorError
from hookop.server.client_ca import VerifiedConnection, guarded
from hookop.server.uvicorn_protocol import Connection

# Longer than the API server keeps an idle connection (90 s), so it never sends a review into a closing one.
_KEEP_ALIVE_SECONDS = 120

Front = Callable[[ASGIApp], ASGIApp]
"""Sees each request before any check does, so a path that it rewrites is checked as the new one."""


def bind(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::", backlog=2048)
    except (OSError, ValueError) as error:
        raise OperatorError(f"Cannot listen on {host}:{port}: {error}. Choose another address with --listen.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextlib.asynccontextmanager
async def hosted(app: FastAPI, listener: socket.socket, tls: ssl.SSLContext, front: Front) -> AsyncIterator[None]:
    verifies = tls.verify_mode != ssl.CERT_NONE
    config = uvicorn.Config(
        front(guarded(app) if verifies else app),
        http=VerifiedConnection if verifies else Connection,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=3,
    )
    config.load()
    config.ssl = tls  # most releases of uvicorn take only files
    server = uvicorn.Server(config)

    def serve() -> None:
        with contextlib.suppress(SystemExit):  # how uvicorn reports a failed start, which it has logged
            server.run([listener])

    thread = threading.Thread(target=serve, name="hookop-server", daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise OperatorError("The server did not start; the log above says why.")
            await asyncio.sleep(0.005)
        yield
    finally:
        server.should_exit = True
        await asyncio.to_thread(thread.join, 5)
