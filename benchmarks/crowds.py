"""hookop among many objects that are none of its concern, or slow. Each operator runs under a cap on its memory."""

import asyncio
import base64
import contextlib
import time

from benchmarks import comparison
from benchmarks.rig import ITEMS, in_parallel, item, rig
from hookop import Resource
from hookop.core.resources import SECRETS
from hookop.kube.client import MERGE_PATCH

MEMORY_CAP = 512 * 2**20
PODS, MAPS = Resource("", "v1", "pods"), Resource("", "v1", "configmaps")
PARENTS = 300


def capped(framework, handlers):
    return rig(framework, handlers, memory_cap=MEMORY_CAP)


async def peak_through_a_restart(running):
    """In MiB: first the objects come by the watch, then by a list."""
    await running.at_rest()
    live = running.peak_mib()
    running.restart()
    await running.logged("Ready: ")
    await running.at_rest()
    return max(live, running.peak_mib())


async def create_item(running, name, **spec):
    body = item(name)
    await running.client.post(ITEMS.url("default"), body | {"spec": body["spec"] | spec})


async def many_pods(framework, count=20_000, matching=10):
    async with capped(framework, "pods.py") as running:

        async def create(number):
            metadata = {"name": f"pod-{number}", "labels": {"mine": "yes" if number < matching else "no"}}
            container = {"name": "c", "image": "i", "env": [{"name": "PADDING", "value": "x" * 7500}]}
            await running.client.post(PODS.url("default"), {"metadata": metadata, "spec": {"containers": [container]}})

        await in_parallel(range(count), create)
        for number in range(matching):
            await running.handled(f"pod-{number}", 0)
        size = len(await running.client.get_bytes(PODS.url("default", "pod-0"), {}, "application/json", 2**20))
        return {"pods_peak_mib": await peak_through_a_restart(running), "pod_bytes": size}


async def large_secrets(framework, count=500):
    async with capped(framework, "syncing.py") as running:

        async def create(name):
            data = {"blob": base64.b64encode(bytes(150_000)).decode()}  # 200 kB as JSON
            await running.client.post(SECRETS.url("default"), {"metadata": {"name": name}, "data": data})

        await in_parallel(["picked", *(f"other-{number}" for number in range(count))], create)
        await create_item(running, "reader", pick="picked")
        await running.handled("reader", 0)
        return {"secrets_peak_mib": await peak_through_a_restart(running)}


async def slow_neighbours(framework, count=1000):
    """Each side has its own objects, and the quiet one goes first."""
    async with capped(framework, "slow.py") as running:
        alone, beside = ([f"{side}-{n}" for n in range(comparison.SINGLE_EDITS)] for side in ("alone", "beside"))
        await running.burst([*alone, *beside], running.create, 0)
        await running.at_rest()
        figures = {"alone_latency_ms": (await comparison.single_edits(running, alone))["latency_ms"]}
        await running.burst([f"slow-{number}" for number in range(count)], running.create, 0)
        await asyncio.sleep(2)  # until the last has been reported as running
        return figures | {"beside_slow_latency_ms": (await comparison.single_edits(running, beside))["latency_ms"]}


@contextlib.asynccontextmanager
async def cpu_ms_for_each(running, count, figures, name):
    await running.at_rest()
    before = running.cpu_seconds()
    yield
    await running.at_rest()
    figures[name] = (running.cpu_seconds() - before) / count * 1000


async def picks_by_label(framework):
    """Each parent picks one Secret by two labels, of which all Secrets share the first."""
    figures, names = {}, comparison.names_of(PARENTS)

    def labels(number):
        return {"app": "web", "tenant": f"t{number}"}

    async with capped(framework, "syncing.py") as running:

        async def create_secret(number):
            metadata = {"name": f"secret-{number}", "labels": labels(number)}
            await running.client.post(SECRETS.url("default"), {"metadata": metadata})

        async def create_parent(number):
            await create_item(running, names[number], pick={"labelSelector": {"matchLabels": labels(number)}})

        await in_parallel(range(PARENTS), create_parent)
        for had, candidates in ((0, 300), (300, 3000)):
            await in_parallel(range(had, candidates), create_secret)
            async with cpu_ms_for_each(running, 3 * PARENTS, figures, f"related_{candidates}_cpu_ms"):
                for value in range(candidates, candidates + 3):
                    await running.burst(names, lambda name, value=value: running.edit(name, value), value)
    return figures


async def touched_children(framework, touches=200):
    figures = {}
    async with capped(framework, "syncing.py") as running:
        for count in (10, 1000):
            await create_item(running, parent := f"parent-{count}", children=count)
            await running.handled(parent, 0)
            async with cpu_ms_for_each(running, touches, figures, f"touch_among_{count}_cpu_ms"):
                for number in range(touches):
                    patch = {"metadata": {"annotations": {"seen": str(number)}}}
                    await running.client.patch(MAPS.url("default", f"{parent}-0"), patch, kind=MERGE_PATCH)
                    await asyncio.sleep(0.02)
    return figures


async def rotation(framework, count=1000, unpicked=200):
    """One Secret that all objects read changes. The second time, one that has yet to have its turn is edited."""
    names = comparison.names_of(count)
    async with capped(framework, "reading.py") as running:

        async def set_number(name, number):
            patch = {"stringData": {"number": str(number)}}
            await running.client.patch(SECRETS.url("default", name), patch, kind=MERGE_PATCH)

        async def rotate(number, meanwhile=lambda: asyncio.sleep(0), skipped=()):
            began = time.perf_counter()
            await set_number("shared", number)
            await meanwhile()
            early = time.perf_counter() - began
            for name in {*names} - {*skipped}:
                await running.handled(name, 10 * number)
            seconds = time.perf_counter() - began
            await running.at_rest()
            return early, seconds

        async def edit_one_that_waits():
            while 20 not in running.reported.values():  # noqa: ASYNC110 - until the backlog has begun
                await asyncio.sleep(0.005)
            edited.append(next(name for name in reversed(names) if running.reported[name] != 20))
            await running.edit(edited[0], 1)
            await running.handled(edited[0], 21)

        for name in ("shared", "other"):
            await running.client.post(
                SECRETS.url("default"), {"metadata": {"name": name}, "stringData": {"number": "0"}}
            )
        await running.burst(names, running.create, 0)
        await running.at_rest()

        writes, reports = running.operator_writes(), running.reports
        for number in range(unpicked):
            await set_number("other", number + 1)
        await running.at_rest()
        figures = {"unpicked_runs_and_writes": running.operator_writes() - writes + running.reports - reports}

        writes, cpu = running.operator_writes(), running.cpu_seconds()
        figures["rotation_s"] = (await rotate(1))[1]
        readers = count + 1  # with the one that warms up
        figures["rotation_writes"] = (running.operator_writes() - writes) / readers
        figures["rotation_cpu_ms"] = (running.cpu_seconds() - cpu) / readers * 1000

        edited = []
        figures["rotation_edit_s"], figures["rotation_backlog_s"] = await rotate(2, edit_one_that_waits, edited)
    return figures


PEAKS = (many_pods, large_secrets)
TIMED = (slow_neighbours, picks_by_label, touched_children, rotation)
