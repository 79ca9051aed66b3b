"""What event handlers, timers and daemons know of one object, and how their results reach it."""

import asyncio
from typing import Any

from hookop.assembly import Context
from hookop.controller.store import Key
from hookop.core.documents import Object, merged
from hookop.core.progress import Attempts
from hookop.handlers.catalog import ResourceHandlers
from hookop.handlers.declarations import Declaration
from hookop.handlers.execution import Call, Outcome
from hookop.handlers.patches import result_patch
from hookop.protocol import Change, LoopReport, applied
from hookop.reconciler.outbox import Outbox


class BackgroundObject:
    """One object, from its first event to its last."""

    def __init__(self, context: Context, handlers: ResourceHandlers, key: Key, uid: str) -> None:
        self._context, self.handlers, self.key, self.uid = context, handlers, key, uid
        context.executor.memos.track(uid)
        self._memo = context.executor.memos.of(uid)  # held here, as the handler of its last event comes after its end
        self._gone = False
        self._outbox = Outbox()
        self._emptied: asyncio.Event | None = None

    @property
    def latest(self) -> Object | None:
        entry = None if self._gone else self._context.informers.handled[self.key.resource].store.get(self.key, self.uid)
        return entry.body if entry else None

    @property
    def changes(self) -> list[Change]:
        return self._outbox.changes

    def wake(self) -> None:
        """Have it reconciled, which is when its changes are written."""
        if not self._gone:
            self._context.queue.add(self.key)

    def call(self, declaration: Declaration, body: Object, attempts: Attempts | None = None, **own: Any) -> Call:
        executor = self._context.executor
        return Call(executor, declaration, executor.target(self.key.resource, body, memo=self._memo), attempts, **own)

    async def execute(self, call: Call) -> Outcome:
        """Make the call, and queue its patch and result."""

        def keep(patch: Object, result: Any) -> None:
            for each in filter(None, (patch, result_patch(call.declaration.id, result))):
                self._send(each, call)

        return await call.execute(keep)

    def settle(self, report: LoopReport) -> None:
        self._outbox.settle(report)
        if self._emptied and (self._gone or not self._outbox):
            self._emptied.set()
            self._emptied = None

    async def stored(self) -> None:
        """Return when nothing is left to write."""
        if self._outbox and not self._gone:
            self._emptied = self._emptied or asyncio.Event()
            await self._emptied.wait()

    def forget(self) -> None:
        self._gone = True
        self._context.executor.memos.forget(self.uid)
        self.settle(LoopReport())

    def _send(self, patch: Object, call: Call) -> None:
        if (latest := self.latest) is None:
            return
        # A timer mostly finds what it found last time, and that is not worth a request.
        if call.declaration.traits.recurring and merged(expected := applied(latest, self.changes), patch) == expected:
            return
        self._outbox.add(patch, lambda why: call.logger().error("The API server rejected its result or patch: %s", why))
        self.wake()
