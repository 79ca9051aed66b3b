"""Putting the webhook configuration in the cluster, and checking that the API server gets through."""

import asyncio
import time
from collections.abc import Iterator

from hookop.core.documents import Object
from hookop.core.keys import PROBE_LABEL
from hookop.core.resources import Resource
from hookop.errors import OperatorError
from hookop.kube.access import Permission
from hookop.kube.client import Client
from hookop.kube.failures import ApiError, KubeError, backoff
from hookop.logs import log
from hookop.runtime.preflight import patiently
from hookop.runtime.webhooks import LEASES, MUTATING, Wanted

# A Service needs the pod to be seen ready first; a URL works at once or is wrong.
_PROBE_SECONDS_BY_URL, _PROBE_SECONDS_BY_SERVICE = 10, 120


def needed_to_register(wanted: Wanted, namespace: str) -> Iterator[Permission]:
    # Not `create`: where a chart makes the configuration, the operator only fills it in.
    for verb in ("get", "update"):
        yield Permission(verb, MUTATING.group, MUTATING.plural, name=wanted.name)
    yield Permission("create", LEASES.group, LEASES.plural, namespace)


async def register(client: Client, wanted: Wanted) -> None:
    webhooks = wanted.mutating()
    await patiently("register the webhook", lambda: ensure(client, MUTATING, wanted.name, webhooks))
    await _probe(client, wanted, webhooks[-1]["objectSelector"]["matchLabels"])
    log.info("The API server reaches the webhook at %s", wanted.endpoint)


async def ensure(client: Client, kind: Resource, name: str, webhooks: list[Object]) -> None:
    """Write the configuration only where it differs."""
    while True:
        found = await client.find(kind.url(name=name))
        try:
            if found is None:
                metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "hookop"}}
                await client.post(kind.url(), {"metadata": metadata, "webhooks": webhooks})
            elif found.get("webhooks", []) != webhooks:
                await client.put(kind.url(name=name), found | {"webhooks": webhooks})
            return
        except ApiError as error:
            if error.code != 409:  # another replica was first; what it wrote is probably right
                raise


async def _probe(client: Client, wanted: Wanted, labels: Object) -> None:
    lease = {"metadata": {"generateName": "hookop-probe-", "labels": labels}}
    url, expected = LEASES.url(client.credentials.namespace), f"{PROBE_LABEL}={labels[PROBE_LABEL]}"
    deadline = time.monotonic() + (_PROBE_SECONDS_BY_SERVICE if wanted.endpoint.service else _PROBE_SECONDS_BY_URL)
    tries = 0
    while True:
        try:
            response = await client.send("POST", url, lease, {"dryRun": "All"})
            if any(expected in warning for warning in response.warnings):
                return
            problem = "it has not taken up the configuration"
        except KubeError as error:
            problem = str(error)
        if time.monotonic() > deadline:
            raise OperatorError(
                f"The API server does not reach the webhook at {wanted.endpoint}: {problem}. "
                "Check that address and --listen, or run with --no-webhook."
            )
        await asyncio.sleep(backoff(tries := tries + 1, 0.01, 1))
