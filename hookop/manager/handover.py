"""Keeping the work in step with the shards that this replica holds: taking some up, and handing others over."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from hookop.assembly import Context
from hookop.core.shards import spelt
from hookop.handlers.execution import Call
from hookop.handlers.kinds import HandlerKind
from hookop.logs import log
from hookop.part import Part, Which, nothing
from hookop.tasks import alongside, until, within

# After the handlers' grace period, for storing what they did.
STORING_SECONDS = 3
_LOOK_SECONDS, _SWEEP_SECONDS = 1.0, 0.25
# A shard in which some long call is always under way moves only if it is waited for longer at each try.
_MAX_DOUBLINGS = 3
# After a hand-over that no thread has held up, such as one whose writes failed.
_RETRY_SECONDS = 30.0


class Handover(Part):
    """It must come first among the parts, so that at a stop it has ended before the others drain."""

    def __init__(self, context: Context, parts: Sequence[Part]) -> None:
        self._informers, self._executor, self._parts = context.informers, context.executor, parts
        self._share = context.informers.share
        self._stuck: dict[int, tuple[set[Call], float]] = {}
        """The shards that could not be handed over: which calls must end first, and the soonest next try."""
        self._tries: Counter[int] = Counter()
        self._stopping = asyncio.Event()
        self._shedding = asyncio.Lock()

    async def run(self) -> None:
        await self._informers.synced.wait()
        log.info("Leading: took %s", spelt(self._share.working, self._share.count))
        async with alongside(self._take_up_shards()), self._shedding:
            await until(self._stopping, self._shed_shards())

    async def drain(self) -> None:
        self._share.closing = True
        self._stopping.set()
        async with self._shedding:
            pass

    async def _take_up_shards(self) -> None:
        share, changed = self._share, self._share.changes()
        while True:
            changed.clear()
            if new := share.held - share.working:
                await self._informers.gain(new)
                share.working |= new
                log.info("Took %s", spelt(new, share.count))
            await changed.wait()

    async def _shed_shards(self) -> None:
        share, changed = self._share, self._share.changes()
        while True:
            changed.clear()
            if (excess := len(share.held) - share.quota) <= 0:
                self._tries.clear()
                await changed.wait()
            elif shards := self._choose(excess):
                await self._hand_over(shards)
            else:
                await asyncio.sleep(_LOOK_SECONDS)

    def _choose(self, most: int) -> frozenset[int]:
        """The least busy. Idle ones go by themselves, so as not to wait for the others."""
        calls, now = dict(self._calls()), time.monotonic()
        self._stuck = {
            shard: (held, at) for shard, (held, at) in self._stuck.items() if now < at or held & calls.keys()
        }
        load = Counter(shard for call, shard in calls.items() if call.declaration.kind is not HandlerKind.DAEMON)
        chosen = sorted(self._share.working - self._stuck.keys(), key=lambda shard: (load[shard], -shard))[:most]
        return frozenset([shard for shard in chosen if not load[shard]] or chosen)

    async def _hand_over(self, shards: frozenset[int]) -> None:
        left, drained = set(shards), asyncio.Event()
        which, tries = self._of(left), max(self._tries[shard] for shard in shards)
        patience = self._executor.settings.execution.shutdown_grace + STORING_SECONDS

        async def drain() -> None:
            for part in self._parts:
                await part.hand_over(which)
            await self._until_idle(which)

        async def drain_in_time() -> None:
            await within(patience * 2 ** min(tries, _MAX_DOUBLINGS), drain())
            drained.set()

        log.info("Handing over %s, to even out the replicas", spelt(shards, self._share.count))
        async with alongside(drain_in_time()):
            while not await within(_SWEEP_SECONDS, drained.wait()):  # one slow shard holds up no other
                unstored = {self._share.shard_of(*key) for part in self._parts for key in part.unstored()}
                await self._give_back_idle(left - unstored, left)
        await self._give_back_idle(left, left)
        for part in self._parts:
            part.resume(which if left else nothing)
        for shard in left:
            self._note_stuck(shard)

    async def _give_back_idle(self, shards: Collection[int], left: set[int]) -> None:
        if gone := frozenset(shard for shard in shards if not self._is_busy(self._of({shard}))):
            self._informers.drop(gone)  # with no await since they were seen idle
            await self._until_idle(self._of(gone))  # the reconciler is told to forget them
            left -= gone
            self._share.give_back(gone)
            log.info("Handed over %s", spelt(gone, self._share.count))

    def _note_stuck(self, shard: int) -> None:
        calls = {call for call, its in self._calls() if its == shard and call.has_thread}
        self._tries[shard] += bool(calls)
        self._stuck[shard] = calls, -math.inf if calls else time.monotonic() + _RETRY_SECONDS
        text = "Keeping %s for now, as its work has outlasted settings.execution.shutdown_grace"
        log.warning(text, spelt([shard], self._share.count))
        for call in calls:
            call.logger().warning("Its shard cannot be handed over until this call ends")

    def _of(self, shards: Collection[int]) -> Which:
        return lambda resource, namespace, name: self._share.shard_of(resource, namespace, name) in shards

    async def _until_idle(self, which: Which) -> None:
        while self._is_busy(which):  # noqa: ASYNC110 - rare
            await asyncio.sleep(0.02)

    def _is_busy(self, which: Which) -> bool:
        calls = (call for call, _ in self._calls())
        return any(part.is_busy(which) for part in self._parts) or any(which(*call.about.key) for call in calls)

    def _calls(self) -> Iterator[tuple[Call, int]]:
        """Those that act on an object, with its shard. Every replica indexes every object."""
        running = (call for calls in self._executor.running.values() for call in calls)
        for call in (*running, *(call for call in self._executor.lingering if call.has_thread)):
            if call.target and call.declaration.kind is not HandlerKind.INDEX:
                yield call, self._share.shard_of(*call.about.key)
