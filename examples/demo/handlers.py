"""An operator with awkward handlers: one is slow, one fails twice on every spec, one watches a single field."""

import asyncio

import hookop

DATABASES = ("example.com", "v1", "databases")


@hookop.on.create(*DATABASES)
@hookop.on.update(*DATABASES)
async def slow(spec, logger):
    logger.info("Resizing to %d, which takes a while", spec["size"])
    await asyncio.sleep(1.5)
    return {"size": spec["size"]}


@hookop.on.create(*DATABASES)
@hookop.on.update(*DATABASES)
def flaky(spec, retry):
    if retry < 2:
        raise hookop.TemporaryError("the backup service is busy", delay=0.7)
    return {"size": spec["size"]}


@hookop.on.field(*DATABASES, field="spec.size")
def quick(new):
    return {"size": new}
