"""What must be so before an operator starts, with a message for each thing that is not."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from hookop.controller.scope import WatchScope
from hookop.core.resources import Resource
from hookop.errors import OperatorError
from hookop.handlers.catalog import Catalog
from hookop.handlers.registry import OperatorRegistry
from hookop.kube import access
from hookop.kube.access import Permission
from hookop.kube.client import Client
from hookop.kube.discovery import discover
from hookop.kube.errors import ApiError, KubeError, backoff
from hookop.logs import log

T = TypeVar("T")

_REMINDER_POLLS = 30


async def first_contact(client: Client) -> None:
    """An address or a token that is wrong from the start is reported at once; later trouble is waited out."""
    server = client.credentials.server
    try:
        await client.get("/api")
    except ApiError as error:
        if error.code in (401, 403):
            raise OperatorError(f"The cluster at {server} does not accept these credentials: {error}") from None
        if not error.transient:
            raise OperatorError(f"{server} does not answer as a Kubernetes API server: {error}") from None
    except KubeError as error:
        raise OperatorError(f"Cannot reach the cluster at {error}") from None


async def retry_transient(what: str, request: Callable[[], Awaitable[T]]) -> T:
    """Wait out the server's trouble. A refusal is final."""
    failures = 0
    while True:
        try:
            return await request()
        except KubeError as error:
            if isinstance(error, ApiError) and not error.transient:
                raise OperatorError(f"Cannot {what}: {error}") from None
            delay = backoff(failures := failures + 1, 0.5, 10, error)
            log.warning("Cannot %s; next try in %.1fs: %s", what, delay, error)
            await asyncio.sleep(delay)


async def wait_for_kinds(client: Client, registry: OperatorRegistry) -> Catalog:
    served = await until_served(client, lambda now: Catalog.of(registry, now).missing, " No handler runs until then.")
    return Catalog.of(registry, served)


async def until_served(
    client: Client, missing_from: Callable[[list[Resource]], Sequence[object]], remark: str = ""
) -> list[Resource]:
    """All that the cluster serves, once nothing is missing from it."""
    polls = 0
    while True:
        served = await retry_transient("discover the cluster's kinds", lambda: discover(client))
        if not (missing := missing_from(served)):
            return served
        if polls % _REMINDER_POLLS == 0:
            names = ", ".join(map(str, missing))
            log.warning("Waiting for the cluster to serve %s: is its CRD installed?%s", names, remark)
        await asyncio.sleep(backoff(polls := polls + 1, 0.1, 2))


def needed_to_watch(coverage: WatchScope, written: Callable[[Resource], bool]) -> Iterator[Permission]:
    for resource in coverage.resources:
        yield from needed_on(resource, ("list", "watch", *(("get", "patch") if written(resource) else ())), coverage)


def needed_on(resource: Resource, verbs: Sequence[str], coverage: WatchScope) -> Iterator[Permission]:
    for namespace in coverage.watched_namespaces(resource):
        for verb in verbs:
            # With globs the watch is cluster-wide, but the writes are not.
            if verb in ("list", "watch") or not (coverage.has_globs and resource.namespaced):
                yield Permission(verb, resource.group, resource.plural, namespace)


async def require(client: Client, permissions: Iterable[Permission]) -> None:
    wanted = list(dict.fromkeys(permissions))
    verbs: dict[str, list[str]] = {}
    for permission in await retry_transient("check permissions", lambda: access.lacking(client, wanted)):
        verbs.setdefault(permission.target, []).append(permission.verb)
    if verbs:
        missing = "; ".join(f"{', '.join(names)} {target}" for target, names in verbs.items())
        raise OperatorError(f"The operator lacks permission to: {missing}.")
