"""A pass: the due handlers of one object, in order, on one frozen snapshot (rule 3)."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from hookop.core.declarations import Reason
from hookop.core.documents import Object, Path, leaves, merged
from hookop.core.ledger import Ledger
from hookop.core.plan import Plan
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.errors import PermanentError
from hookop.handlers.arguments import Environment, HandlerObject
from hookop.handlers.catalog import Handler
from hookop.handlers.observer import Observer
from hookop.reconciler.matcher import Matcher
from hookop.reconciler.outbox import Outbox, Rejected
from hookop.reconciler.runs import Call

NOUNS = {
    Reason.CREATE: "Creation",
    Reason.UPDATE: "Update",
    Reason.DELETE: "Deletion",
    Reason.RESUME: "Resume",
}


@dataclass(frozen=True, slots=True)
class Services:
    """What a reconciler's passes need from the outside."""

    environment: Environment
    observer: Observer = field(default_factory=Observer)
    clock: Callable[[], float] = time.time
    read: Callable[[Resource, Object], Awaitable[Object | None]] | None = None
    """Fetches an object afresh; None if that fails."""
    under_way: dict[tuple[object, ...], "Pass"] = field(default_factory=dict)
    """The running passes, by their objects' names."""


class Pass:
    def __init__(
        self,
        services: Services,
        snapshot: Snapshot,
        subject: HandlerObject,
        plan: Plan[Handler],
        matcher: Matcher,
        outbox: Outbox,
        *,
        metadata_only: bool,
    ) -> None:
        self.environment, self.observer, self.clock = services.environment, services.observer, services.clock
        self.settings = services.environment.settings
        self.snapshot, self.subject, self.plan, self.matcher = snapshot, subject, plan, matcher
        self.ledger = Ledger(snapshot, plan)
        self.abandoned = False
        self.patched_paths: set[Path] = set()
        self._read, self._outbox, self._metadata_only = services.read, outbox, metadata_only
        self._patched = snapshot.body
        self._statuses: list[Object] = []
        self._deadline: asyncio.TimerHandle | None = None
        self._under_way = services.under_way
        self._under_way[name_of(snapshot.body)] = self
        self.task = asyncio.create_task(self._run())

    def scrub(self, text: str) -> str:
        """The text without the object's secret values, those that handlers have just set included."""
        return self.subject.with_body(self._patched).scrub(self.subject.scrub(text))

    def send(self, patch: Object, rejected: Rejected) -> None:
        paths = {path for path, _ in leaves(patch)}
        if self._metadata_only and (beyond := sorted(filter(_beyond_metacontroller, paths))):
            raise PermanentError(
                f"its patch sets {'.'.join(beyond[0])}, but Metacontroller stores only status, labels and annotations"
            )
        self._outbox.add(patch, rejected)
        self.patched_paths |= paths
        self._patched = merged(self._patched, patch)
        if "status" in patch:
            self._statuses.append({"status": patch["status"]})
            self.subject = self.subject.with_body(merged(self.subject.body, self._statuses[-1]))

    def abandon(self, grace: float | None) -> None:
        """Start no more handlers. After `grace` seconds, cancel the running one if it is async."""
        self.abandoned = True
        if grace is not None and self._deadline is None and not self.task.done():
            self._deadline = asyncio.get_running_loop().call_later(grace, self.task.cancel)

    async def _run(self) -> None:
        try:
            for place, run in enumerate(self.plan.runs):
                if place and self.settings.execution.reread_status:
                    await self._reread_status()
                if self.abandoned:
                    return
                try:
                    await Call(self, run).make()
                except asyncio.CancelledError:
                    logger = self.subject.logger(handler=run.handler.id, seq=run.view.seq, outcome="cancelled")
                    logger.warning("Cancelled: its grace period is over")
                    raise
                if self.patched_paths:
                    self.ledger.expect_echo(self.snapshot.with_body(self._patched))
            self._summarize()
        finally:
            del self._under_way[name_of(self.snapshot.body)]
            if self._deadline:
                self._deadline.cancel()

    async def _reread_status(self) -> None:
        fresh = await self._read(self.subject.resource, self.snapshot.body) if self._read else None
        if fresh and fresh["metadata"]["uid"] == self.snapshot.uid and "status" in fresh:
            body = self.snapshot.body | {"status": fresh["status"]}
            for status in self._statuses:
                body = merged(body, status)
            self.subject = self.subject.with_body(body)

    def _summarize(self) -> None:
        for reason in self.plan.involved:
            if not (tally := self.ledger.tally(reason)).left:
                self.subject.logger(seq=self.snapshot.seq).info("%s finished: %s", NOUNS[reason], tally)


def name_of(body: Object) -> tuple[object, ...]:
    return body.get("apiVersion"), body.get("kind"), body["metadata"].get("namespace"), body["metadata"].get("name")


def _beyond_metacontroller(path: Path) -> bool:
    return path[:1] != ("status",) and path[:2] not in (("metadata", "labels"), ("metadata", "annotations"))
