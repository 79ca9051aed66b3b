"""An event handler for the few Pods that carry a label."""

from common import ITEMS, report

import hookop

hookop.on.create(*ITEMS, id="started")(lambda name: report(name, 0))


@hookop.on.event("pods", labels={"mine": "yes"})
async def seen(name):
    report(name, 0)
