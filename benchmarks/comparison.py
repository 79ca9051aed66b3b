"""The work that every framework is given."""

import asyncio
import random
import statistics
import time

from benchmarks.rig import rig

SINGLE_EDITS = 100


def names_of(count):
    return [f"item-{number}" for number in range(count)]


async def create_and_edit(running, names):
    """Create them all, then edit each once."""
    writes, server_cpu, cpu = running.operator_writes(), running.api_server_cpu_seconds(), running.cpu_seconds()
    seconds = await running.burst(names, running.create, 0)
    await running.at_rest()  # so that no framework meets an edit in the middle of a creation
    seconds += await running.burst(names, lambda name: running.edit(name, 1), 1)
    await running.at_rest()
    changes = 2 * len(names)
    return {
        "cpu_ms": (running.cpu_seconds() - cpu) / changes * 1000,
        "api_server_cpu_ms": (running.api_server_cpu_seconds() - server_cpu) / changes * 1000,
        "writes": (running.operator_writes() - writes) / changes,
        "per_second": changes / seconds,
        "resident_mb": running.resident_mb(),
    }


async def single_edits(running, names):
    latencies = []
    for name in names[:SINGLE_EDITS]:
        began = time.perf_counter()
        await asyncio.gather(running.edit(name, 2), reached := asyncio.ensure_future(_when_handled(running, name)))
        latencies.append(reached.result() - began)
        await asyncio.sleep(0.03)  # lets its last write pass
    return {"latency_ms": statistics.median(latencies) * 1000}


async def _when_handled(running, name):
    await running.handled(name, 2)
    return time.perf_counter()


async def left_behind(framework, objects=100, edits=5):
    """How many (object, handler) pairs end on an old spec, under rapid edits with handlers that retry."""
    names = names_of(objects)
    pairs = [f"{name}/h{number}" for name in names for number in range(5)]
    async with rig(framework, "retrying.py", "warm-up/h4") as running:
        for name in names:
            await running.create(name)
        for pair in pairs:
            await running.handled(pair, 0)
        await running.at_rest(2)

        async def edit_rapidly(name):
            chance = random.Random(name)
            await asyncio.sleep(chance.uniform(0, 5))
            for value in range(1, edits + 1):
                await running.edit(name, value)
                await asyncio.sleep(chance.uniform(0.05, 0.3))

        await asyncio.gather(*map(edit_rapidly, names))
        await running.at_rest(4)
        return {"left_behind": sum(running.reported[pair] != edits for pair in pairs), "pairs": len(pairs)}
