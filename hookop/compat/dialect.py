"""What an operator written for kopf needs beyond hookop's own parts."""

import contextlib
import tempfile
from collections.abc import AsyncIterator, Collection, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

from starlette.types import ASGIApp

from hookop.assembly import Context
from hookop.compat import leases, liveness, translation, unmanaged
from hookop.compat.annotations import marker
from hookop.compat.logins import configure_clients
from hookop.compat.manner import KopfsManner, narrated
from hookop.compat.namesakes import settle_namesakes
from hookop.compat.notices import no_effect
from hookop.compat.persistent import persistent_registries
from hookop.compat.servers import reached, served_as
from hookop.compat.settings import OperatorSettings, without_effect
from hookop.compat.takeover import Takeover, prefixes
from hookop.compat.webhook_paths import kopfs_paths, with_kopfs_paths
from hookop.core.annotations import DEFAULT_NAME, Identity
from hookop.core.copying import replace
from hookop.core.resources import Resource
from hookop.election.leader import needed_to_lead
from hookop.errors import OperatorError
from hookop.handlers.execution import Manner
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.registry import OperatorRegistry, amend, declared
from hookop.handlers.settings import WatchingSettings
from hookop.kube import access
from hookop.kube.client import Client
from hookop.kube.credentials import DefaultLogin
from hookop.logs import log
from hookop.manager.dialect import Dialect
from hookop.options import Options
from hookop.protocol import Reconcile
from hookop.telemetry.health import Health


@dataclass(frozen=True)
class Kopf(Dialect):
    registry: OperatorRegistry
    settings: OperatorSettings
    endpoint: liveness.Endpoint | None = None
    given: Collection[str] = ()
    """The flags on the command line, which win over settings, as a chart relies on them."""

    def __post_init__(self) -> None:
        if not isinstance(self.settings, OperatorSettings):
            raise OperatorError("A kopf operator's settings must be a kopf.OperatorSettings.")

    async def configure(self, options: Options) -> Options:
        settings = self.settings
        settle_namesakes(self.registry)  # startup handlers may have declared more
        # kopf calls on.field handlers during an unfinished creation too, and a create handler may be waiting for one.
        amend(self.registry, [replace(each, eager=each.kind is HandlerKind.FIELD) for each in declared(self.registry)])
        for setting, instead in without_effect(settings):
            no_effect(setting, instead)
        if translation.narrows_essence(settings.persistence):
            no_effect(
                "After the takeover, what settings.persistence.diffbase_storage leaves out",
                "each change to the essence is an update; narrow the handlers with field= or when=",
            )
        translation.translate(settings)
        if settings.peering.standalone and options.shards > 1:
            no_effect("With --shards, settings.peering.standalone", "replicas share the objects by Leases")
        elif settings.peering.standalone and "lease_duration" in self.given:
            no_effect("With --lease-duration, settings.peering.standalone", "give --standalone to take no Lease")
        elif settings.peering.standalone:
            options = replace(options, standalone=True)
        name = translation.name_for(settings.persistence)
        if "name" not in self.given and options.name == DEFAULT_NAME != name:
            log.info("Running as --name %s, after the prefix of kopf's annotations", name)
            options = replace(options, name=name)
        if not declared(self.registry, HandlerKind.LOGIN):
            await configure_clients(DefaultLogin(options.kubeconfig, options.context))
        return options

    @contextlib.asynccontextmanager
    async def connected(self, options: Options, client: Client, health: Health) -> AsyncIterator[Options]:
        if isinstance(client.login, DefaultLogin):  # which is an activity to kopf, and tests wait for these lines
            log.info("Activity 'login_with_%s' succeeded.", "service_account" if client.login.in_pod else "kubeconfig")
        log.info("Initial authentication has finished.")
        if await self._lacks_lease(options, client):
            options = replace(options, standalone=True)
        async with contextlib.AsyncExitStack() as stack:
            if (server := self.settings.admission.server) is not None and "no_webhook" not in self.given:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hookop-")))
                options = served_as(server, options, folder, keep_address="listen" in self.given)
                options = await self._with_webhooks(options, client)
            if self.endpoint:
                await stack.enter_async_context(liveness.answering(self.endpoint, health))
            yield options

    async def lease(self, options: Options, client: Client) -> str:
        plain = await super().lease(options, client)
        if options.standalone or not {"name", "lease_duration"}.isdisjoint(self.given):
            return plain
        own = plain + await leases.suffix_for(self.registry, self.settings, options, client)
        # A Role may allow just the one name.
        unsharded = replace(options, shards=1)  # so that both kinds of replica come to the same
        return plain if await access.lacking(client, needed_to_lead(client, unsharded, own)) else own

    def withdraws_webhooks(self, options: Options) -> bool:
        """As kopf does with those that it manages; but not where another replica may be answering."""
        managed = self.settings.admission.managed and {"webhook_url", "webhook_service"}.isdisjoint(self.given)
        alone = options.standalone or options.local_webhook
        return bool(managed and alone) and self.registry not in persistent_registries

    def front(self, app: ASGIApp) -> ASGIApp:
        return with_kopfs_paths(app, kopfs_paths(self.registry, self.settings.admission.server))

    def manner(self) -> Manner:
        return KopfsManner()

    def thread_pool(self) -> Executor | None:
        return self.settings.execution.executor

    def selectors(self, watching: WatchingSettings, resource: Resource) -> Mapping[str, str]:
        return translation.watch_query(self.settings.watching, resource)

    def wrap(self, context: Context, reconciler: Reconcile) -> Reconcile:
        persistence = self.settings.persistence
        return narrated(Takeover(context, persistence, reconciler), persistence.finalizer)

    def is_bookkeeping(self, identity: Identity, annotation: str) -> bool:
        kopfs = tuple(f"{prefix}/" for prefix in prefixes(self.settings.persistence))
        return annotation in marker(identity.prefix) or annotation.startswith(kopfs)

    async def _with_webhooks(self, options: Options, client: Client) -> Options:
        admission = self.settings.admission
        wanted = reached(admission.server, options)
        if admission.managed or wanted == options:
            return wanted
        if why := await unmanaged.obstacle(wanted, client, kopfs_paths(self.registry, admission.server)):
            log.info("Registering no webhooks, as settings.admission.managed is not set and %s", why)
        return options if why else wanted

    async def _lacks_lease(self, options: Options, client: Client) -> bool:
        """It then runs standalone, as kopf does where peering is not set up; unless it has asked for peering."""
        peering = self.settings.peering
        insists = peering.mandatory or peering.name != "default" or "lease_duration" in self.given or options.shards > 1
        if insists or not await access.lacking(client, needed_to_lead(client, options, Identity(options.name).manager)):
            return False
        log.warning(
            "Running standalone, so keep to one replica. To elect a leader, allow the operator to create, get "
            "and update leases.coordination.k8s.io in the namespace %s",
            client.credentials.namespace,
        )
        return True
