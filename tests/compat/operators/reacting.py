"""Events, indices, timers and daemons."""

import asyncio

import kopf
from journal import note


@kopf.index("pumps")
def by_site(name, spec, **_):
    return {spec["site"]: name}


@kopf.on.event("pumps")
def seen(name, type, event, spec, by_site: kopf.Index, **_):  # noqa: A002 - kopf's name
    index = {site: sorted(names) for site, names in by_site.items()}
    note("seen", name, type=type, same=event["type"] == type, site=spec["site"], index=index)


@kopf.timer("pumps", labels={"role": "running"}, interval=0.1, initial_delay=0.1, idle=0.1)
def tick(name, memo, retry, **_):
    memo.ticks = memo.get("ticks", 0) + 1
    if memo.ticks <= 3:
        note("tick", name, count=memo.ticks, retry=retry)
        return {"count": memo.ticks}
    return None


@kopf.daemon("pumps", labels={"role": "running"}, cancellation_polling=0.1)
def polite(name, spec, stopped, **_):
    note("polite", name, site=spec["site"], stopped=bool(stopped))
    while not stopped:
        stopped.wait(5)
    deleted = bool(stopped.reason & kopf.DaemonStoppingReason.RESOURCE_DELETED)
    note("polite", name, site=spec["site"], stopped=bool(stopped), deleted=deleted)


@kopf.daemon("pumps", labels={"role": "running"}, cancellation_backoff=0.1, cancellation_timeout=5)
async def stubborn(name, **_):
    try:
        note("stubborn", name, cancelled=False)
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        note("stubborn", name, cancelled=True)
        raise
