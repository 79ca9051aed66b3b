"""Putting the webhook configurations in the cluster, keeping them right, and checking that reviews get through."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from hookop.admission.configuration import Endpoint, WebhookConfiguration
from hookop.admission.probe import NOT_CALLED, answers, problem_with
from hookop.admission.published import (
    address_of,
    kinds_of,
    probe_of,
    trusted_by,
    webhooks_of,
    with_additions,
    would_lose,
)
from hookop.assembly import Context
from hookop.core.annotations import DOMAIN
from hookop.core.copying import replace
from hookop.core.documents import Object, annotations_of
from hookop.core.resources import LEASES, MUTATING, VALIDATING, Resource
from hookop.errors import OperatorError
from hookop.kube.access import Permission
from hookop.kube.errors import ApiError, KubeError
from hookop.kube.retry import backoff, retry_transient
from hookop.logs import log
from hookop.options import Options
from hookop.part import Part
from hookop.server import https
from hookop.tls.certificates import includes, joined

# A Service needs the pod to be seen ready first. A URL works soon or is wrong.
_PROBE_SECONDS_BY_URL, _PROBE_SECONDS_BY_SERVICE = 10, 120
# Another replica may still serve under a CA that this one has left: a kubelet takes a minute or two to update files.
LINGER_SECONDS = 600
# About two seconds' worth, while a new configuration takes effect within milliseconds.
_TRIES_WITH_ADDITIONS = 8
# On a configuration: the Lease of the replicas that keep it, or nothing under --standalone.
_LEASE = f"{DOMAIN}/lease"

Publish = Callable[[Callable[[str], Object], Callable[[Object], bool]], Awaitable[None]]
"""Writes the operator's address and CAs elsewhere too. It gets the `clientConfig` by path, and which others will do."""


