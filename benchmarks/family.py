"""Work like a real operator's: each parent has a ConfigMap, a Service and a Deployment, and reads a Secret."""

import asyncio
import hashlib
import statistics
import time

from benchmarks import comparison
from benchmarks.rig import ITEMS, in_background, in_parallel, item, rig
from hookop import Resource
from hookop.core.resources import SECRETS
from hookop.kube.client import MERGE_PATCH

MAPS, SERVICES = Resource("", "v1", "configmaps"), Resource("", "v1", "services")
DEPLOYMENTS = Resource("apps", "v1", "deployments")
WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE")
SINGLE_CHANGES = 50

# What of each child shows that it is up to date.
_SHOWN = {
    MAPS: lambda body: body["data"]["value"],
    SERVICES: lambda body: True,
    DEPLOYMENTS: lambda body: tuple(
        body["spec"]["template"]["metadata"]["annotations"][k] for k in ("value", "secret")
    ),
}


async def follow(running, kind):
    async with running.client.watch(kind.url("default"), {"labelSelector": "app"}, 900) as events:
        async for event in events:
            running.note((kind, event["object"]["metadata"]["name"]), _SHOWN[kind](event["object"]))


async def measure(framework, count):
    names, figures = comparison.names_of(count), {}
    async with rig(framework, "family.py") as running, in_background(*(follow(running, kind) for kind in _SHOWN)):

        async def create_secret(name):
            await running.client.post(SECRETS.url("default"), {"metadata": {"name": name}, "stringData": {"key": "0"}})

        async def create(name, value, key):
            body = item(name, value)
            running.own_writes += 1
            await running.client.post(ITEMS.url("default"), body | {"spec": body["spec"] | {"secret": name}})

        async def edit(name, value, key):
            await running.edit(name, value)

        async def rotate(name, value, key):
            await running.client.patch(SECRETS.url("default", name), {"stringData": {"key": key}}, kind=MERGE_PATCH)

        async def children_show(name, value, key):
            await running.handled((MAPS, name), str(value))
            await running.handled((SERVICES, name), True)
            await running.handled((DEPLOYMENTS, name), (str(value), hashlib.sha256(key.encode()).hexdigest()))

        def totals():
            return {
                "writes": running.requests([ITEMS, *_SHOWN], WRITES) - running.own_writes,
                "api_server_cpu_ms": running.api_server_cpu_seconds() * 1000,
                "cpu_ms": running.cpu_seconds() * 1000,
            }

        async def for_all(change, *state):
            before = totals()
            await in_parallel(names, lambda name: change(name, *state))
            for name in names:
                await children_show(name, *state)
            await running.at_rest(2)
            return {f"family_{change.__name__}_{what}": (now - before[what]) / count for what, now in totals().items()}

        async def one_by_one(change, *state):
            latencies = []
            for name in names[:SINGLE_CHANGES]:
                began = time.perf_counter()
                await asyncio.gather(change(name, *state), children_show(name, *state))
                latencies.append(time.perf_counter() - began)
                await asyncio.sleep(0.1)  # lets its last writes pass
            return {f"family_{change.__name__}_latency_ms": statistics.median(latencies) * 1000}

        await in_parallel(names, create_secret)
        await running.at_rest()
        figures |= await for_all(create, 0, "0") | await for_all(edit, 1, "0") | await for_all(rotate, 1, "1")
        figures |= await one_by_one(edit, 2, "1") | await one_by_one(rotate, 2, "2")
        return figures | {"family_resident_mb": running.resident_mb()}
