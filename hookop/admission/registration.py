"""Putting the webhook configurations in the cluster, keeping them right, and checking that reviews get through."""

import asyncio
import base64
import dataclasses
import os
import time
from collections.abc import Iterable, Iterator

from hookop.admission.configuration import Endpoint, WebhookConfiguration
from hookop.assembly import Context
from hookop.core.annotations import PROBE_LABEL
from hookop.core.documents import Object
from hookop.core.resources import LEASES, MUTATING, VALIDATING, Resource
from hookop.errors import OperatorError
from hookop.kube.access import Permission
from hookop.kube.errors import ApiError, KubeError
from hookop.kube.retry import backoff, retry_transient
from hookop.logs import log
from hookop.options import Options
from hookop.part import Part
from hookop.server.https import HttpsServer
from hookop.tls.certificates import includes, joined

# A Service needs the pod to be seen ready first. A URL works soon or is wrong.
_PROBE_SECONDS_BY_URL, _PROBE_SECONDS_BY_SERVICE = 10, 120
# Another replica may still serve under a CA that this one has left: a kubelet takes a minute or two to update files.
LINGER_SECONDS = 600


class Registration(Part):
    """Every write is conditional, and made only where the configuration differs."""

    def __init__(self, context: Context, options: Options, https: HttpsServer) -> None:
        self._client, self._https, self._leads = context.client, https, False
        endpoint = Endpoint(options.webhook_url or https.url, options.service, https.bundle.trusted)
        # An operator outside the cluster has no namespace to be locked out of: its kubeconfig's is only a default.
        own = [options.service.namespace] if options.service else []
        own += [self._client.credentials.namespace] if "KUBERNETES_SERVICE_HOST" in os.environ else []
        spared, policy = [] if options.stamp_system_namespaces else ["kube-system", *own], str(options.failure_policy)
        self._wanted = WebhookConfiguration(context.identity, context.catalog, context.scope, endpoint, policy, spared)
        self._published, self._published_at = b"", time.monotonic()
        self._own, self._own_at = endpoint.trusted, time.monotonic()
        self._may_look_for_validators = True

    def permissions(self) -> Iterator[Permission]:
        # Not `create`: where a chart makes the configuration, the operator only fills it in.
        for kind in (MUTATING, VALIDATING) if self._wanted.validating() else (MUTATING,):
            for verb in ("get", "update"):
                yield Permission(verb, kind.group, kind.plural, name=self._wanted.name)
        yield Permission("create", LEASES.group, LEASES.plural, self._client.credentials.namespace)

    async def prepare(self) -> None:
        endpoint, tries = self._wanted.endpoint, 0
        deadline = None
        while True:
            # Each time, because during a rollout the leader may put back the configuration of its own version.
            webhooks = await retry_transient("register the webhook", lambda: self._ensure(whole=True, starting=True))
            deadline = deadline or time.monotonic() + (
                _PROBE_SECONDS_BY_SERVICE if endpoint.service else _PROBE_SECONDS_BY_URL
            )
            if (problem := await self._probe(webhooks[-1]["objectSelector"]["matchLabels"])) is None:
                break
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

    def abort(self) -> None:
        self._leads = False

    async def _maintain(self, trusted: bytes) -> None:
        """A standby only adds its CA or refills what is empty, so that two versions do not write by turns."""
        if trusted != self._own:
            self._own, self._own_at = trusted, time.monotonic()
        await self._ensure(whole=self._leads, starting=False)

    async def _ensure(self, *, whole: bool, starting: bool) -> list[Object]:
        while True:
            try:
                found = await self._client.find(MUTATING.url(name=self._wanted.name))
                # With a CA that ends with its process, those that are found belong to processes that have ended.
                trusted = self._own if starting and self._https.has_private_ca else self._to_trust(_webhooks(found))
                endpoint = dataclasses.replace(self._wanted.endpoint, trusted=trusted)
                wanted = dataclasses.replace(self._wanted, endpoint=endpoint)
                mutating, validating = wanted.mutating(), wanted.validating()
                # The probe is in the mutating one, so that goes last.
                if validating or (whole and self._may_look_for_validators):
                    await self._write(VALIDATING, await self._find_validating(validating), validating, whole)
                await self._write(MUTATING, found, mutating, whole)
                return mutating
            except ApiError as error:
                if error.code != 409:  # another replica was first
                    raise

    def _to_trust(self, webhooks: list[Object]) -> bytes:
        """Other CAs stay beside this replica's own until nothing has changed for a while."""
        published, now = _trusted_by(webhooks), time.monotonic()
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

    async def _write(self, kind: Resource, found: Object | None, webhooks: list[Object], whole: bool) -> None:
        name, present = self._wanted.name, _webhooks(found)
        if present and not whole:
            if includes(_trusted_by(present), self._own):
                return
            bundle = {"caBundle": webhooks[0]["clientConfig"]["caBundle"]}
            webhooks = [each | {"clientConfig": each["clientConfig"] | bundle} for each in present]
        if webhooks == present:
            return
        if found is None:
            metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "hookop"}}
            await self._client.post(kind.url(), {"metadata": metadata, "webhooks": webhooks})
        else:
            await self._client.put(kind.url(name=name), found | {"webhooks": webhooks})
        log.debug("Wrote %s %s", kind.plural, name)

    async def _probe(self, labels: Object) -> str | None:
        """What went wrong, if the API server did not get the answer of this very configuration."""
        lease = {"metadata": {"generateName": "hookop-probe-", "labels": labels}}
        url, expected = LEASES.url(self._client.credentials.namespace), f"{PROBE_LABEL}={labels[PROBE_LABEL]}"
        try:
            response = await self._client.send("POST", url, lease, {"dryRun": "All"})
        except KubeError as error:
            return str(error)
        return None if any(expected in each for each in response.warnings) else "it has not taken up the configuration"


def _webhooks(configuration: Object | None) -> list[Object]:
    return (configuration or {}).get("webhooks") or []


def _trusted_by(webhooks: Iterable[Object]) -> bytes:
    return joined(*(base64.b64decode(each["clientConfig"].get("caBundle") or "") for each in webhooks))
