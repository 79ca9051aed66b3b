"""What handlers outside a pass know of one object, and how they call a function for it."""

import asyncio
import copy
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hookop.core import retries
from hookop.core.documents import Object, Path, TooDeepError, merged
from hookop.core.progress import Attempts, State
from hookop.core.resources import Resource
from hookop.errors import PermanentError
from hookop.handlers.arguments import Arguments, Environment, HandlerObject, Lazy
from hookop.handlers.catalog import ResourceHandlers
from hookop.handlers.declarations import Declaration, HandlerKind
from hookop.handlers.execution import ErrorsMode, Failure, attempt_arguments, invoke, is_own_failure
from hookop.handlers.observer import Attempt, Observer
from hookop.handlers.types import Patch
from hookop.logs import ObjectLogger
from hookop.protocol import Change, LoopReport
from hookop.reconciler.outbox import Outbox, applied, own_patch, result_patch


@dataclass(frozen=True, slots=True)
class Host:
    """What these handlers need of the loop."""

    environment: Environment
    observer: Observer
    redact: Callable[[Object], Sequence[Path]]
    latest: Callable[[Resource, Object], Object | None]
    """The cached state of the object that has this metadata; None once it is gone."""
    wake: Callable[[Resource, Object], None]
    """Has the object reconciled, which is when its changes are written."""


class BackgroundObject:
    """One object, from its first event to its last."""

    def __init__(self, host: Host, handlers: ResourceHandlers, body: Object) -> None:
        self.host, self.handlers, self.resource = host, handlers, handlers.resource
        self.uid: str = body["metadata"]["uid"]
        self.memo = copy.copy(host.environment.memo)
        self.gone = False
        # No more than finds it in the cache, which keeps it in a fraction of the memory.
        self._handle = {"metadata": {key: body["metadata"].get(key) for key in ("namespace", "name", "uid")}}
        self._outbox = Outbox()
        self._emptied: asyncio.Event | None = None

    @property
    def latest(self) -> Object | None:
        return None if self.gone else self.host.latest(self.resource, self._handle)

    @property
    def changes(self) -> list[Change]:
        return self._outbox.changes

    def wake(self) -> None:
        if not self.gone:
            self.host.wake(self.resource, self._handle)

    def subject(self, body: Object) -> HandlerObject:
        return HandlerObject(body, self.resource, lambda: self.memo, self.host.redact(body))

    def send(self, patch: Object, logger: ObjectLogger, *, only_news: bool) -> None:
        if not patch or (latest := self.latest) is None:
            return
        # A timer mostly finds what it found last time, and that is not worth a request.
        if only_news and merged(expected := applied(latest, self.changes), patch) == expected:
            return
        self._outbox.add(patch, lambda why: logger.error("The API server rejected its result or patch: %s", why))
        self.wake()

    def settle(self, report: LoopReport) -> None:
        self._outbox.settle(report)
        if self._emptied and (self.gone or not self._outbox):
            self._emptied.set()
            self._emptied = None

    async def stored(self) -> None:
        """Return when nothing is left to write."""
        if self._outbox and not self.gone:
            self._emptied = self._emptied or asyncio.Event()
            await self._emptied.wait()

    def forget(self) -> None:
        self.gone = True
        self.settle(LoopReport())


class Invocation:
    """One handler and one state of one object."""

    def __init__(
        self,
        tracked: BackgroundObject,
        declaration: Declaration,
        subject: HandlerObject,
        attempts: Attempts | None = None,
        **own: Any,
    ) -> None:
        self._tracked, self._declaration, self._subject = tracked, declaration, subject
        self._attempts, self._patch = retries.begun(attempts or Attempts(), time.time()), Patch()
        self.arguments = Arguments(
            tracked.host.environment,
            subject,
            param=declaration.param,
            logger=Lazy(self.logger),
            **({} if declaration.kind is HandlerKind.INDEX else {"patch": self._patch}),
            **attempt_arguments(self._attempts, time.time()),
            **own,
        )
        self.result: Any = None

    def logger(self, **fields: Any) -> ObjectLogger:
        return self._subject.logger(handler=self._declaration.id, reason=self._declaration.kind, **fields)

    def matches(self) -> bool | None:
        """None where a filter raised."""
        try:
            return self._declaration.matches(self.arguments)
        except Exception as error:
            self.logger().error("One of its filters failed: %s", error, exc_info=error)
            return None

    async def make(self) -> Attempts:
        """Call the function, and queue its result and patch. The outcome says whether, and when, to try again."""
        declaration, began, failure = self._declaration, time.time(), None
        try:
            try:
                self.result = await invoke(declaration.signature, self.arguments)
            finally:
                self._send(own_patch(self._patch))
            if declaration.kind is not HandlerKind.INDEX:
                self._send(result_patch(declaration.id, self.result))
        except BaseException as error:
            if not is_own_failure(error):
                raise
            cause = PermanentError(error) if isinstance(error, TooDeepError) else error
            failure = Failure.of(
                cause, declaration.policy, self.arguments.environment.settings.execution.default_backoff
            )
        outcome = self._outcome(failure)
        self._report(outcome, failure, time.time() - began)
        return outcome

    def _send(self, patch: Object) -> None:
        if patch:
            self._tracked.send(patch, self.logger(), only_news=self._declaration.kind is not HandlerKind.DAEMON)

    def _outcome(self, failure: Failure | None) -> Attempts:
        policy = self._declaration.policy
        if failure is None or (failure.unexpected and policy.errors is ErrorsMode.IGNORED):
            return retries.succeeded(self._attempts, time.time())
        delay = None if self._declaration.kind is HandlerKind.EVENT else failure.delay
        return retries.failed(self._attempts, self._subject.scrub(failure.message), delay, policy.limits, time.time())

    def _report(self, outcome: Attempts, failure: Failure | None, seconds: float) -> None:
        level, message = logging.DEBUG, f"Succeeded in {seconds:.3f}s"
        if outcome.state is State.FAILED:
            level, message = logging.ERROR, f"Failed: {outcome.error}"
        elif failure and outcome.due is not None:
            level = logging.ERROR if failure.unexpected else logging.WARNING
            message = f"Next try in {max(0.0, outcome.due - time.time()):.3g}s: {outcome.error}"
        elif failure:
            level, message = logging.WARNING, f"Failed, which is ignored: {failure.message}"
        self.logger(outcome=outcome.state).log(level, "%s", message, exc_info=failure and failure.unexpected)
        declaration, subject = self._declaration, self._subject
        attempt = Attempt(subject.resource, subject.body, declaration.id, declaration.kind, 0, seconds, outcome)
        self._tracked.host.observer.attempted(attempt)
        if self._tracked.gone:  # the observer has been told so already, and would now remember it for good
            self._tracked.host.observer.forgotten(self._tracked.uid)
