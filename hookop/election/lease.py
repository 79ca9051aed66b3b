"""One replica's part in the election, by a Lease, with client-go's rules and timings."""

import asyncio
import contextlib
import math
import secrets
import socket
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from hookop.core.documents import Object
from hookop.core.patches import Operation
from hookop.core.resources import LEASES
from hookop.election.tenure import Tenure
from hookop.kube.client import JSON, JSON_PATCH, Client
from hookop.kube.errors import ApiError, KubeError
from hookop.logs import log

# As shares of the Lease's duration. Of 15 s: give up after 10, renew every 2, wait 3 for an answer, look every 0.5.
DEADLINE, RENEWAL, REQUEST, LOOK = 2 / 3, 2 / 15, 1 / 5, 1 / 30
# Up to here there is time to exit before a standby may take the Lease.
_SAFE = 5 / 6


class LeaderElector:
    """No clocks are compared: a Lease has expired once this process has seen it unchanged for its duration."""

    _TAKEN = "Leading: took %s as %s"

    def __init__(self, client: Client, name: str, duration: float, tenure: Tenure) -> None:
        self._leases, self._name, self._duration, self._tenure = Leases(client, duration), name, duration, tenure
        self.holder = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._seen: Object | None = None
        self._seen_at = self._renewed_at = 0.0
        self._overtaken = False

    def __str__(self) -> str:
        return f"the Lease {self._leases.namespace}/{self._name}"

    @property
    def may_be_overtaken(self) -> bool:
        """Whether another replica may have led since the last renewal, or is about to."""
        return self._overtaken or time.monotonic() - self._renewed_at > self._duration * _SAFE

    async def acquire(self) -> None:
        said = None
        while True:
            try:
                await self._look()
                if self._rival is None or self._has_expired():
                    await self._claim()
                    return log.info(self._TAKEN, self, self.holder)
                news, say = f"Standing by: {self._rival} holds {self}", log.info
            except KubeError as error:
                news, say = f"Cannot take {self}: {error}", log.debug if lost_race(error) else log.warning
            if news != said:
                say("%s", said := news)
            await asyncio.sleep(self._duration * LOOK)

    async def hold(self) -> str:
        """Renew it for as long as that works, then return why it is lost, with a third of its duration left."""
        problem, pause = "this process was paused", RENEWAL
        with contextlib.suppress(TimeoutError):
            while (left := self._renewed_at + self._duration * DEADLINE - time.monotonic()) > 0:
                async with asyncio.timeout(left):
                    await asyncio.sleep(self._duration * pause)
                    try:
                        if not await self._renew():
                            return f"{self._rival or 'another replica'} has taken it"
                        problem, pause = "this process was paused, or the API server gave no answer", RENEWAL
                    except KubeError as error:
                        if pause == RENEWAL:
                            log.warning("Cannot renew %s: %s", self, error)
                        problem, pause = str(error), LOOK
        return f"it was not renewed for {self._duration * DEADLINE:.3g}s: {problem}"

    async def release(self) -> None:
        """If it is this replica's, which a claim that got no answer may have made it."""
        try:
            for last_try in (False, True):
                if not await self._look() or self._spec.get("holderIdentity") != self.holder:
                    return
                try:
                    await self._write(self._spec | {"holderIdentity": ""})
                    log.info("Released %s", self)
                    return
                except ApiError as error:  # a renewal that was cancelled can land late
                    if last_try or not lost_race(error):
                        raise
        except KubeError as error:
            log.warning("Cannot release %s, so it will expire: %s", self, error)

    @property
    def _spec(self) -> Object:
        return (self._seen or {}).get("spec") or {}

    @property
    def _rival(self) -> str | None:
        holder: str | None = self._spec.get("holderIdentity")
        return holder if holder and holder != self.holder else None

    def _has_expired(self) -> bool:
        duration: float = self._spec.get("leaseDurationSeconds") or self._duration
        return time.monotonic() - self._seen_at >= duration

    async def _renew(self) -> bool:
        try:
            await self._claim()
        except ApiError as error:
            if not lost_race(error):
                raise
            transitions = self._spec.get("leaseTransitions")
            await self._look()
            # It may have been released again. No clock need show that: a suspended machine's stands still.
            if self._rival or self._spec.get("leaseTransitions") != transitions:
                self._overtaken = True
                return False
            await self._claim()
        return True

    async def _look(self) -> bool:
        """Whether it exists. One that was deleted keeps its last holder, who may still be at work."""
        if (found := await self._leases.find(self._name)) is None:
            self._seen = {"spec": self._spec}
            return False
        if (found.get("spec") or {}) != self._spec:
            self._seen_at = time.monotonic()
        self._seen = found
        return True

    async def _claim(self) -> None:
        started, now = time.monotonic(), micro_time()
        spec: Object = self._spec | {"renewTime": now, "leaseDurationSeconds": math.ceil(self._duration)}
        if spec.get("holderIdentity") != self.holder:
            transitions = spec.get("leaseTransitions", -1) + 1
            spec |= {"holderIdentity": self.holder, "acquireTime": now, "leaseTransitions": transitions}
        await self._write(spec)
        self._renewed(started)

    def _renewed(self, started: float) -> None:
        self._renewed_at = started  # not when the answer came: others may have seen it from the start
        self._tenure.confirm(started)
        self._tenure.extend(started + self._duration * DEADLINE)

    async def _write(self, spec: Object) -> None:
        self._seen = await self._leases.write(self._name, (self._seen or {}).get("metadata"), spec)


class Leases:
    """Those in the operator's namespace. Requests for them wait for no turn, and not long for an answer."""

    def __init__(self, client: Client, duration: float) -> None:
        self._client, self._timeout, self.namespace = client, duration * REQUEST, client.credentials.namespace

    async def find(self, name: str) -> Object | None:
        try:
            return await self._send("GET", name)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    async def write(self, name: str, metadata: Object | None, spec: Object) -> Object:
        """Replace the one that was read with this `metadata`, or else create it."""
        exists = metadata and "resourceVersion" in metadata
        body = {"metadata": (metadata or {}) | {"name": name}, "spec": spec}
        return await self._send("PUT" if exists else "POST", name if exists else None, body)

    async def patch(self, name: str, operations: Sequence[Operation]) -> Object:
        return await self._send("PATCH", name, operations, JSON_PATCH)

    async def _send(self, method: str, name: str | None, body: object = None, kind: str = JSON) -> Object:
        url = LEASES.url(self.namespace, name)
        lease: Object = (await self._client.send(method, url, body, content_type=kind, timeout=self._timeout)).body
        return lease


def micro_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def lost_race(error: KubeError) -> bool:
    return isinstance(error, ApiError) and error.code in (404, 409)
