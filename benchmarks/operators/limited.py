"""A handler that blocks for a tenth of a second on each edit, as on a database that takes two calls at once."""

import time

from common import ITEMS, report

import hookop


@hookop.on.change(*ITEMS, limit=2)
def provision(name, spec):
    time.sleep(0.1 if spec["value"] else 0)
    report(name, spec["value"])
