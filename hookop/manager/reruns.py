"""What a replica that has lost the Lease asks of the next leader, as its handlers may have acted on an older spec."""

import asyncio
from collections.abc import Collection

from hookop.assembly import Context
from hookop.controller.store import Key
from hookop.core.declarations import Reason
from hookop.election.tenure import Run
from hookop.errors import RequestError
from hookop.kube.client import Client
from hookop.kube.errors import KubeError
from hookop.kube.retry import backoff
from hookop.logs import log
from hookop.status.inspector import Inspector

_AT_ONCE = 16


async def ask_for_reruns(context: Context, client: Client, runs: Collection[Run]) -> None:
    """It tries until it is cancelled, and then names the objects that are left."""
    left: dict[Key, set[str]] = {}
    for key, handler in runs:
        left.setdefault(key, set()).add(handler)
    turns = asyncio.Semaphore(_AT_ONCE)

    async def ask(key: Key) -> None:
        failures = 0
        while key in left:
            try:
                async with turns:
                    await _trigger(context, client, key, left[key])
                log.info("Asked the next leader to handle %s again", _title(key))
                del left[key]
            except RequestError as error:
                log.warning(
                    "A handler may have acted late on %s, and cannot be asked for again: %s", _title(key), error
                )
                del left[key]
            except KubeError:
                await asyncio.sleep(backoff(failures := failures + 1, 0.1, 2))

    try:
        await asyncio.gather(*map(ask, list(left)))
    finally:
        for key in left:
            log.error("A handler may have acted on an older spec. Run: hookop trigger %s", _title(key))


async def _trigger(context: Context, client: Client, key: Key, ran: set[str]) -> None:
    """By name and not by uid: a late act is as bad for a namesake."""
    handlers = context.catalog.for_resource(key.resource)
    assert handlers
    declared = handlers.changing
    reasons = {reason for handler in declared if handler.id in ran for reason in handler.reasons}
    # A late act may undo any update handler's work, and a late cleanup a namesake's creation too.
    undone = {Reason.UPDATE, Reason.CREATE} if Reason.DELETE in reasons else {Reason.UPDATE} if reasons else set()
    ids = sorted(ran | {handler.id for handler in declared if not undone.isdisjoint(handler.reasons)})
    inspector = Inspector(client, context.identity, key.resource, handlers)
    try:
        await inspector.trigger(key.namespace, key.name, ids)
    except RequestError as error:
        if error.status != 422:
            raise
        await inspector.trigger(key.namespace, key.name, ())  # an id that no trigger can spell


def _title(key: Key) -> str:
    return f"{key.resource}/{key.name}" + (f" -n {key.namespace}" if key.namespace else "")
