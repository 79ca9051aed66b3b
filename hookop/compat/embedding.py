"""kopf's ways of running an operator from a program."""

import asyncio
import contextlib
import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from hookop.compat.namesakes import settle_namesakes
from hookop.compat.notices import IN_ORDER, LEASE, no_effect
from hookop.compat.servers import ANY_PORT
from hookop.compat.settings import OperatorSettings
from hookop.handlers.declarations import check_options
from hookop.handlers.registry import OperatorRegistry, get_default_registry
from hookop.manager.embedded import Flag, run_between, until_signalled
from hookop.options import Flags, Options

if TYPE_CHECKING:
    from hookop.manager.manager import Manager

_INSTEAD = {
    "lifecycle": IN_ORDER,
    "identity": LEASE,
    "vault": "return a ConnectionInfo from an on.login handler",
    **dict.fromkeys(("indexers", "memories", "insights"), "it is one of kopf's internals"),
}


def build(
    registry: OperatorRegistry,
    options: Options,
    *,
    settings: OperatorSettings | None = None,
    memo: Any = None,
    liveness_endpoint: str | None = None,
    peering_name: str | None = None,
    priority: int | None = None,
    given: Collection[str] = (),
) -> "Manager":
    from hookop.compat.dialect import Kopf
    from hookop.compat.liveness import Endpoint
    from hookop.manager.manager import Manager

    settle_namesakes(registry)
    settings = settings or OperatorSettings()
    if peering_name is not None:
        settings.peering.name, settings.peering.mandatory = peering_name, True
    if priority is not None:
        settings.peering.priority = priority
    dialect = Kopf(registry, settings, Endpoint.parse(liveness_endpoint) if liveness_endpoint else None, given)
    return Manager(registry, options, settings=settings, memo=memo, dialect=dialect)


async def spawn_tasks(
    *,
    registry: OperatorRegistry | None = None,
    standalone: bool | None = None,
    clusterwide: bool = False,
    namespaces: Collection[str] = (),
    namespace: str | None = None,
    stop_flag: Flag | None = None,
    ready_flag: Flag | None = None,
    **more: Any,
) -> list[asyncio.Task[None]]:
    """In the main thread, SIGTERM and Ctrl-C stop it. It takes the keywords of `hookop.operator` too."""
    known = ("settings", "memo", "liveness_endpoint", "peering_name", "priority")
    check_options("kopf.operator", more, [*known, *_INSTEAD, *Flags.__annotations__])
    flags = {key: more.pop(key) for key in Flags.__annotations__ if key in more}
    if name := os.environ.get("KOPF_RUN_NAME"):  # for a program that is not to be changed
        flags.setdefault("name", name)
    for name, instead in _INSTEAD.items():
        if more.pop(name, None) is not None:
            no_effect(f"kopf.operator({name}=)", instead)
    watched = [namespaces] if isinstance(namespaces, str) else [*namespaces, *filter(None, [namespace])]
    if watched and clusterwide:
        raise TypeError("Give namespaces or clusterwide=True, not both.")
    options = Options(namespaces=watched, standalone=bool(standalone), **{"listen": ANY_PORT, **flags})
    built = build(registry or get_default_registry(), options, given=flags, **more)
    return [asyncio.create_task(until_signalled(run_between(built, stop_flag, ready_flag)))]


async def run_tasks(root_tasks: Collection[asyncio.Task[Any]], *, ignored: Collection[Any] = ()) -> None:
    """Wait for one task to end, then end the others. No further tasks are touched, so none need be `ignored`."""
    try:
        await asyncio.wait(root_tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in root_tasks:
            task.cancel()
        await asyncio.wait(root_tasks)
    for task in root_tasks:
        if not task.cancelled():
            task.result()


async def operator(**options: Any) -> None:
    await run_tasks(await spawn_tasks(**options))


def run(*, loop: asyncio.AbstractEventLoop | None = None, **options: Any) -> None:
    with contextlib.suppress(asyncio.CancelledError):
        (loop.run_until_complete if loop else asyncio.run)(operator(**options))
