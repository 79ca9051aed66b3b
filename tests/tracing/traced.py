"""An operator whose handlers have spans of their own. Each object's label `do` picks its handlers."""

import asyncio
import base64
import os
from pathlib import Path

from opentelemetry import context, trace

import hookop
from hookop.reconciler import reconciler

reconciler.PATIENCE = float(os.environ.get("PATIENCE", "60"))
tracer = trace.get_tracer(__name__)


@hookop.on.update("widgets", labels={"do": "edit"})
def plain(client, logger):
    with tracer.start_as_current_span("in a thread"):
        client.get("configmaps", "absent")
        logger.info("from a thread")
    return "done"


@hookop.on.update("widgets", labels={"do": "edit"})
async def careless():
    context.attach(trace.set_span_in_context(span := tracer.start_span("left attached")))
    span.end()


@hookop.on.update("widgets", labels={"do": "edit"})
async def parent():
    @hookop.subhandler(id="step")
    async def step(client):
        with tracer.start_as_current_span("in a task"):
            await client.list("configmaps", labels={"only": "in-the-query"})


@hookop.on.create("widgets", labels={"do": "slow"})
async def slow(spec):
    while not Path(spec["until"]).exists():  # noqa: ASYNC110, ASYNC240
        await asyncio.sleep(0.01)
    return "done"


@hookop.on.create("widgets", labels={"do": "leak"}, retries=1)
async def leak(client):
    value = base64.b64decode((await client.get("secrets", "s"))["data"]["k"]).decode()
    await client.get("configmaps", value)
    raise ValueError(f"cannot log in with {value} \udc80")


@hookop.on.create("widgets", labels={"do": "leak"}, retries=1)
async def quoted(spec):
    @hookop.subhandler(retries=1)
    async def refused(client):
        metadata = {"name": "c", "labels": {"a": spec["invalid"]}}
        try:
            await client.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
        except hookop.ApiError as error:
            raise hookop.PermanentError(error.message) from None


@hookop.on.validate("gadgets", operations=["CREATE"])
def check(name):
    if name == "bad":
        raise hookop.AdmissionError("no")


@hookop.on.sync("gadgets", children=["configmaps"], related={"secrets": lambda: "s"})
def maps(name):
    return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}]


@hookop.on.cleanup()
def farewell():
    pass


if not os.environ.get("NO_WATCH"):

    @hookop.on.timer("widgets", labels={"do": "background"}, interval=0.05)
    async def tick(memo):
        memo["ticks"] = memo.get("ticks", 0) + 1
        if memo["ticks"] == 1:
            raise hookop.TemporaryError("the first tick fails", delay=0)

    @hookop.on.daemon("widgets", labels={"do": "background"})
    async def follow(client, stopped):
        await client.get("services", "absent")
        await stopped.wait()

    @hookop.on.index("widgets")
    def names(name):
        if name == "unindexed":
            raise KeyError(name)
