"""What `hookop watch` has in place of handlers: the plan that it learns from the server."""

import asyncio
from collections.abc import Sequence

from hookop.assembly import OutdatedAssemblyError
from hookop.children.owned import OwnedKinds
from hookop.controller.reflector import Timing
from hookop.controller.scope import WatchScope
from hookop.core.copying import replace
from hookop.core.resources import Resource, Selector
from hookop.kube.retry import backoff
from hookop.logs import log
from hookop.part import Part
from hookop.protocol import Named, NoReplyError, WatchPlan
from hookop.remote.client import RemoteReconciler
from hookop.tasks import within

# How soon a restart of the server is noticed while nothing else happens.
_POLL_SECONDS = 1.0


class PlanFollower(Part):
    """Ends the assembly when the server is another process, which needs to hear of every object again."""

    def __init__(self, remote: RemoteReconciler, plan: WatchPlan) -> None:
        self._remote, self._plan = remote, plan

    async def run(self) -> None:
        await next_plan(self._remote, self._plan)
        log.info("Another process answers at %s, or it has more kinds; listing everything again", self._remote.url)
        raise OutdatedAssemblyError


async def next_plan(remote: RemoteReconciler, known: WatchPlan | None) -> WatchPlan:
    """The server's plan, once it has another than `known`."""
    failures, complaint = 0, None
    while True:
        remote.doubted.clear()
        try:
            plan = await remote.plan()
        except NoReplyError as error:
            if str(error) != complaint:
                log.warning("Waiting for the server: %s", complaint := str(error))
            await asyncio.sleep(backoff(failures := failures + 1, 0.1, 2 * _POLL_SECONDS, error))
            continue
        if plan != known:
            return plan
        if complaint:
            log.info("The server answers again")
        failures, complaint = 0, None
        await within(_POLL_SECONDS, remote.doubted.wait())


def missing_kinds(plan: WatchPlan, served: Sequence[Resource]) -> list[Selector]:
    selectors = (_selector(each) for kind in plan.kinds for each in (kind, *kind.children, *kind.related))
    return [selector for selector in selectors if not selector.select(served)]


def resolved(plan: WatchPlan, served: Sequence[Resource]) -> tuple[WatchScope, list[OwnedKinds]]:
    def resource(name: Named) -> Resource:
        return _selector(name).select(served)[0]

    owned = [
        OwnedKinds(
            resource(kind),
            {resource(c): c.strategy for c in kind.children},
            [*map(resource, kind.related)],
            kind.reads_children,
        )
        for kind in plan.kinds
        if kind.synced
    ]
    kinds, timing = [*map(resource, plan.kinds)], Timing(plan.watch_timeout, plan.watch_silence, plan.page_size)
    scope = WatchScope(kinds, plan.namespaces, plan.concurrency, timing, written=kinds, capped=plan.capped)
    return replace(scope, selectors=lambda kind: plan.selectors.get(kind.name, {})), owned


def _selector(name: Named) -> Selector:
    group, _, version = name.api_version.rpartition("/")
    return Selector(group=group, version=version, plural=name.resource)
