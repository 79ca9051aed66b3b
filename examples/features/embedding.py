"""Run an operator inside a program of your own: `python embedding.py NAMESPACE`."""

import asyncio
import sys

import hookop

registry = hookop.OperatorRegistry()


@hookop.on.resume("databases.example.com", registry=registry)
async def count(name, memo):
    memo.names.append(name)


async def main(namespace):
    stop, ready, memo = asyncio.Event(), asyncio.Event(), hookop.Memo(names=[])
    flags = {"namespaces": [namespace], "standalone": True, "listen": "127.0.0.1:0"}
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(hookop.operator(registry=registry, memo=memo, stop_flag=stop, ready_flag=ready, **flags))
        await ready.wait()
        print("Found:", *sorted(memo.names))
        stop.set()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
