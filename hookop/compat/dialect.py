"""What an operator written for kopf needs beyond hookop's own features."""

import contextlib
import tempfile
from collections.abc import AsyncIterator, Collection
from dataclasses import replace
from pathlib import Path

from hookop.compat import liveness, translation
from hookop.compat.logins import configure_clients
from hookop.compat.notices import no_effect
from hookop.compat.servers import served_as
from hookop.compat.settings import OperatorSettings, without_effect
from hookop.compat.takeover import Takeover, kept_annotations
from hookop.core.annotations import DEFAULT_NAME
from hookop.election.leader import needed_to_lead
from hookop.errors import OperatorError
from hookop.handlers.declarations import HandlerKind
from hookop.handlers.registry import declared
from hookop.kube import access
from hookop.kube.credentials import DefaultLogin
from hookop.logs import log
from hookop.protocol import Reconcile
from hookop.runtime.features import Feature, Parts
from hookop.runtime.preflight import retry_transient


class Kopf(Feature):
    def __init__(self, parts: Parts, endpoint: liveness.Endpoint | None = None, given: Collection[str] = ()) -> None:
        """`given`: the flags on the command line, which win over settings, as a chart relies on them."""
        super().__init__(parts)
        if not isinstance(settings := parts.environment.settings, OperatorSettings):
            raise OperatorError("A kopf operator's settings must be a kopf.OperatorSettings.")
        self._settings, self._endpoint, self._given = settings, endpoint, given

    async def configured(self) -> None:
        parts, settings = self.parts, self._settings
        for setting, instead in without_effect(settings):
            no_effect(setting, instead)
        if translation.narrows_essence(settings.persistence):
            no_effect(
                "After the takeover, what settings.persistence.diffbase_storage leaves out",
                "each change to the essence is an update; narrow the handlers with field= or when=",
            )
        translation.translate(settings)
        parts.environment.executor = settings.execution.executor or parts.environment.executor
        if settings.peering.standalone and "lease_duration" in self._given:
            no_effect("With --lease-duration, settings.peering.standalone", "give --standalone to take no Lease")
        elif settings.peering.standalone:
            parts.options = replace(parts.options, standalone=True)
        name = translation.name_for(settings.persistence)
        if "name" not in self._given and parts.options.name == DEFAULT_NAME != name:
            log.info("Running as --name %s, after the prefix of kopf's annotations", name)
            parts.options = replace(parts.options, name=name)
        if not declared(parts.registry, HandlerKind.LOGIN):
            await configure_clients(DefaultLogin(parts.options.kubeconfig, parts.options.context))

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        parts = self.parts
        parts.state.also_bookkeeping = kept_annotations(parts.identity, self._settings.persistence)
        await self._stand_alone_without_lease()
        async with contextlib.AsyncExitStack() as stack:
            if (server := self._settings.admission.server) is not None and "no_webhook" not in self._given:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hookop-")))
                parts.options = served_as(server, parts.options, folder, keep_address="listen" in self._given)
            if self._endpoint:
                await stack.enter_async_context(liveness.answering(self._endpoint, parts.state))
            yield

    def wrap(self, reconcile: Reconcile) -> Reconcile:
        return Takeover(self.parts, self._settings.persistence, reconcile)

    @contextlib.asynccontextmanager
    async def reconciling(self) -> AsyncIterator[None]:
        for watch in self.parts.controller.watches:
            watch.query = {**watch.query, **translation.watch_query(self._settings.watching, watch.resource)}
        yield

    async def _stand_alone_without_lease(self) -> None:
        """As kopf does where peering is not set up, unless the operator has asked for peering."""
        parts, peering = self.parts, self._settings.peering
        insists = peering.mandatory or peering.name != "default" or "lease_duration" in self._given
        if insists or not (needed := list(needed_to_lead(parts))):
            return
        if await retry_transient("check permissions", lambda: access.lacking(parts.client, needed)):
            log.warning(
                "Running standalone, so keep to one replica. To elect a leader, allow the operator to create, get "
                "and update leases.coordination.k8s.io in the namespace %s",
                parts.client.credentials.namespace,
            )
            parts.options = replace(parts.options, standalone=True)
