"""Handlers that fail at random, and write what they do in a journal that outlives their process."""

import asyncio
import contextlib
import fcntl
import json
import os
import random
import time
from functools import partial
from pathlib import Path

import hookop

FOLDER = Path(os.environ["CHAOS_FOLDER"])
JOURNAL = os.open(FOLDER / "journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
RELEASE, IDS = json.loads(os.environ["CHAOS_RELEASE"])
chance = random.Random(os.environ["CHAOS_SEED"])
last_seen = {}


@hookop.on.startup()
def notice_stalls_soon(settings):
    settings.watching.server_timeout = 3
    settings.networking.request_timeout = 5


def write(work, name, seq, value, event):
    entry = {"event": event, "name": name, "work": work, "seq": seq, "value": value}
    entry |= {"pid": os.getpid(), "release": RELEASE, "time": time.time()}
    os.write(JOURNAL, json.dumps(entry).encode() + b"\n")


@contextlib.contextmanager
def attempt(work, name, seq, value):
    note = partial(write, work, name, seq, value)
    with (FOLDER / "locks" / name).open("w") as lock:  # the kernel frees it when the process dies
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note("overlapped")
        note("started")
        yield chance.uniform(0, 0.02)
        if chance.random() < 0.1:
            raise hookop.TemporaryError("bad luck", delay=chance.uniform(0, 0.5))
        note("succeeded")


@hookop.on.create("widgets")
@hookop.on.update("widgets")
def threaded(name, seq, spec):
    with attempt("threaded", name, seq, spec) as seconds:
        time.sleep(seconds)
    return dict(spec)


@hookop.on.create("widgets")
@hookop.on.update("widgets")
async def steps():
    for step in ("step1", "step2"):

        @hookop.subhandler(id=step, param=step)
        async def run(param, name, seq, spec):
            with attempt(param, name, seq, spec) as seconds:
                await asyncio.sleep(seconds)


@hookop.on.field("widgets", field="spec.b")
async def field(name, seq, new):
    with attempt("field", name, seq, new) as seconds:
        await asyncio.sleep(seconds)


for work in sorted(IDS.keys() & {"audit", "index"}):

    @hookop.on.create("widgets", id=IDS[work], param=work)
    @hookop.on.update("widgets", id=IDS[work], param=work)
    async def optional(param, name, seq, spec):
        with attempt(param, name, seq, spec) as seconds:
            await asyncio.sleep(seconds)


@hookop.on.update("widgets", id=IDS["notify"])
async def notify(name, seq, spec):
    with attempt("notify", name, seq, spec) as seconds:
        await asyncio.sleep(seconds)


@hookop.on.delete("widgets")
async def backup(name):
    with attempt("backup", name, None, None) as seconds:
        await asyncio.sleep(seconds)
    return "saved"


@hookop.on.delete("widgets", id=IDS["cleanup"], when=lambda status: "backup" in status)
async def cleanup(name):
    with attempt("cleanup", name, None, None) as seconds:
        await asyncio.sleep(seconds)


@hookop.on.sync("widgets", id=IDS["sync"], children=["configmaps"])
async def sync(name, seq, spec):
    # Only after an edit, or a restart over converged objects would not be quiet.
    edited, last_seen[name] = last_seen.get(name, spec) != spec, dict(spec)
    if edited and chance.random() < 0.1:
        raise hookop.TemporaryError("bad luck", delay=chance.uniform(0, 0.5))
    names = [f"{name}-main", f"{name}-extra"] if spec["a"] else [f"{name}-main"]
    write("sync", name, seq, names, "answered")
    data = {key: str(value) for key, value in spec.items()}
    return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": each}, "data": data} for each in names]
