"""The replicas that share the shards. Together they hold the operator's Lease, and each has an annotation on it.

The holder is `8 shards`, so a replica with another number, or with none, sees a leader and stands by. Each member
renews its annotation by the Lease's rules, and may act only as long as a leader could.
"""

import asyncio
import math
import time

import msgspec

from hookop.core.annotations import DOMAIN
from hookop.core.documents import Object, annotations_of
from hookop.core.patches import Operation, expect, from_merge_patch
from hookop.election.lease import LeaderElector, micro_time
from hookop.election.tenure import Tenure
from hookop.kube.client import Client
from hookop.kube.errors import ApiError, KubeError
from hookop.logs import log

_PREFIX = f"member.{DOMAIN}/"
_ANNOTATIONS = ("metadata", "annotations")


class Member(msgspec.Struct, frozen=True, omit_defaults=True):
    holder: str
    joined: int
    """Higher than that of all who were members then."""
    seconds: float
    """For how long it may be silent."""
    renewals: int = 0
    shards: tuple[int, ...] = ()
    leaving: bool = False


class Membership(LeaderElector):
    """One that has been removed never comes back: whatever it held is free from then on."""

    _TAKEN = "Sharing the objects: joined %s as %s"

    def __init__(self, client: Client, name: str, duration: float, tenure: Tenure, count: int) -> None:
        super().__init__(client, name, duration, tenure)
        self._group, self._key = f"{count} shards", _PREFIX + self.holder.rpartition("_")[2]
        self._own = Member(self.holder, 0, duration)
        self._heard: dict[str, tuple[str, float]] = {}
        """Each annotation, and since when it has read so."""
        self._grew_at = 0.0
        self._turn = asyncio.Lock()
        """So that no answer overtakes a later one."""
        self.is_founder = False
        self.is_out = False

    @property
    def members(self) -> list[Member]:
        """As last heard, oldest first."""
        members = (self._parsed(key, text) for key, (text, _) in self._heard.items())
        return sorted(members, key=lambda each: (each.joined, each.holder))

    @property
    def all_have_spoken(self) -> bool:
        """Since the last one joined. Until then that one may be the replacement of one that was killed."""
        return all(since >= self._grew_at for _, since in self._heard.values())

    async def refresh(self) -> None:
        async with self._turn:
            await self._look()

    async def announce(self, shards: tuple[int, ...], *, leaving: bool) -> bool:
        """Returns whether the others can now see it."""
        self._own = msgspec.structs.replace(self._own, shards=shards, leaving=leaving)
        seen = next((each for each in self.members if each.holder == self.holder), None)
        return bool(seen and (seen.shards, seen.leaving) == (shards, leaving)) or await self._renew()

    async def remove_the_silent(self) -> None:
        for key, (text, since) in list(self._heard.items()):
            member = self._parsed(key, text)
            if key != self._key and time.monotonic() - since >= member.seconds:
                async with self._turn:
                    try:
                        await self._patch([expect((*_ANNOTATIONS, key), text)], {key: None})
                        log.warning("Removed %s from %s: it was silent for %gs", member.holder, self, member.seconds)
                    except ApiError as error:
                        if not error.outdated:
                            raise
                        await self._look()

    async def release(self) -> None:
        """The last to leave lets the Lease go."""
        try:
            async with self._turn:
                if await self._look() and self._key in self._heard:
                    await self._patch([], {self._key: None})
                    log.info("Left %s", self)
                if self._spec.get("holderIdentity") == self._group and not self._heard:
                    await self._write(self._spec | {"holderIdentity": ""})
                    log.info("Released %s", self)
        except KubeError as error:
            if not (isinstance(error, ApiError) and error.outdated):  # as when another has just joined
                log.warning(
                    "Cannot leave %s, so this replica's shards will move in %gs: %s", self, self._duration, error
                )

    @property
    def _rival(self) -> str | None:
        holder: str | None = self._spec.get("holderIdentity")
        if not holder or holder == self._group:
            return None
        return f"a group of replicas with {holder}" if holder.endswith(" shards") else holder

    async def _look(self) -> bool:
        """A Lease that was deleted keeps its last members, who may still be at work."""
        if exists := await super()._look():
            self._hear()
        return exists

    async def _claim(self) -> None:
        """Join, or make the Lease again with all who were in it."""
        started, spec, metadata = time.monotonic(), self._spec, (self._seen or {}).get("metadata") or {}
        if spec.get("holderIdentity") != self._group:
            transitions = spec.get("leaseTransitions", -1) + 1
            spec = spec | {"holderIdentity": self._group, "acquireTime": micro_time(), "leaseTransitions": transitions}
            self._heard, self.is_founder = {}, True
        if self._key not in self._heard:
            joined = max((each.joined for each in self.members), default=0) + 1
            self._own = msgspec.structs.replace(self._own, joined=joined)
        others = {key: text for key, text in (metadata.get("annotations") or {}).items() if not key.startswith(_PREFIX)}
        members = {key: text for key, (text, _) in self._heard.items()} | {self._key: self._next_text()}
        metadata = metadata | {"annotations": others | members}
        self._seen = await self._leases.write(self._name, metadata, spec | self._renewal())
        self._hear()
        self._renewed(started)

    async def _renew(self) -> bool:
        async with self._turn:
            for last_try in (False, True):
                if self.is_out or self._key not in self._heard or self._spec.get("holderIdentity") != self._group:
                    self._overtaken = self.is_out = True
                    return False
                try:
                    await (self._beat() if "metadata" in (self._seen or {}) else self._claim())
                    break
                except ApiError as error:  # a renewal that got no answer may have landed
                    if last_try or not error.outdated:
                        raise
                    await self._look()
            return True

    async def _beat(self) -> None:
        """A patch, as with many members an update would seldom find the Lease as it was read."""
        started, last = time.monotonic(), self._heard[self._key][0]
        tests = [expect(("spec", "holderIdentity"), self._group), expect((*_ANNOTATIONS, self._key), last)]
        await self._patch(tests, {self._key: self._next_text()}, self._renewal())
        self._renewed(started)

    async def _patch(self, tests: list[Operation], annotations: Object, spec: Object | None = None) -> None:
        changes = from_merge_patch(self._seen or {}, {"metadata": {"annotations": annotations}, "spec": spec or {}})
        self._seen = await self._leases.patch(self._name, [*tests, *changes])
        self._hear()

    def _renewal(self) -> Object:
        seconds = max([self._duration, *(each.seconds for each in self.members)])
        return {"renewTime": micro_time(), "leaseDurationSeconds": math.ceil(seconds)}

    def _next_text(self) -> str:
        self._own = msgspec.structs.replace(self._own, renewals=self._own.renewals + 1)
        return msgspec.json.encode(self._own).decode()

    def _hear(self) -> None:
        now, before = time.monotonic(), self._heard
        texts = {key: text for key, text in annotations_of(self._seen or {}).items() if key.startswith(_PREFIX)}
        if texts.keys() - before.keys():
            self._grew_at = now
        self._heard = {
            key: before[key] if key in before and before[key][0] == text else (text, now) for key, text in texts.items()
        }

    def _parsed(self, key: str, text: str) -> Member:
        try:
            return msgspec.json.decode(text, type=Member)
        except msgspec.DecodeError:  # edited by hand: it gets no shard, and goes once it has been silent
            return Member(key, 0, self._duration, leaving=True)
