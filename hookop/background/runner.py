"""One timer or daemon of one object, from its start until it has stopped."""

import asyncio
import contextlib
import time
from typing import Any

from hookop.background.objects import BackgroundObject
from hookop.core.documents import Object, TooDeepError
from hookop.core.progress import Attempts, State
from hookop.handlers.declarations import Declaration
from hookop.handlers.execution import Call
from hookop.handlers.failures import from_users_code, is_ctrl_c
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.signatures import Signature
from hookop.handlers.stopper import DaemonStopped, Stopper
from hookop.handlers.stopper import DaemonStoppingReason as Why

_LIVE = ("body", "spec", "status", "meta", "labels", "annotations")
_REMINDER_SECONDS = 60


class Runner:
    def __init__(self, target: BackgroundObject, declaration: Declaration, body: Object) -> None:
        self.declaration, self.stopper = declaration, Stopper()
        self.failed = self._held = False
        self._target, self._schedule = target, declaration.schedule
        first = self._call(body)
        self._logger, self._settings = first.logger(), first.executor.settings
        self._edited_at, self._edited = time.monotonic(), asyncio.Event()
        self._live: dict[str, dict[str, Any]] = {}
        self._shown = first.about
        self._released = asyncio.Event()

    async def run(self) -> None:
        """Returns once the function has, or has been given up on."""
        work = asyncio.create_task(self._work())
        signalled = asyncio.create_task(self.stopper.sleep(None))
        try:
            await asyncio.wait([work, signalled], return_when=asyncio.FIRST_COMPLETED)
            await self._wind_down(work)
        finally:
            signalled.cancel()
            work.cancel()
            self.stopper.set(Why.DONE)

    def seen(self, body: Object, *, edited: bool) -> None:
        if edited:
            self._edited_at = time.monotonic()
            self._edited.set()
        if self._live:
            with contextlib.suppress(TooDeepError):
                fresh = self._call(body)
                self._shown.keep_secret(body)
                for name, view in self._live.items():
                    # Never cleared, as the daemon's thread may be reading it.
                    view.update(content := fresh[name])
                    for key in view.keys() - content.keys():
                        view.pop(key, None)

    def stop(self, why: Why) -> None:
        self.stopper.set(why)
        self._edited.set()
        self._released.set()

    def pause(self) -> None:
        """A daemon stops. A timer only holds its next call, as a new one would not know when that is due."""
        if self.declaration.kind is HandlerKind.DAEMON:
            self.stop(Why.RESOURCE_PAUSED)
        else:
            self._held = True

    def release(self) -> None:
        """The object is not paused, and the filters have been asked about it."""
        self._held = False
        self._released.set()

    async def _work(self) -> None:
        await self.stopper.sleep(self._initial_delay())
        await (self._run_timer() if self.declaration.kind is HandlerKind.TIMER else self._run_daemon())

    async def _run_daemon(self) -> None:
        attempts = Attempts()
        while attempts.unfinished and (body := self._body()):
            call = self._call(body, attempts)
            signature = self.declaration.signature
            with contextlib.suppress(TooDeepError):  # the call reports it
                self._live = {name: call[name] for name in _LIVE if signature.asks_for([name])}
            call.own |= self._live
            self._shown = call.about
            attempts = (await self._target.execute(call)).attempts
            await self._rest(attempts.due - time.time() if attempts.due else 0)
        self.failed = attempts.state is State.FAILED

    async def _run_timer(self) -> None:
        attempts, interval, idle = Attempts(), self._schedule.interval, self._schedule.idle
        while True:
            while idle and not self.stopper.reason and (left := self._edited_at + idle - time.monotonic()) > 0:
                await self.stopper.sleep(left)
            async with self._target.slot(self.declaration):
                if not (body := self._body()):
                    return
                began, outcome = time.monotonic(), None
                if not (self._held or self._target.is_paused(body)):
                    self._edited.clear()
                    outcome = (await self._target.execute(self._call(body, attempts))).attempts
            if outcome is None:
                self._released.clear()
                await self._released.wait()
                continue
            attempts = outcome if outcome.unfinished else Attempts()
            if outcome.due is not None:
                await self._rest(outcome.due - time.time())
            elif interval is not None:
                await self._rest(interval - ((time.monotonic() - began) % interval if self._schedule.sharp else 0))
            elif idle is not None:
                await self._edited.wait()
            else:
                return

    async def _rest(self, seconds: float) -> None:
        """The next call sees what this one wrote, and writes that fail do not pile up."""
        until = time.monotonic() + seconds
        if self._target.changes:
            waits = [asyncio.create_task(self._target.stored()), asyncio.create_task(self.stopper.sleep(None))]
            try:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()
        await self.stopper.sleep(until - time.monotonic())

    async def _wind_down(self, work: asyncio.Task[None]) -> None:
        signature, timeout = self.declaration.signature, self._schedule.cancellation_timeout
        backoff, insist = self._schedule.cancellation_backoff, timeout is not None
        if self.declaration.kind is HandlerKind.TIMER:
            backoff, insist = self._settings.execution.cancellation_grace, True
        elif not signature.asks_for(["stopped"]):
            insist = True  # it cannot hear the signal
        if not work.done():
            self.stopper.set(Why.DAEMON_SIGNALLED)
        if await _ends_within(work, backoff or 0):
            return
        if insist and signature.is_async:
            self.stopper.set(Why.DAEMON_CANCELLED)
            work.cancel()
        if timeout is None:
            while not await _ends_within(work, self._schedule.cancellation_polling or _REMINDER_SECONDS):
                self._logger.warning("It has been told to stop, and is still running")
        elif not await _ends_within(work, timeout):
            self.stopper.set(Why.DAEMON_ABANDONED)
            self._logger.warning("Abandoned: it has not stopped within its cancellation_timeout of %gs", timeout)

    def _body(self) -> Object | None:
        return None if self.stopper.reason else self._target.latest

    def _initial_delay(self) -> float:
        delay = self._schedule.initial_delay or 0
        if not isinstance(delay, Signature):
            return float(delay)
        if not (body := self._body()):
            return 0
        try:
            return float(delay.fn(**self._call(body).for_signature(delay)))
        except BaseException as error:
            if is_ctrl_c(error):
                raise
            self._logger.error(
                "Starting at once, since its initial_delay failed: %s", error, exc_info=from_users_code(error)
            )
            return 0

    def _call(self, body: Object, attempts: Attempts | None = None) -> Call:
        return self._target.call(self.declaration, body, attempts, stopped=DaemonStopped(self.stopper))


async def _ends_within(work: asyncio.Task[None], seconds: float) -> bool:
    # Even no time at all lets one that was waiting for the signal act on it.
    await asyncio.wait([work], timeout=max(seconds, 0.01))
    return work.done()
