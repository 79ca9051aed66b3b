"""The server's side of an operator: its certificate, its port and its webhooks."""

import contextlib
import socket
import threading
from collections.abc import AsyncIterator, Iterator

from hookop.kube.access import Permission
from hookop.kube.client import Client
from hookop.logs import log
from hookop.loop.coverage import Coverage
from hookop.runtime.options import Options
from hookop.runtime.registration import needed_to_register, register
from hookop.runtime.webhooks import Endpoint, Wanted
from hookop.server.app import create_app
from hookop.server.hosting import bind, hosted
from hookop.server.state import ServerState
from hookop.tls.context import ServingContext
from hookop.tls.issuing import Bundle, self_signed


class Serving:
    def __init__(
        self,
        options: Options,
        client: Client,
        state: ServerState,
        url: str,
        bundle: Bundle,
        thread: threading.Thread,
    ) -> None:
        self._options, self._client, self._state = options, client, state
        self.url, self.bundle, self.thread = url, bundle, thread

    def permissions(self, coverage: Coverage) -> Iterator[Permission]:
        if self._options.has_webhook:
            yield from needed_to_register(self._wanted(coverage), self._client.credentials.namespace)

    async def register(self, coverage: Coverage) -> None:
        if self._options.has_webhook:
            await register(self._client, self._wanted(coverage))
        else:
            log.info("Running without the webhook: changes are not numbered, and each costs one more write")

    def _wanted(self, coverage: Coverage) -> Wanted:
        endpoint = Endpoint(self._options.webhook_url or self.url, self._options.service, self.bundle.trusted)
        return Wanted(self._state.identity, self._state.catalog, coverage, endpoint)


@contextlib.asynccontextmanager
async def serving(options: Options, client: Client, state: ServerState) -> AsyncIterator[Serving]:
    bundle = self_signed(options.hosts)
    with bind(*options.address) as listener:
        url = _url(listener)
        async with hosted(create_app(state), listener, ServingContext(bundle.serving).context) as thread:
            log.info("Listening on %s", url)
            yield Serving(options, client, state, url, bundle, thread)


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
