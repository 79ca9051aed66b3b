"""A TCP proxy on loopback whose connections can be cut or stalled."""

import asyncio
import contextlib
import random
from urllib.parse import urlsplit

from hookop.testing.background import BackgroundLoop


class Proxy:
    """A context manager. Give an operator `control_plane.write_kubeconfig(..., server=proxy.url)`."""

    def __init__(self, *target_urls):
        """With several targets, each connection goes to a random one of those that listen, as through a Service."""
        self._ports = [urlsplit(url).port for url in target_urls]
        self._connections, self._stalled, self._refusing = set(), set(), False

    def __enter__(self):
        self._background = BackgroundLoop()
        self._server = self._background.run(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    def __exit__(self, *_):
        self.cut()
        self._background.loop.call_soon_threadsafe(self._server.close)
        self._background.close()

    def cut(self):
        """Drop every connection, and refuse new ones until `restore`."""
        self._refusing = True
        self._background.run(self._drop_all())

    def restore(self):
        self._refusing = False

    def stall(self):
        """The present connections stay open and never carry another byte. New ones work."""
        self._stalled = set(self._connections)

    async def _drop_all(self):
        for writers in list(self._connections):
            for writer in writers:
                writer.transport.abort()

    async def _serve(self, client_reader, client):
        with contextlib.closing(client), contextlib.suppress(OSError):
            server_reader, server = await self._connect()
            with contextlib.closing(server):
                if self._refusing:
                    return
                self._connections.add(pair := (client, server))
                try:
                    await asyncio.gather(
                        self._pump(client_reader, server, pair), self._pump(server_reader, client, pair)
                    )
                finally:
                    self._connections.discard(pair)

    async def _connect(self):
        for port in random.sample(self._ports, len(self._ports)):
            with contextlib.suppress(OSError):
                return await asyncio.open_connection("127.0.0.1", port)
        raise ConnectionRefusedError

    async def _pump(self, reader, writer, pair):
        with contextlib.suppress(OSError, RuntimeError):
            while chunk := await reader.read(65536):
                if pair not in self._stalled:
                    writer.write(chunk)
                    await writer.drain()
        if pair not in self._stalled or writer is pair[1]:  # a stalled client does not even hear the server close
            writer.close()
