"""Finding out, with a dry run, whether the API server's reviews reach an operator."""

import asyncio

from hookop.admission.published import probe_of
from hookop.core.annotations import PROBE_LABEL
from hookop.core.documents import Object
from hookop.core.resources import LEASES
from hookop.kube.client import Client
from hookop.kube.errors import ApiError, KubeError
from hookop.kube.retry import backoff

NOT_CALLED = "it has not taken up the configuration"
# About a second's worth, while a new configuration takes effect within milliseconds.
_TRIES = 7


async def problem_with(client: Client, probe: Object) -> str | None:
    """What went wrong, if the API server did not get the answer of this very configuration."""
    try:
        return None if await _is_answered(client, probe) else NOT_CALLED
    except KubeError as error:
        return str(error)


async def answers(client: Client, probe: Object) -> bool:
    """Whether an operator is running behind it. Raises KubeError where the API server cannot tell."""
    for tries in range(1, _TRIES + 1):
        try:
            if await _is_answered(client, probe):
                return True
        except ApiError as error:
            if "failed calling webhook" not in str(error):
                raise
            return False
        await asyncio.sleep(backoff(tries, 0.01, 1))
    return False


async def _is_answered(client: Client, probe: Object) -> bool:
    value = probe_of(probe)
    lease = {"metadata": {"generateName": "hookop-probe-", "labels": {PROBE_LABEL: value}}}
    response = await client.send("POST", LEASES.url(client.credentials.namespace), lease, {"dryRun": "All"})
    return any(f"{PROBE_LABEL}={value}" in each for each in response.warnings)
