"""A handler that takes ten minutes for some objects, and no time for the others."""

import asyncio

from common import ITEMS, report

import hookop


@hookop.on.create(*ITEMS)
@hookop.on.update(*ITEMS)
async def provision(name, spec):
    report(name, spec["value"])
    if name.startswith("slow"):
        await asyncio.sleep(600)
