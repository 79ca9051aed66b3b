"""The HTTPS server: its port, and a certificate that is renewed while it serves."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from fastapi import FastAPI

from hookop.errors import OperatorError
from hookop.kube.access import Permission
from hookop.kube.client import Client
from hookop.kube.errors import KubeError
from hookop.kube.retry import retry_transient
from hookop.logs import log
from hookop.options import Options
from hookop.server.state import ServerState
from hookop.server.thread import Front, bind, hosted
from hookop.tasks import in_background
from hookop.tls.certificates import Bundle, includes, joined
from hookop.tls.context import ServingContext
from hookop.tls.sources import Folder, InMemory, SharedSecret, Source

# Between looks at the certificate and the webhook configuration; also what API servers get to take up a new CA.
UPKEEP_SECONDS = 5.0


class HttpsServer:
    def __init__(self, options: Options, client: Client, url: str, source: Source, bundle: Bundle) -> None:
        self._options, self._namespace, self.url, self._source = options, client.credentials.namespace, url, source
        self.has_private_ca = isinstance(source, InMemory)
        self._publishers: list[Callable[[bytes], Awaitable[None]]] = []
        self._announced = bundle.trusted
        self.bundle = bundle
        """What is served now, and the CAs of that and of what will be served next."""
        self.tls = ServingContext(bundle.serving, self._client_ca())

    def permissions(self) -> Iterator[Permission]:
        if secret := self._options.shared_secret:  # better learnt now than when the renewal is due
            yield Permission("update", "", "secrets", self._namespace, secret)

    def publish_to(self, publisher: Callable[[bytes], Awaitable[None]]) -> None:
        """It is given the CAs to trust at each round of upkeep."""
        self._publishers.append(publisher)

    async def keep_up(self) -> None:
        said = None
        while True:
            await asyncio.sleep(UPKEEP_SECONDS)
            try:
                await self._refresh()
                said = None
            except Exception as error:
                if str(error) != said:
                    unforeseen = not isinstance(error, KubeError | OperatorError)
                    log.warning("Keeping the present certificate and webhooks: %s", error, exc_info=unforeseen)
                said = str(error)

    async def _refresh(self) -> None:
        """A certificate is served only a round after its CA was published, so no review meets an unknown one."""
        latest = await self._source()
        for publish in self._publishers:
            await publish(joined(self.bundle.trusted, latest.trusted))  # the old one is still being served
        if includes(self._announced, latest.trusted):
            self.tls.replace(latest.serving, self._client_ca())
            if latest.serving != self.bundle.serving:
                log.info("Serving a new certificate")
            self.bundle = latest
        else:
            self.bundle = Bundle(self.bundle.serving, joined(self.bundle.trusted, latest.trusted))
        self._announced = latest.trusted

    def _client_ca(self) -> bytes | None:
        try:
            return self._options.client_ca.read_bytes() if self._options.client_ca else None
        except OSError as error:
            raise OperatorError(f"--client-ca: cannot read {error.filename}: {error.strerror}.") from None


@contextlib.asynccontextmanager
async def serving(
    app: FastAPI, state: ServerState, options: Options, client: Client, front: Front
) -> AsyncIterator[HttpsServer]:
    app.state.hookop, source = state, _source(options, client)
    bundle = await retry_transient(f"keep the certificate in {source}", source)
    with bind(*options.address) as listener:
        server = HttpsServer(options, client, _url(listener), source, bundle)
        async with hosted(app, listener, server.tls.context, front), in_background(server.keep_up()):
            log.info("Listening on %s", server.url)
            try:
                yield server
            finally:
                state.closing.set()


def _source(options: Options, client: Client) -> Source:
    if options.tls_dir:
        return Folder(options.tls_dir)
    if name := options.shared_secret:
        return SharedSecret(client, name, options.hosts, options.shared_hosts)
    return InMemory(options.hosts)


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
