"""A program that runs its operator itself, in each of kopf's three ways, and then tests it with KopfRunner."""

import asyncio
import sys
import threading

import kopf
import kopf.testing
from journal import note

NAMESPACE = sys.argv[1]
registry, resumed = kopf.OperatorRegistry(), threading.Event()
kopf.on.login(registry=registry)(kopf.login_with_kubeconfig)


@kopf.on.create("bolts", registry=registry)
@kopf.on.resume("bolts", registry=registry)
def met(name, memo, logger, **_):
    logger.info("Met the bolt")
    note("met", name, way=memo.get("way"))
    resumed.set()


def arguments(way):
    resumed.clear()
    memo = kopf.Memo(way=way)
    return {"registry": registry, "namespaces": [NAMESPACE], "standalone": True, "memo": memo, "stop_flag": resumed}


async def by_tasks():
    ready, stop = asyncio.Event(), asyncio.Event()
    tasks = await kopf.spawn_tasks(**arguments("tasks") | {"ready_flag": ready, "stop_flag": stop})
    await ready.wait()
    await asyncio.to_thread(resumed.wait, 60)
    stop.set()
    await kopf.run_tasks(tasks)


kopf.configure(verbose=True, log_format=kopf.LogFormat.PLAIN)
kopf.run(**arguments("run"))
asyncio.run(kopf.operator(**arguments("operator"), settings=kopf.OperatorSettings()))
asyncio.run(by_tasks())

resumed.clear()
with kopf.testing.KopfRunner(["run", "--standalone", "--verbose", "-n", NAMESPACE], registry=registry) as runner:
    assert resumed.wait(60)
note("runner", code=runner.exit_code, error=runner.exception, logged="Met the bolt" in runner.output)
