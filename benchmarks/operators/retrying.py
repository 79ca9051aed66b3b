"""Five handlers that take a moment and sometimes retry. Each tells the benchmark what it finished on."""

import asyncio
import random

from common import ITEMS, framework, report

for number in range(5):

    @framework.on.create(*ITEMS, id=f"h{number}", param=number)
    @framework.on.update(*ITEMS, id=f"h{number}", param=number)
    async def handler(name, spec, param, retry, **_):
        value = spec["value"]
        await asyncio.sleep(0.01)
        # The same attempts fail under every framework.
        if random.Random(f"{name} {param} {value} {retry}").random() < 0.2:
            raise framework.TemporaryError("not yet", delay=0.5)
        report(f"{name}/h{param}", value)
