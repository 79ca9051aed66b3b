"""What is asked of hookop alone: the stamp's latency, a steady load, a restart, and memory under churn."""

import asyncio
import base64
import contextlib
import json
import ssl
import statistics
import time

from benchmarks.rig import ITEMS, in_parallel, item, rig
from hookop.core.annotations import Identity
from hookop.core.resources import MUTATING
from hookop.core.verdict import status_of


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


class StampClient:
    """Posts reviews over one kept-alive TLS connection, as the API server does."""

    @classmethod
    async def connect(cls, running):
        configuration = await running.client.get(MUTATING.url(name=Identity().manager))
        authority = base64.b64decode(configuration["webhooks"][0]["clientConfig"]["caBundle"]).decode()
        host, _, port = running.operator.address.partition(":")
        self = cls()
        context = ssl.create_default_context(cadata=authority)
        self._reader, self._writer = await asyncio.open_connection(host, int(port), ssl=context)
        return self

    def close(self):
        self._writer.close()

    async def milliseconds(self, padding=0):
        old, new = item("probe", 1), item("probe", 2)
        for body in (old, new):
            body["spec"]["padding"] = {f"key-{n}": "x" * 85 for n in range(padding // 100)}
        review = json.dumps({"request": {"uid": "1", "operation": "UPDATE", "object": new, "oldObject": old}}).encode()
        began = time.perf_counter()
        self._writer.write(
            b"POST /admission/stamp HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(review) + review
        )
        head = await self._reader.readuntil(b"\r\n\r\n")
        answer = await self._reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
        elapsed = time.perf_counter() - began
        assert b'"patch"' in answer, answer
        return elapsed * 1000


async def stamp_at_rest(running):
    with contextlib.closing(await StampClient.connect(running)) as client:
        figures = {"stamp_idle_ms": statistics.median([await client.milliseconds() for _ in range(500)])}
        for kib in (64, 256, 1024):
            figures[f"stamp_{kib}_kib_ms"] = statistics.median(
                [await client.milliseconds(kib * 1024) for _ in range(15)]
            )
    return figures


async def stamp_in_a_burst(running, names):
    """In a burst of its own, so that the probes' CPU is not counted against the changes."""
    samples = []
    with contextlib.closing(await StampClient.connect(running)) as client:
        burst = asyncio.ensure_future(running.burst(names, lambda name: running.edit(name, 3), 3))
        while not burst.done():
            samples.append(await client.milliseconds())
            await asyncio.sleep(0.01)
    await burst
    await running.at_rest()
    return {"stamp_burst_p99_ms": percentile(samples, 0.99)}


async def steady_load(running, names, rate=30, seconds=20):
    """From each edit's request to the watch event that shows its progress stored."""
    sent, latencies, count = {}, [], min(len(names), rate * seconds)
    version = (await running.client.get(ITEMS.url("default"), {"limit": 1}))["metadata"]["resourceVersion"]

    async def edit_on_time(number):
        await asyncio.sleep(number / rate)
        sent[names[number]] = time.perf_counter()
        await running.edit(names[number], 4)

    async with running.client.watch(ITEMS.url("default"), {"resourceVersion": version}, 60) as events:
        editing = asyncio.gather(*map(edit_on_time, range(count)))
        async for event in events:
            if status_of(event["object"], Identity()).converged:
                latencies.append(time.perf_counter() - sent[event["object"]["metadata"]["name"]])
            if len(latencies) == count:
                break
    await editing
    return {"steady_p99_ms": percentile(latencies, 0.99) * 1000}


async def restart(running):
    writes, began = running.restart(), time.perf_counter()
    await running.logged("Ready: ")
    seconds = time.perf_counter() - began
    await running.at_rest()
    return {"restart_s": seconds, "restart_writes": running.operator_writes() - writes}


async def edit_during_a_restart(running, names):
    """Edit the object that is listed last as soon as the new process has its list."""
    writes = running.restart()
    await running.logged("Watching ")
    listed = time.perf_counter()
    await running.edit(last := max(names), 5)
    await running.handled(last, 5)
    edit_seconds = time.perf_counter() - listed
    await running.logged("Ready: ")
    backlog_seconds = time.perf_counter() - listed
    await running.at_rest()
    return {
        "restart_edit_s": edit_seconds,
        "restart_backlog_s": backlog_seconds,
        "restart_edit_writes": running.operator_writes() - writes,
    }


async def churn(framework, total=20_000, batch=1000):
    resident = []
    async with rig(framework) as running:
        for start in range(0, total, batch):
            names = [f"item-{number}" for number in range(start, start + batch)]
            await running.burst(names, running.create, 0)
            await in_parallel(names, lambda name: running.client.delete(ITEMS.url("default", name)))
            resident.append(running.resident_mb())
    return {"churn_resident_mb": resident}
