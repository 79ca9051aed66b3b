"""Naming the handlers that are running: all in metrics, and the slow ones in the log and in an Event."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import Metric

from hookop.handlers import frames
from hookop.handlers.catalog import Catalog
from hookop.handlers.execution import Call, Executor
from hookop.handlers.kinds import HandlerKind
from hookop.telemetry.metrics import gauge

_LOOK_SECONDS = 0.5


async def report_slow_handlers(executor: Executor) -> None:
    """At the threshold, and again each time that the handler has run twice as long."""
    said: dict[Call, float] = {}
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        now, least = executor.clock(), executor.settings.execution.slow_seconds
        said = {call: said.get(call, 0) for calls in executor.running.values() for call in calls}
        for call in (call for calls in executor.running.values() for call in _innermost([*calls])):
            last = said[call]
            if call.running_since and (seconds := now - call.running_since) >= max(least, 2 * last):
                said[call] = seconds
                _say(call, seconds, first=not last)


def running_gauges(catalog: Catalog, executor: Executor) -> Iterator[Metric]:
    """Read at each scrape, in the server's thread. A sub-handler counts only through its parent."""
    declared = [(each.resource.name, d) for each in catalog for d in each.declarations if d.traits.watched]
    counts = Counter(dict.fromkeys(((resource, each.id) for resource, each in declared), 0))
    longest = {(resource, each.id): 0.0 for resource, each in declared if each.kind is not HandlerKind.DAEMON}
    now = executor.clock()
    for call in [call for calls in list(executor.running.values()) for call in list(calls)]:
        if call.target and call.running_since and (key := (call.target.resource.name, call.id)) in counts:
            counts[key] += 1
            if key in longest:
                longest[key] = max(longest[key], now - call.running_since)
    labels = ("resource", "handler")
    yield gauge("hookop_handlers_running", "Calls that are under way.", labels, counts)
    yield gauge("hookop_handler_longest_running_seconds", "How long the oldest has run; not daemons.", labels, longest)


def _innermost(calls: list[Call]) -> Iterator[Call]:
    """A daemon is meant to run for long, and a parent only waits for its sub-handler."""
    parents = {
        call.id.removesuffix(f"/{call.declaration.id}") for call in calls if call.declaration.kind is HandlerKind.SUB
    }
    return (call for call in calls if call.declaration.kind is not HandlerKind.DAEMON and call.id not in parents)


def _say(call: Call, seconds: float, *, first: bool) -> None:
    stack = call.stack()
    at = frames.where(stack)
    inside = f", inside {stack[-1]}" if at and not stack[-1].is_own else ""
    news = f"has been running for {math.floor(seconds)}s" + (f", at {at}{inside}" if at else "")
    call.logger().warning("%s %s", "It" if call.target else f"The {call.reason} handler {call.id!r}", news)
    if first and call.target and call.executor.post_event:
        call.executor.post_event(call.target.body, "Warning", "HandlerSlow", f"{call.id} {news}")
