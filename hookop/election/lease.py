"""One replica's part in the election, by a Lease, with client-go's rules and timings."""

import asyncio
import contextlib
import math
import secrets
import socket
import time
from datetime import UTC, datetime

from hookop.core.documents import Object
from hookop.core.resources import LEASES
from hookop.election.tenure import Tenure
from hookop.kube.client import Client
from hookop.kube.errors import ApiError, KubeError
from hookop.logs import log

# As shares of the Lease's duration. Of 15 s: give up after 10, renew every 2, wait 3 for an answer, look every 0.5.
_DEADLINE, _RENEWAL, _REQUEST, _LOOK = 2 / 3, 2 / 15, 1 / 5, 1 / 30
# Up to here there is time to exit before a standby may take the Lease.
_SAFE = 5 / 6


class LeaderElector:
    """No clocks are compared: a Lease has expired once this process has seen it unchanged for its duration."""

    def __init__(self, client: Client, name: str, duration: float, tenure: Tenure) -> None:
        self._client, self._name, self._duration, self._tenure = client, name, duration, tenure
        self._namespace = client.credentials.namespace
        self.holder = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._seen: Object | None = None
        self._seen_at = self._renewed_at = 0.0
        self._overtaken = False

    def __str__(self) -> str:
        return f"the Lease {self._namespace}/{self._name}"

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
                    return
                news, say = f"Standing by: {self._rival} holds {self}", log.info
            except KubeError as error:
                news, say = f"Cannot take {self}: {error}", log.debug if _lost_race(error) else log.warning
            if news != said:
                say("%s", said := news)
            await asyncio.sleep(self._duration * _LOOK)

    async def hold(self) -> str:
        """Renew it for as long as that works, then return why it is lost, with a third of its duration left."""
        problem, pause = "this process was paused", _RENEWAL
        with contextlib.suppress(TimeoutError):
            while (left := self._renewed_at + self._duration * _DEADLINE - time.monotonic()) > 0:
                async with asyncio.timeout(left):
                    await asyncio.sleep(self._duration * pause)
                    try:
                        if not await self._renew():
                            return f"{self._rival or 'another replica'} has taken it"
                        problem, pause = "this process was paused, or the API server gave no answer", _RENEWAL
                    except KubeError as error:
                        if pause == _RENEWAL:
                            log.warning("Cannot renew %s: %s", self, error)
                        problem, pause = str(error), _LOOK
        return f"it was not renewed for {self._duration * _DEADLINE:.3g}s: {problem}"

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
                    if last_try or not _lost_race(error):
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
            if not _lost_race(error):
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
        try:
            found = await self._send("GET", self._name)
        except ApiError as error:
            if error.code != 404:
                raise
            self._seen = {"spec": self._spec}
            return False
        if (found.get("spec") or {}) != self._spec:
            self._seen_at = time.monotonic()
        self._seen = found
        return True

    async def _claim(self) -> None:
        started, now = time.monotonic(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec: Object = self._spec | {"renewTime": now, "leaseDurationSeconds": math.ceil(self._duration)}
        if spec.get("holderIdentity") != self.holder:
            transitions = spec.get("leaseTransitions", -1) + 1
            spec |= {"holderIdentity": self.holder, "acquireTime": now, "leaseTransitions": transitions}
        await self._write(spec)
        self._renewed_at = started  # not when the answer came: others may have seen it from the start
        self._tenure.confirm(started)
        self._tenure.extend(started + self._duration * _DEADLINE)

    async def _write(self, spec: Object) -> None:
        if metadata := (self._seen or {}).get("metadata"):
            self._seen = await self._send("PUT", self._name, {"metadata": metadata, "spec": spec})
        else:
            self._seen = await self._send("POST", None, {"metadata": {"name": self._name}, "spec": spec})

    async def _send(self, method: str, name: str | None, body: Object | None = None) -> Object:
        url = LEASES.url(self._namespace, name)
        lease: Object = (await self._client.send(method, url, body, timeout=self._duration * _REQUEST)).body
        return lease


def _lost_race(error: KubeError) -> bool:
    return isinstance(error, ApiError) and error.code in (404, 409)
