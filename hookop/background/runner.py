"""One timer or daemon of one object, from its start until it has stopped."""

import asyncio
import contextlib
import time
from dataclasses import replace
from typing import Any

from hookop.background.objects import BackgroundObject, Invocation
from hookop.core.documents import Object, TooDeepError
from hookop.core.progress import Attempts, State
from hookop.handlers.arguments import Arguments
from hookop.handlers.declarations import Declaration, HandlerKind
from hookop.handlers.execution import OwnThreads
from hookop.handlers.signatures import Signature
from hookop.handlers.stopper import DaemonStopped, Stopper
from hookop.handlers.stopper import DaemonStoppingReason as Why

_LIVE = ("body", "spec", "status", "meta", "labels", "annotations")
_REMINDER_SECONDS = 60


class Runner:
    def __init__(self, tracked: BackgroundObject, declaration: Declaration, body: Object) -> None:
        self.declaration, self.stopper = declaration, Stopper()
        self.failed = False
        self._tracked, self._options = tracked, declaration.options
        self._logger = self._invocation(body).logger()
        self._edited_at, self._edited = time.monotonic(), asyncio.Event()
        self._live: dict[str, dict[str, Any]] = {}
        self._work = asyncio.create_task(self._run())
        self.task = asyncio.create_task(self._supervise())
        """Done once the function has returned, or has been given up on."""

    def seen(self, body: Object, *, edited: bool) -> None:
        if edited:
            self._edited_at = time.monotonic()
            self._edited.set()
        if self._live:
            with contextlib.suppress(TooDeepError):
                fresh = Arguments(self._tracked.host.environment, self._tracked.subject(body))
                for name, view in self._live.items():
                    # Never cleared, as the daemon's thread may be reading it.
                    view.update(content := fresh[name])
                    for key in view.keys() - content.keys():
                        view.pop(key, None)

    def stop(self, why: Why) -> None:
        self.stopper.set(why)
        self._edited.set()

    async def _run(self) -> None:
        await self.stopper.sleep(self._initial_delay())
        await (self._tick() if self.declaration.kind is HandlerKind.TIMER else self._accompany())

    async def _accompany(self) -> None:
        attempts = Attempts()
        while attempts.unfinished and (body := self._body()):
            call = self._invocation(body, attempts)
            environment = call.arguments.environment
            call.arguments.environment = replace(environment, executor=environment.daemon_threads or OwnThreads())
            signature = self.declaration.signature
            with contextlib.suppress(TooDeepError):  # the call reports it
                self._live = {name: call.arguments[name] for name in _LIVE if signature.asks_for([name])}
            call.arguments = call.arguments.but(**self._live)
            attempts = await call.make()
            await self._rest(attempts.due - time.time() if attempts.due else 0)
        self.failed = attempts.state is State.FAILED

    async def _tick(self) -> None:
        attempts, interval, idle = Attempts(), self._options.get("interval"), self._options.get("idle")
        while True:
            while idle and not self.stopper.reason and (left := self._edited_at + idle - time.monotonic()) > 0:
                await self.stopper.sleep(left)
            if not (body := self._body()):
                return
            began = time.monotonic()
            self._edited.clear()
            outcome = await self._invocation(body, attempts).make()
            attempts = outcome if outcome.unfinished else Attempts()
            if outcome.due is not None:
                await self._rest(outcome.due - time.time())
            elif interval is not None:
                await self._rest(
                    interval - ((time.monotonic() - began) % interval if self._options.get("sharp") else 0)
                )
            elif idle is not None:
                await self._edited.wait()
            else:
                return

    async def _rest(self, seconds: float) -> None:
        """The next call sees what this one wrote, and writes that fail do not pile up."""
        until = time.monotonic() + seconds
        if self._tracked.changes:
            waits = [asyncio.create_task(self._tracked.stored()), asyncio.create_task(self.stopper.sleep(None))]
            try:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()
        await self.stopper.sleep(until - time.monotonic())

    async def _supervise(self) -> None:
        signalled = asyncio.create_task(self.stopper.sleep(None))
        try:
            await asyncio.wait([self._work, signalled], return_when=asyncio.FIRST_COMPLETED)
            await self._wind_down()
        finally:
            signalled.cancel()
            self._work.cancel()
            self.stopper.set(Why.DONE)

    async def _wind_down(self) -> None:
        signature, timeout = self.declaration.signature, self._options.get("cancellation_timeout")
        backoff, insist = self._options.get("cancellation_backoff"), timeout is not None
        if self.declaration.kind is HandlerKind.TIMER:
            backoff, insist = self._tracked.host.environment.settings.execution.cancellation_grace, True
        elif not signature.asks_for(["stopped"]):
            insist = True  # it cannot hear the signal
        if not self._work.done():
            self.stopper.set(Why.DAEMON_SIGNALLED)
        if await self._ends_within(backoff or 0):
            return
        if insist and signature.is_async:
            self.stopper.set(Why.DAEMON_CANCELLED)
            self._work.cancel()
        if timeout is None:
            while not await self._ends_within(self._options.get("cancellation_polling") or _REMINDER_SECONDS):
                self._logger.warning("It has been told to stop, and is still running")
        elif not await self._ends_within(timeout):
            self.stopper.set(Why.DAEMON_ABANDONED)
            self._logger.warning("Abandoned: it has not stopped within its cancellation_timeout of %gs", timeout)

    async def _ends_within(self, seconds: float) -> bool:
        # Even no time at all lets one that was waiting for the signal act on it.
        await asyncio.wait([self._work], timeout=max(seconds, 0.01))
        return self._work.done()

    def _body(self) -> Object | None:
        return None if self.stopper.reason else self._tracked.latest

    def _initial_delay(self) -> float:
        delay = self._options.get("initial_delay") or 0
        if not callable(delay):
            return float(delay)
        if not (body := self._body()):
            return 0
        try:
            return float(delay(**self._invocation(body).arguments.for_signature(Signature.of(delay))))
        except Exception as error:
            self._logger.error("Starting at once, since its initial_delay failed: %s", error, exc_info=error)
            return 0

    def _invocation(self, body: Object, attempts: Attempts | None = None) -> Invocation:
        subject, stopped = self._tracked.subject(body), DaemonStopped(self.stopper)
        return Invocation(self._tracked, self.declaration, subject, attempts, stopped=stopped)
