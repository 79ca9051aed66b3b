"""Handlers that fail at random, and write what they do in a journal that outlives their process."""

import asyncio
import contextlib
import fcntl
import json
import os
import random
import time
from collections import Counter
from functools import partial
from pathlib import Path

import hookop
from tests.chaos.releases import GRANTS_AT_ONCE, REVISIONS, result_of, secret_of
from tests.support.secrets import texts

FOLDER = Path(os.environ["CHAOS_FOLDER"])
JOURNAL = os.open(FOLDER / "journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
RELEASE, IDS = json.loads(os.environ["CHAOS_RELEASE"])
chance = random.Random(os.environ["CHAOS_SEED"])
last_seen, watched, logins = {}, {}, Counter()


@hookop.on.startup()
def notice_stalls_soon(settings):
    settings.watching.server_timeout = 3
    settings.networking.request_timeout = 5


@hookop.index("widgets")
async def follow_the_watch(name, meta):
    """An index goes on in a pause, so it can tell that the pause has reached this process."""
    watched[name] = int(meta["resourceVersion"])


def write(work, name, seq, value, event, version=0, result=None):
    entry = {"event": event, "name": name, "work": work, "seq": seq, "value": value, "result": result}
    entry |= {"version": version, "watched": watched.get(name, 0)}
    entry |= {"pid": os.getpid(), "release": RELEASE, "time": time.time()}
    os.write(JOURNAL, json.dumps(entry).encode() + b"\n")


@contextlib.contextmanager
def attempt(work, meta, seq, value, result=None):
    name = meta["name"]
    note = partial(write, work, name, seq, value, version=int(meta["resourceVersion"]), result=result)
    with (FOLDER / "locks" / name).open("w") as lock:  # the kernel frees it when the process dies
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note("overlapped")
        note("started")
        try:
            yield chance.uniform(0, 0.02)
            if chance.random() < 0.1:
                raise hookop.TemporaryError("bad luck", delay=chance.uniform(0, 0.5))
        except BaseException:
            note("failed")
            raise
        note("succeeded")


# First, so that the rest of a pass is still to come while it hangs.
@hookop.on.change("widgets", related={"secrets": secret_of}, revision=REVISIONS[RELEASE])
async def login(meta, seq, spec, related):
    result = result_of(texts(related), RELEASE)
    with attempt("login", meta, seq, spec, result) as seconds:
        await asyncio.sleep(seconds)
        await hang_if_asked()
    return result


async def hang_if_asked():
    """The file lets so many calls through, and keeps the rest half done for as long as it is there."""
    with contextlib.suppress(FileNotFoundError):
        asked = (FOLDER / "hang").read_text()
        logins[asked] += 1
        hangs = logins[asked] > json.loads(asked)["after"]
        while hangs:
            await asyncio.sleep(0.1)
            hangs = (FOLDER / "hang").read_text() == asked


@hookop.on.create("widgets")
@hookop.on.update("widgets")
def threaded(meta, seq, spec):
    with attempt("threaded", meta, seq, spec) as seconds:
        time.sleep(seconds)
    return dict(spec)


@hookop.on.create("widgets")
@hookop.on.update("widgets")
async def steps():
    for step in ("step1", "step2"):

        @hookop.subhandler(id=step, param=step)
        async def run(param, meta, seq, spec):
            with attempt(param, meta, seq, spec) as seconds:
                await asyncio.sleep(seconds)


@hookop.on.field("widgets", field="spec.b")
async def field(meta, seq, new):
    with attempt("field", meta, seq, new) as seconds:
        await asyncio.sleep(seconds)


for work in sorted(IDS.keys() & {"audit", "index"}):

    @hookop.on.create("widgets", id=IDS[work], param=work)
    @hookop.on.update("widgets", id=IDS[work], param=work)
    async def optional(param, meta, seq, spec):
        with attempt(param, meta, seq, spec) as seconds:
            await asyncio.sleep(seconds)


@hookop.on.update("widgets", id=IDS["notify"])
async def notify(meta, seq, spec):
    with attempt("notify", meta, seq, spec) as seconds:
        await asyncio.sleep(seconds)


# On a field, so that an edit of `a` reaches it only through the result.
@hookop.on.change("widgets", field="spec.b", after=[login], limit=GRANTS_AT_ONCE)
async def grant(meta, seq, spec, status):
    with attempt("grant", meta, seq, spec, status.get("login")) as seconds:
        await asyncio.sleep(4 * seconds)  # long enough for calls to meet


@hookop.on.delete("widgets")
async def backup(meta):
    with attempt("backup", meta, None, None) as seconds:
        await asyncio.sleep(seconds)
    return "saved"


@hookop.on.delete("widgets", id=IDS["cleanup"], when=lambda status: "backup" in status)
async def cleanup(meta):
    with attempt("cleanup", meta, None, None) as seconds:
        await asyncio.sleep(seconds)


@hookop.on.delete("widgets", after=[backup])
async def revoke(meta):
    with attempt("revoke", meta, None, None) as seconds:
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
