"""Handlers that fail at random, and write what they do in a journal that outlives their process."""

import asyncio
import contextlib
import fcntl
import json
import os
import random
import time
from pathlib import Path

import hookop

FOLDER = Path(os.environ["CHAOS_FOLDER"])
JOURNAL = os.open(FOLDER / "journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
chance = random.Random(os.environ["CHAOS_SEED"])


@hookop.on.startup()
def notice_stalls_soon(settings):
    settings.watching.server_timeout = 3
    settings.networking.request_timeout = 5


@contextlib.contextmanager
def attempt(handler, name, seq, value):
    def note(event):
        entry = {"event": event, "pid": os.getpid(), "name": name, "handler": handler, "seq": seq, "value": value}
        os.write(JOURNAL, json.dumps(entry).encode() + b"\n")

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


@hookop.on.delete("widgets")
async def cleanup(name):
    with attempt("cleanup", name, None, None) as seconds:
        await asyncio.sleep(seconds)
