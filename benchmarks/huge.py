"""Very many objects: one process's peak through a restart and a relist, and what each of four replicas keeps."""

import asyncio
import base64
import json
import re
import time
import uuid

import httpx

from benchmarks import comparison, shards
from benchmarks.rig import ITEMS, item, rig
from hookop import Resource
from hookop.core.annotations import Identity
from hookop.core.snapshot import Snapshot

CRDS = Resource("apiextensions.k8s.io", "v1", "customresourcedefinitions", namespaced=False)
TEMPLATE = "template"
# etcd's limit for one transaction.
BATCH = 128
PAGE = 500
MB_PER_MIB = 2**20 / 1e6
_CONVERGED = re.compile(r'^hookop_objects\{.*state="converged".*\} (\S+)', re.MULTILINE)


def _key(name):
    return base64.b64encode(f"/registry/{ITEMS.group}/{ITEMS.plural}/default/{name}".encode()).decode()


def _particulars(name, uid):
    """All in which one handled object's text differs from another's, but for its times."""
    body = item(name, 1)
    body["metadata"]["uid"] = uid
    return [f'"{name}"', uid, Snapshot(body, Identity()).view().digest, *body["spec"]["settings"].values()]


async def fill(running, names):
    """Put copies of the handled template straight into etcd, which takes a small part of the time of handling each.

    A copy that the operator did not take for converged would show as a run and a write. No operator may be running:
    a batch shares one resourceVersion, as Kubernetes' own writes never do, so a watch that resumes could skip some.
    """
    async with httpx.AsyncClient(base_url=f"{running.plane._etcd}/v3/kv", timeout=120, trust_env=False) as etcd:
        found = (await etcd.post("range", json={"key": _key(TEMPLATE)})).raise_for_status().json()
        template = base64.b64decode(found["kvs"][0]["value"]).decode()
        theirs = _particulars(TEMPLATE, json.loads(template)["metadata"]["uid"])

        def put(name):
            text = template
            for old, new in zip(theirs, _particulars(name, str(uuid.uuid4())), strict=True):
                text = text.replace(old, new)
            return {"requestPut": {"key": _key(name), "value": base64.b64encode(text.encode()).decode()}}

        for start in range(0, len(names), BATCH):
            (await etcd.post("txn", json={"success": list(map(put, names[start : start + BATCH]))})).raise_for_status()


async def relist(running, count):
    """A change to the CRD's schema has the operator list again. Returns once it has had every page."""
    pages = running.requests([ITEMS], ["LIST"], "200")
    change = {"op": "add", "path": "/spec/versions/0/schema/openAPIV3Schema/description", "value": "Changed."}
    await running.client.patch(CRDS.url(name=ITEMS.name), [change])
    async with asyncio.timeout(900):
        while running.requests([ITEMS], ["LIST"], "200") - pages <= count // PAGE:  # noqa: ASYNC110 - a metric
            await asyncio.sleep(2)
    await running.at_rest(5)


async def restart_and_relist(framework, count):
    async with rig(framework) as running:
        await comparison.create_and_edit(running, [TEMPLATE])
        running.operator.stop()
        began = time.perf_counter()
        await fill(running, comparison.names_of(count))
        figures = {"huge_objects": count, "huge_fill_s": time.perf_counter() - began}

        writes, runs, began = running.operator_writes(), running.reports, time.perf_counter()
        running.operator.start()
        await running.logged("Ready: ")
        assert running.operator.has_logged(f"objects found: {count + 2}"), "it has not listed them all"
        figures["huge_restart_s"] = time.perf_counter() - began
        await running.at_rest()
        figures["huge_restart_peak_mb"] = running.peak_mib() * MB_PER_MIB
        await relist(running, count)
        return figures | {
            "huge_peak_mb": running.peak_mib() * MB_PER_MIB,
            "huge_writes": running.operator_writes() - writes,
            "huge_runs": running.reports - runs,
        }


async def growth_at_rest(running, count, settled):
    """Each replica's MB for that many converged objects, over what it had with none, after a restart of all."""
    await settled()
    await comparison.create_and_edit(running, [TEMPLATE])
    before = [each.resident_mb() for each in running.replicas]
    for replica in running.replicas:
        replica.stop()
    await fill(running, comparison.names_of(count))
    for replica in running.replicas:
        replica.start()
    await settled()
    await running.at_rest(2)
    async with httpx.AsyncClient(verify=False, trust_env=False, timeout=30) as http:
        pages = [await http.get(f"https://{each.address}/metrics") for each in running.replicas]
    assert sum(float(number) for page in pages for number in _CONVERGED.findall(page.text)) == count + 2
    return [each.resident_mb() - was for each, was in zip(running.replicas, before, strict=True)]


async def spread_over_four(framework, count):
    async with rig(framework) as running:
        [one] = await growth_at_rest(running, count, lambda: running.logged("Ready: "))
    with shards.behind_a_service(framework) as sharded:
        async with rig(sharded, replicas=4) as running:
            four = await growth_at_rest(running, count, lambda: shards.evened_out(running.replicas))
    return {"spread_objects": count, "spread_one_mb": one, "spread_four_mb": max(four), "spread_each_mb": four}
