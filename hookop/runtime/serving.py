"""The server's side of an operator: its certificate, its port and its webhooks."""

import asyncio
import contextlib
import os
import socket
import threading
from collections.abc import AsyncIterator, Iterator

from hookop.admission.configuration import Endpoint, WebhookConfiguration
from hookop.admission.registration import Registration, needed_to_register
from hookop.controller.scope import WatchScope
from hookop.errors import OperatorError
from hookop.kube.access import Permission
from hookop.kube.client import Client
from hookop.kube.errors import KubeError
from hookop.logs import log
from hookop.options import Options
from hookop.runtime.preflight import retry_transient
from hookop.server.app import create_app
from hookop.server.https import bind, hosted
from hookop.server.state import ServerState
from hookop.tls.certificates import includes, joined
from hookop.tls.context import ServingContext
from hookop.tls.issuer import Bundle
from hookop.tls.sources import Folder, InMemory, SharedSecret, Source

# Between looks at the certificate and the webhook configuration; also what API servers get to take up a new CA.
UPKEEP_SECONDS = 5.0


class Serving:
    url: str
    thread: threading.Thread

    def __init__(self, options: Options, client: Client, state: ServerState, source: Source, bundle: Bundle) -> None:
        self._options, self._client, self._state, self._source = options, client, state, source
        self._registration: Registration | None = None
        self._announced = bundle.trusted
        self.bundle = bundle
        """What is served now, and the CAs of that and of what will be served next."""
        self.tls = ServingContext(bundle.serving, self._client_ca())

    def permissions(self, coverage: WatchScope) -> Iterator[Permission]:
        namespace = self._client.credentials.namespace
        if self._options.has_webhook:
            yield from needed_to_register(self._wanted(coverage), namespace)
        if secret := self._options.shared_secret:  # better learnt now than when the renewal is due
            yield Permission("update", "", "secrets", namespace, secret)

    async def register(self, coverage: WatchScope) -> None:
        if not self._options.has_webhook:
            log.info("Running without the webhook: changes are not numbered, and each costs one more write")
            return
        registration = Registration(self._client, self._wanted(coverage), alone=isinstance(self._source, InMemory))
        await registration.register()
        self._registration = registration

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
        if self._registration:
            await self._registration.maintain(latest.trusted, leads=self._state.reconcile is not None)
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

    def _wanted(self, coverage: WatchScope) -> WebhookConfiguration:
        options = self._options
        endpoint = Endpoint(options.webhook_url or self.url, options.service, self.bundle.trusted)
        # An operator outside the cluster has no namespace to be locked out of: its kubeconfig's is only a default.
        own = [options.service.namespace] if options.service else []
        own += [self._client.credentials.namespace] if "KUBERNETES_SERVICE_HOST" in os.environ else []
        spared = [] if options.stamp_system_namespaces else ["kube-system", *own]
        identity, catalog = self._state.identity, self._state.catalog
        return WebhookConfiguration(identity, catalog, coverage, endpoint, str(options.failure_policy), spared)


@contextlib.asynccontextmanager
async def serving(options: Options, client: Client, state: ServerState) -> AsyncIterator[Serving]:
    source = _source(options, client)
    server = Serving(options, client, state, source, await retry_transient(f"keep the certificate in {source}", source))
    with bind(*options.address) as listener:
        server.url = _url(listener)
        async with hosted(create_app(state), listener, server.tls.context) as server.thread:
            log.info("Listening on %s", server.url)
            upkeep = asyncio.create_task(server.keep_up())
            try:
                yield server
            finally:
                upkeep.cancel()
                await asyncio.wait([upkeep])


def _source(options: Options, client: Client) -> Source:
    if options.tls_dir:
        return Folder(options.tls_dir)
    if name := options.shared_secret:
        return SharedSecret(client, name, options.hosts, options.shared_hosts)
    return InMemory(options.hosts)


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
