"""One program for both sides of an upgrade. Its journal says which copy of hookop ran each handler."""

import asyncio
import json
import os
from pathlib import Path

import hookop

JOURNAL = os.open(os.environ["UPGRADE_JOURNAL"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
CODE = str(Path(hookop.__file__).parents[1])


async def work(handler, name, value, refuse=False):
    await asyncio.sleep(0.01)
    entry = {"code": CODE, "handler": handler, "name": name, "value": value, "succeeded": not refuse}
    os.write(JOURNAL, json.dumps(entry).encode() + b"\n")
    if refuse:
        raise hookop.TemporaryError("left for the next leader", delay=0.3)


@hookop.on.create("widgets")
async def announce(name):
    await work("announce", name, None)


@hookop.on.create("widgets")
@hookop.on.update("widgets")
async def provision(name, spec):
    await work("provision", name, spec["size"])
    return {"size": spec["size"]}


@hookop.on.create("widgets")
@hookop.on.update("widgets")
async def ship(name, spec):
    @hookop.subhandler()
    async def wrap():
        await work("wrap", name, spec["size"])

    @hookop.subhandler()
    async def send():
        await work("send", name, spec["size"], refuse=spec.get("refusedBy") == CODE)


@hookop.on.field("widgets", field="spec.size")
async def resize(name, new):
    await work("resize", name, new)


@hookop.on.delete("widgets")
async def cleanup(name, spec):
    await work("cleanup", name, None, refuse=spec.get("heldBy") == CODE)


@hookop.on.sync("widgets", children=["configmaps"])
async def settings(name, spec):
    return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"size": str(spec["size"])}}]
