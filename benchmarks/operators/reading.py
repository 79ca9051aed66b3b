"""A handler that reads one shared Secret. It reports ten times the Secret's number plus its object's value."""

import base64

from common import ITEMS, report

import hookop


@hookop.on.change(*ITEMS, related={"secrets": lambda: "shared"})
async def provision(name, spec, related):
    numbers = [int(base64.b64decode(each["data"]["number"])) for each in related["secrets"].values()]
    report(name, 10 * sum(numbers) + spec["value"])
