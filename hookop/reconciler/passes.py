"""A pass: the due handlers of one object, in order, on one frozen snapshot (rule 3)."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Sequence

from hookop.core.baseline import digest
from hookop.core.conditions import patched, resolved
from hookop.core.declarations import Reason
from hookop.core.documents import Object, Path, leaves, lookup
from hookop.core.ledger import Ledger
from hookop.core.planner import Plan
from hookop.core.snapshot import Snapshot
from hookop.handlers.catalog import Handler
from hookop.kube.client import Client
from hookop.kube.errors import KubeError
from hookop.reconciler.matcher import Matcher
from hookop.reconciler.outbox import Outbox, Sender
from hookop.reconciler.runs import HandlerRun

NOUNS = {
    Reason.CREATE: "Creation",
    Reason.UPDATE: "Update",
    Reason.DELETE: "Deletion",
    Reason.RESUME: "Resume",
}


def overlaps(path: Path, others: Iterable[Path]) -> bool:
    """Whether it is one of the others, lies inside one or holds one."""
    return any(path[: len(other)] == other or other[: len(path)] == path for other in others)


class Pass:
    """It starts when it is made. With a `client`, status is read afresh between handlers.

    One of the `backlog`, for an object that nobody has just edited, lets others have a thread first.
    """

    def __init__(
        self,
        plan: Plan[Handler],
        matcher: Matcher,
        outbox: Outbox,
        check_patch: Callable[[Object], None],
        client: Client | None,
        wake: Callable[[], None],
        *,
        backlog: bool,
        on_run_end: Callable[[str], None] | None,
        dropped: Sequence[str],
    ) -> None:
        self.executor, self.target, self.matcher = matcher.executor, matcher.target, matcher
        self.snapshot: Snapshot = matcher.snapshot
        self.plan, self.ledger = plan, Ledger(self.snapshot, plan)
        self.began = self.executor.clock()
        self.abandoned = self.in_line = False
        self.reported = False
        """A reply has said that it is running, and no other call may come until it says so."""
        self._wake, self._backlog, self._on_run_end = wake, backlog, on_run_end
        self._place: asyncio.Future[bool] | None = None
        """Its last in the line for a thread."""
        self.finished: tuple[str, ...] = ()
        """The ids of the handlers that it has run."""
        self.patched_paths: set[Path] = set()
        self.conflicts: list[Path] = []
        self._dropped = dropped
        self._outbox, self._check_patch, self._client = outbox, check_patch, client
        self.patched = self.snapshot.body
        self._statuses: list[Object] = []
        self._deadline: asyncio.TimerHandle | None = None
        tracer = self.executor.tracer
        work = tracer.run_pass(self.target.resource, self.snapshot, self._run) if tracer else self._run()
        self.task = asyncio.create_task(work)

    def send(self, patch: Object, sender: Sender) -> None:
        self._check_patch(patch)
        self._outbox.add(patch, (self.snapshot.body, self.patched), sender)  # it may replace the pass's own
        self.patched_paths |= {path for path, _ in leaves(resolved(self.patched, patch)) if path}
        self.patched, body = patched(self.patched, patch), self.target.body
        if "status" in patch:
            self._statuses.append({"status": patch["status"]})
            body = patched(body, self._statuses[-1])
        self.target = self.target.with_body(body, self.patched)

    def is_futile(self, patch: Object, *, repeat: bool) -> bool:
        """Whether storing it would leave the object as it is."""
        return patched(self.patched, patch) == self.patched or (repeat and digest("", patch) in self._dropped)

    def dropped_from(self, stored: Object) -> list[str]:
        """The digests of its patches to status of which fields are missing, though they have been written."""

        def lacks(patch: Object) -> bool:
            differing = [path for path, value in leaves(resolved(stored, patch)) if lookup(stored, path) != value]
            return bool(differing) and all(lookup(stored, path) is None for path in differing)

        return [digest("", each) for each in self._statuses if lacks(each)]

    def disown(self, paths: Sequence[Path]) -> None:
        """Someone else has edited these fields, so what is there is no echo of the pass's patches."""
        self.conflicts += paths
        self.patched_paths = {each for each in self.patched_paths if not overlaps(each, paths)}

    def moved_on(self) -> None:
        if self.reported:
            self.reported = False
            self._wake()

    def hurry(self) -> None:
        """Its object has been edited since it began."""
        self._backlog = False
        if self._place:
            self.executor.threads.line.promote(self._place)

    def abandon(self, grace: float | None) -> None:
        """Start no more handlers. After `grace` seconds, cancel the running one if it is async."""
        self.abandoned = True
        if self._place and not self._place.done():
            self._place.set_result(False)
        if grace is not None and self._deadline is None and not self.task.done():
            self._deadline = asyncio.get_running_loop().call_later(grace, self.task.cancel)

    async def _run(self) -> None:
        try:
            if manner := self.executor.manner:
                for reason in self.plan.involved:
                    manner.cycle_began(self.target, reason)
            for place, run in enumerate(self.plan.runs):
                if place and self._client:
                    await self._reread_status(self._client)
                if not (self.abandoned or self.matcher.chosen(run.handler, run.reason)[0].signature.is_async):
                    self._place = asyncio.get_running_loop().create_future()
                    self.in_line = True
                    await self.executor.threads.line.wait(self._place, backlog=self._backlog)
                    self.in_line = False
                if self.abandoned:
                    return
                try:
                    await HandlerRun(self, run).make()
                except asyncio.CancelledError:
                    logger = self.target.logger(handler=run.handler.id, seq=run.view.seq, outcome="cancelled")
                    logger.warning("Cancelled: its grace period is over")
                    raise
                self.finished += (run.handler.id,)
                if self._on_run_end:
                    self._on_run_end(run.handler.id)
                if self.patched_paths:
                    self.ledger.expect_echo(self.snapshot.with_body(self.patched))
            self._summarize()
        finally:
            if self._deadline:
                self._deadline.cancel()

    async def _reread_status(self, client: Client) -> None:
        metadata, fresh = self.snapshot.body["metadata"], None
        with contextlib.suppress(KubeError):
            fresh = await client.find(self.target.resource.url(metadata.get("namespace"), metadata["name"]))
        if fresh and fresh["metadata"]["uid"] == self.snapshot.uid and "status" in fresh:
            body = self.snapshot.body | {"status": fresh["status"]}
            for status in self._statuses:
                body = patched(body, status)
            self.target = self.target.with_body(body, self.patched)

    def _summarize(self) -> None:
        for reason in self.plan.involved:
            if (tally := self.ledger.tally(reason)).left:
                continue
            if self.executor.manner:
                self.executor.manner.cycle_ended(self.target, reason, tally)
            else:
                self.target.logger(seq=self.snapshot.seq).info("%s finished: %s", NOUNS[reason], tally)
