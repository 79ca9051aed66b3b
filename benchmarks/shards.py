"""hookop spread over replicas: what that costs, how soon shards move, and what it gains."""

import asyncio
import contextlib
import itertools
import re
import signal
import statistics
import time
from dataclasses import replace

import httpx

from benchmarks import comparison
from benchmarks.rig import ITEMS, free_address, in_background, rig
from hookop.core.shards import shard_of
from tests.support.proxy import Proxy

SHARDS = 8
SHARDED = ("--shards", str(SHARDS))
WATCHERS = 32
# The edit, and the operator's write.
EVENTS_PER_CHANGE = 2
_HELD = re.compile(r'^hookop_shard_held\{.*shard="(\d+)".*\} 1', re.MULTILINE)


@contextlib.contextmanager
def behind_a_service(framework, flags=SHARDED):
    """Each of the API server's connections to the webhook goes to any replica."""
    addresses = tuple(free_address() for _ in range(5))
    with Proxy(*(f"https://{address}" for address in addresses)) as proxy:
        yield replace(framework, flags=flags, addresses=addresses, webhook_url=proxy.url)


async def evened_out(replicas):
    """Wait until these work on every shard between them, each on its share. Returns the shards of each."""
    async with asyncio.timeout(120), httpx.AsyncClient(verify=False, trust_env=False, timeout=30) as http:
        while True:
            if all(each.has_logged("Ready: ") for each in replicas):
                pages = [await http.get(f"https://{each.address}/metrics") for each in replicas]
                held = [set(map(int, _HELD.findall(page.text))) for page in pages]
                counts = sorted(map(len, held))
                if sorted(itertools.chain(*held)) == list(range(SHARDS)) and counts[-1] - counts[0] <= 1:
                    return held
            await asyncio.sleep(0.25)


async def growth(running, count, side):
    """The first fifth of the objects fills pools and caches, and the rest are measured."""
    names = comparison.names_of(count)
    await comparison.create_and_edit(running, names[: count // 5])
    before = [each.resident_mb() for each in running.replicas]
    figures = await comparison.create_and_edit(running, names[count // 5 :])
    grown = [each.resident_mb() - was for each, was in zip(running.replicas, before, strict=True)]
    figures |= {"growth_mb": max(grown), "each_growth_mb": grown, "each_before_mb": before}
    return {f"{side}_{name}": value for name, value in figures.items()}


async def moves(running):
    """A fifth replica comes, then the first is stopped, then the second is killed."""

    async def seconds_after(action, first_left):
        began = time.perf_counter()
        action()
        await evened_out(running.replicas[first_left:])
        seconds = time.perf_counter() - began
        await asyncio.sleep(5)  # for the first passes in the shards that have moved
        return seconds

    return {
        "added_s": await seconds_after(running.add_replica, 0),
        "stopped_s": await seconds_after(running.replicas[0].process.terminate, 1),
        "killed_s": await seconds_after(running.replicas[1].process.kill, 2),
    }


async def four_beside_one(framework, count):
    with behind_a_service(framework, flags=()) as unsharded:
        async with rig(unsharded) as running:
            figures = await growth(running, count, "one")
    with behind_a_service(framework) as sharded:
        async with rig(sharded, replicas=4) as running:
            await evened_out(running.replicas)
            await running.at_rest()
            return figures | await growth(running, count, "four") | await moves(running)


async def under_a_limit(framework, count):
    figures, names = {}, comparison.names_of(count)
    with behind_a_service(framework) as sharded:
        async with rig(sharded, "limited.py") as running:
            await running.burst(names, running.create, 0)
            for replicas in (1, 2, 4):
                while len(running.replicas) < replicas:
                    running.add_replica()
                await evened_out(running.replicas)
                await running.at_rest()
                seconds = await running.burst(names, lambda name, value=replicas: running.edit(name, value), replicas)
                figures[f"limited_{replicas}_per_second"] = count / seconds
    return figures


async def read_in_batches(replica):
    """Let its events pile up, as they would for one that is busy."""
    while True:
        replica.process.send_signal(signal.SIGSTOP)
        try:
            await asyncio.sleep(0.25)
        finally:
            replica.process.send_signal(signal.SIGCONT)
        await asyncio.sleep(0.02)


async def cost_of_watching(framework, count):
    """Of two replicas, the first has the webhook and all the objects, and the second only reads their events."""
    addresses, values = (free_address(), free_address()), itertools.count(1)
    sharded = replace(framework, flags=SHARDED, addresses=addresses, webhook_url=f"https://{addresses[0]}")
    async with rig(sharded, replicas=2) as running:
        (own, _), bystander = await evened_out(running.replicas), running.replicas[1]
        candidates = (f"item-{number}" for number in itertools.count())
        names = list(itertools.islice((n for n in candidates if shard_of(ITEMS, "default", n, SHARDS) in own), count))
        await running.burst(names, running.create, 0)
        await running.at_rest()
        before = bystander.cpu_seconds()
        await asyncio.sleep(5)
        idle = (bystander.cpu_seconds() - before) / 5

        async def watch():
            version = (await running.client.get(ITEMS.url("default"), {"limit": 1}))["metadata"]["resourceVersion"]
            async with running.client.watch(ITEMS.url(), {"resourceVersion": version}, 60, len) as events:
                async for _ in events:
                    pass

        async def microseconds_per_event(*meanwhile):
            """The bystander's, less what it takes when idle, and the API server's."""
            async with in_background(*meanwhile):
                await running.at_rest()
                value, server = next(values), running.api_server_cpu_seconds()
                began, cpu = time.perf_counter(), bystander.cpu_seconds()
                await running.burst(names, lambda name: running.edit(name, value), value)
                await running.at_rest()
                cpu = bystander.cpu_seconds() - cpu - idle * (time.perf_counter() - began)
                server = running.api_server_cpu_seconds() - server
            return [seconds / count / EVENTS_PER_CHANGE * 1e6 for seconds in (cpu, server)]

        plain, watched = [], []
        for _ in range(2):
            plain.append(await microseconds_per_event())
            watched.append(await microseconds_per_event(*(watch() for _ in range(WATCHERS))))
        foreign, server = map(statistics.mean, zip(*plain, strict=True))
        return {
            "idle_cpu_ms": idle * 1000,
            "foreign_event_us": foreign,
            "foreign_batched_event_us": (await microseconds_per_event(read_in_batches(bystander)))[0],
            "watcher_event_us": (statistics.mean(each for _, each in watched) - server) / WATCHERS,
        }