class Registration(Part):
    """Every write is conditional, and made only where the configuration differs."""

    def __init__(
        self,
        context: Context,
        options: Options,
        lease: str,
        server: https.HttpsServer,
        also: Publish,
        *,
        withdraws: bool,
    ) -> None:
        self._client, self._https, self._leads, self._also = context.client, server, False, also
        self._share = context.informers.share
        self._withdraws, self._withdrawn, self._writing = withdraws, False, asyncio.Lock()
        endpoint = Endpoint(options.webhook_url or server.url, options.service, server.bundle.trusted)
        # An operator outside the cluster has no namespace to be locked out of: its kubeconfig's is only a default.
        own = [options.service.namespace] if options.service else []
        own += [self._client.credentials.namespace] if "KUBERNETES_SERVICE_HOST" in os.environ else []
        spared, policy = [] if options.stamp_system_namespaces else ["kube-system", *own], str(options.failure_policy)
        self._wanted = WebhookConfiguration(context.identity, context.catalog, context.scope, endpoint, policy, spared)
        self._published, self._published_at = b"", time.monotonic()
        self._own, self._own_at = endpoint.trusted, time.monotonic()
        self._may_look_for_validators, self._outdated = True, asyncio.Event()
        self._lease = "" if options.standalone else f"{self._client.credentials.namespace}/{lease}"

    def permissions(self) -> Iterator[Permission]:
        # Not `create`: where a chart makes the configuration, the operator only fills it in.
        for kind in (MUTATING, VALIDATING) if self._wanted.may_validate else (MUTATING,):
            for verb in ("get", "update"):
                yield Permission(verb, kind.group, kind.plural, name=self._wanted.name)
        yield Permission("create", LEASES.group, LEASES.plural, self._client.credentials.namespace)

    async def prepare(self) -> None:
        endpoint, tries = self._wanted.endpoint, 0
        deadline, bare_probe = None, False
        await retry_transient("register the webhook", self._let_a_replica_refill)
        while True:
            ensure = partial(self._ensure, whole=True, starting=True, bare_probe=bare_probe)
            # Each time, because during a rollout the leader may put back the configuration of its own version.
            webhooks = await retry_transient("register the webhook", ensure)
            deadline = deadline or time.monotonic() + (
                _PROBE_SECONDS_BY_SERVICE if endpoint.service else _PROBE_SECONDS_BY_URL
            )
            if (problem := await problem_with(self._client, webhooks[-1])) is None:
                break
            # What was added to its selector may leave out this very namespace, as AKS does with kube-system.
            bare_probe = problem == NOT_CALLED and tries >= _TRIES_WITH_ADDITIONS
            if time.monotonic() > deadline:
                raise OperatorError(
                    f"The API server does not reach the webhook at {endpoint}: {problem}. "
                    "Check that address and --listen, or run with --no-webhook."
                )
            await asyncio.sleep(backoff(tries := tries + 1, 0.01, 1))
        log.info("The API server reaches the webhook at %s", endpoint)
        self._https.publish_to(self._maintain)

    async def run(self) -> None:
        self._leads = True
        while await self._outdated.wait():
            self._outdated.clear()
            with contextlib.suppress(KubeError, OperatorError):  # the next round of upkeep tries again, and reports
                await self._keep_right()

    def take_up(self) -> None:
        self._outdated.set()

    async def drain(self) -> None:
        if not self._withdraws:
            return
        async with self._writing:
            self._withdrawn = True
        log.info("Withdrawing the webhooks: writes pass unchecked until the next start")
        for kind in (MUTATING, VALIDATING) if self._wanted.validating() else (MUTATING,):
            try:
                if found := await self._client.find(url := kind.url(name=self._wanted.name)):
                    await self._client.put(url, found | {"webhooks": []})
            except KubeError as error:
                log.warning("Cannot withdraw the %s: %s", kind.plural, error)

    def abort(self) -> None:
        self._leads = False

    async def _maintain(self, trusted: bytes) -> None:
        """A standby only adds its CA or refills what is empty, so that two versions do not write by turns."""
        if trusted != self._own:
            self._own, self._own_at = trusted, time.monotonic()
        await self._keep_right()

    async def _keep_right(self) -> None:
        async with self._writing:
            if not self._withdrawn:
                await self._ensure(whole=self._leads and self._share.has_first, starting=False)

    async def _ensure(self, *, whole: bool, starting: bool, bare_probe: bool = False) -> list[Object]:
        while True:
            try:
                found = await self._client.find(MUTATING.url(name=self._wanted.name))
                if found:
                    await self._refuse_if_anothers(found, self._wanted)
                # With a CA that ends with its process, those that are found belong to processes that have ended.
                trusted = self._own if starting and self._https.has_private_ca else self._to_trust(webhooks_of(found))
                endpoint = replace(self._wanted.endpoint, trusted=trusted)
                wanted = replace(self._wanted, endpoint=endpoint)
                mutating, validating = wanted.mutating(), wanted.validating()
                # The probe is in the mutating one, so that goes last.
                if validating or (whole and self._may_look_for_validators):
                    await self._write(VALIDATING, await self._find_validating(validating), validating, whole)
                await self._write(MUTATING, found, mutating, whole, bare_probe)
                await self._also(endpoint.client_config, lambda present: not whole and self._trusts_own(present))
                return mutating
            except ApiError as error:
                if error.code != 409:  # another replica was first
                    raise

    def _trusts_own(self, client_config: Object) -> bool:
        return includes(trusted_by([{"clientConfig": client_config}]), self._own)

    def _to_trust(self, webhooks: list[Object]) -> bytes:
        """Other CAs stay beside this replica's own until nothing has changed for a while."""
        # Those of a configuration that has been emptied may all still be in use.
        published, now = trusted_by(webhooks) if webhooks else self._published, time.monotonic()
        if published != self._published:
            self._published, self._published_at = published, now
        settled = now - max(self._published_at, self._own_at) > LINGER_SECONDS
        return joined(self._own) if settled and self._own else joined(self._own, published)

    async def _find_validating(self, wanted: list[Object]) -> Object | None:
        try:
            return await self._client.find(VALIDATING.url(name=self._wanted.name))
        except ApiError as error:
            if wanted or error.code != 403:  # an operator that validates nothing needs no such permission
                raise
            self._may_look_for_validators = False
            return None

    async def _write(
        self, kind: Resource, found: Object | None, webhooks: list[Object], whole: bool, bare_probe: bool = False
    ) -> None:
        name, present = self._wanted.name, webhooks_of(found)
        new: Object = {"name": name, "labels": {"app.kubernetes.io/managed-by": "hookop"}}
        metadata = found["metadata"] if found else new
        annotations = before = metadata.get("annotations") or {}
        if present and not whole:
            if includes(trusted_by(present), self._own):
                return
            bundle = {"caBundle": webhooks[0]["clientConfig"]["caBundle"]}
            webhooks = [each | {"clientConfig": each["clientConfig"] | bundle} for each in present]
        else:
            webhooks = with_additions(webhooks, [each for each in present if not (bare_probe and probe_of(each))])
            annotations = before | {_LEASE: self._lease} if kind is MUTATING else before
        if webhooks == present and annotations == before:
            return
        body = {"metadata": metadata | {"annotations": annotations}, "webhooks": webhooks}
        if found is None:
            await self._client.post(kind.url(), body)
        else:
            await self._client.put(kind.url(name=name), found | body)
        log.debug("Wrote %s %s", kind.plural, name)

    async def _refuse_if_anothers(self, found: Object, wanted: WebhookConfiguration) -> None:
        """Two operators with one name would each replace the other's webhooks.

        One address is one operator, whatever an upgrade does to its kinds. So are replicas that share a Lease and a
        kind. Any other keeps its webhooks for as long as it answers.
        """
        present, own = webhooks_of(found), wanted.mutating()
        probe = next(filter(probe_of, present), None)
        if probe is None or address_of(probe) == address_of(own[-1]):
            return
        own += wanted.validating()
        present = [*present, *webhooks_of(await self._find_validating(wanted.validating()))]
        shares_kinds = kinds_of(present) & kinds_of(own)
        # Release 0.1.0 did not say whose Lease it holds.
        shares_lease = self._lease and annotations_of(found).get(_LEASE, self._lease) == self._lease
        if (shares_kinds and shares_lease) or not would_lose(present, own):
            return
        # A URL may have ended with its process, but a Service outlasts its pods.
        if (not shares_kinds and "service" in probe["clientConfig"]) or await answers(self._client, probe):
            raise OperatorError(
                f"Another operator named {wanted.identity.name!r}, at {address_of(probe)}, has webhooks for "
                f"{', '.join(sorted(kinds_of(present)))}. Give this one a name of its own with --name. If it "
                f"replaces that one, stop that one and delete the MutatingWebhookConfiguration {wanted.name}."
            )

    async def _let_a_replica_refill(self) -> None:
        """One that is running may serve a certificate whose CA was emptied out too, and which only it still knows."""
        deadline = time.monotonic() + 2 * https.UPKEEP_SECONDS
        while not self._https.has_private_ca and time.monotonic() < deadline:
            found = await self._client.find(MUTATING.url(name=self._wanted.name))
            if found is None or webhooks_of(found) or found["metadata"]["generation"] == 1:  # 1: it was never filled
                return
            await asyncio.sleep(https.UPKEEP_SECONDS / 20)
