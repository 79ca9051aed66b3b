"""A member's part in dealing out the shards, each of which has a Lease.

A shard's Lease is written only when it changes hands. It is held for as long as its holder is a member, so a replica
renews one annotation however many shards it has.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Iterable

from hookop.controller.share import Share
from hookop.core.documents import Object, lookup
from hookop.core.resources import LEASES
from hookop.core.shards import deal, quotas
from hookop.election.lease import LOOK, RENEWAL, lost_race, micro_time
from hookop.election.members import Membership
from hookop.election.tenure import Tenure
from hookop.kube.client import Client
from hookop.kube.errors import ApiError, KubeError
from hookop.logs import log
from hookop.tasks import alongside

_LOOKS_BETWEEN_REPAIRS = 30


def lease_of(lease: str, shard: int) -> str:
    return f"{lease}.shard-{shard}"


class ShardElector(Membership):
    def __init__(self, client: Client, name: str, duration: float, tenure: Tenure, share: Share) -> None:
        super().__init__(client, name, duration, tenure, share.count)
        self._share = share
        self._given: set[int] = set()
        """Held, and passed on to the operator."""
        self._fresh: set[int] = set()
        """Held, and not passed on until the other members can see it."""
        self._unsure: set[int] = set()
        """Claimed with no answer. Only another write settles that, as the first may yet land."""

    async def hold(self) -> str:
        async with alongside(self._keep_even()):
            return await super().hold()

    async def release(self) -> None:
        with contextlib.suppress(KubeError):  # leaving frees them too
            await self._release(self._given | self._fresh | self._unsure)
        await super().release()

    async def _keep_even(self) -> None:
        said = None
        if self.is_founder or not any(each.shards for each in self.members):
            await self._wait_for_the_others()
        for turn in itertools.takewhile(lambda _: not self.is_out, itertools.count(1)):
            try:
                await self._even_out()
                if turn % _LOOKS_BETWEEN_REPAIRS == 0:
                    await self._make_deleted_again()
                said = None
            except KubeError as error:
                if str(error) != said:
                    log.warning("Cannot deal out the shards: %s", said := str(error))
            await asyncio.sleep(self._duration * LOOK)

    async def _wait_for_the_others(self) -> None:
        """Of replicas that start together, an early one would list more than its share, and keep the memory."""
        await asyncio.sleep(self._duration * RENEWAL * 1.5)
        await self._try_refresh()

    async def _try_refresh(self) -> None:
        with contextlib.suppress(KubeError):
            await self.refresh()

    async def _even_out(self) -> None:
        share = self._share
        await self.remove_the_silent()
        await self._release(self._given - share.held)
        quota, dealt = self._deal()
        try:
            await self._claim_all({*self._unsure, *dealt})
        finally:
            if await self.announce(tuple(sorted(self._given | self._fresh)), leaving=share.closing):
                kept = 0 if self.all_have_spoken else len(self._given)
                share.update(max(self._deal()[0], kept), self._fresh)
                self._given, self._fresh = self._given | self._fresh, set()
            share.holders = {shard: each.holder for each in self.members for shard in each.shards}
        if len(self._given) < quota:  # for the others to let go
            await self._try_refresh()

    def _deal(self) -> tuple[int, list[int]]:
        """This replica's quota, and the shards that it should claim."""
        held = {each.holder: each.shards for each in self.members} | {self.holder: (*self._given, *self._fresh)}
        due = quotas(self._share.count, [each.holder for each in self.members if not each.leaving])
        if self._share.closing or self.holder not in due:
            return len(held[self.holder]), []
        return due[self.holder], deal(self._share.count, held, due)[self.holder]

    async def _claim_all(self, shards: Iterable[int]) -> None:
        found = {shard: await self._leases.find(lease_of(self._name, shard)) or {} for shard in shards}
        if any(_holder(lease) for lease in found.values()):
            await self.refresh()  # after the Leases were read, or a holder that has just joined would look gone
        others = {each.holder for each in self.members} - {self.holder}
        for shard, lease in found.items():
            if _holder(lease) not in others:
                self._unsure.add(shard)
                if not await self._set_holder(shard, lease, self.holder):
                    continue
                self._fresh.add(shard)
            self._unsure.discard(shard)

    async def _release(self, shards: Iterable[int]) -> None:
        for shard in shards:
            lease = await self._leases.find(lease_of(self._name, shard)) or {}
            if _holder(lease) != self.holder or await self._set_holder(shard, lease, ""):
                self._given.discard(shard)

    async def _make_deleted_again(self) -> None:
        """Meanwhile no other member claims such a shard, as this one's annotation lists it."""
        for shard in self._given:
            if await self._leases.find(lease_of(self._name, shard)) is None:
                await self._set_holder(shard, {}, self.holder)

    async def _set_holder(self, shard: int, lease: Object, holder: str) -> bool:
        """False if the Lease is no longer as it was read."""
        spec: Object = (lease.get("spec") or {}) | {"holderIdentity": holder}
        if holder:
            spec |= {"acquireTime": micro_time(), "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        try:
            await self._leases.write(lease_of(self._name, shard), lease.get("metadata") or self._owned(), spec)
        except ApiError as error:
            if not lost_race(error):
                raise
            return False
        return True

    def _owned(self) -> Object:
        """The metadata of a Lease that goes when the operator's own does, as at an uninstall."""
        uid = lookup(self._seen, ("metadata", "uid"))
        owner = {"apiVersion": LEASES.api_version, "kind": "Lease", "name": self._name, "uid": uid}
        return {"ownerReferences": [owner]} if uid else {}


def _holder(lease: Object) -> str | None:
    holder: str | None = (lease.get("spec") or {}).get("holderIdentity")
    return holder
