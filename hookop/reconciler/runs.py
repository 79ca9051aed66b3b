"""One planned run of a handler, with its sub-handlers."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hookop.core import retries
from hookop.core.declarations import Reason
from hookop.core.documents import Object, lookup
from hookop.core.plan import Run
from hookop.core.progress import Attempts, State
from hookop.core.snapshot import View
from hookop.errors import DeclarationError, PermanentError
from hookop.handlers.arguments import Arguments, Lazy
from hookop.handlers.catalog import Handler
from hookop.handlers.declarations import Declaration, HandlerKind
from hookop.handlers.execution import ErrorsMode, Failure, attempt_arguments, invoke, is_own_failure
from hookop.handlers.observer import Attempt
from hookop.handlers.registry import arguments_of
from hookop.handlers.subhandlers import current_parent
from hookop.handlers.types import Patch
from hookop.logs import ObjectLogger, from_users_code
from hookop.reconciler.matcher import change_arguments
from hookop.reconciler.outbox import own_patch, result_patch

if TYPE_CHECKING:
    from hookop.reconciler.passes import Pass


class _SubsUnfinished(BaseException):
    """Ends a parent's call. Not an Exception, so that its `except Exception` cannot pass it off as success."""

    def __init__(self, outcome: Attempts) -> None:
        self.outcome = outcome


def _unfinished_subs(error: BaseException) -> list[Attempts]:
    """Empty unless sub-handlers are all that went wrong, as also in a task group of `execute` calls."""
    if isinstance(error, BaseExceptionGroup):
        inner = [_unfinished_subs(each) for each in error.exceptions]
        return [outcome for outcomes in inner for outcome in outcomes] if all(inner) else []
    return [error.outcome] if isinstance(error, _SubsUnfinished) else []


class Call:
    def __init__(self, pass_: "Pass", run: Run[Handler]) -> None:
        self.pass_, self.run = pass_, run
        self.patch = Patch()
        self._declaration, self._filter_error = pass_.matcher.chosen(run.handler, run.reason)
        self._planned = pass_.ledger.record(run)
        self._attempts = retries.begun(self._planned.attempts, pass_.clock())
        self._sent_patch: Object = {}
        self._finished = False
        self._rejection: str | None = None

    async def make(self) -> None:
        step = _Step(self, self._declaration, self.run.handler.id, self.run.view, self.run.old)
        self.pass_.ledger.note(self.run, await step.attempt(self._attempts, self._filter_error))
        self._finished = True
        if self._rejection:
            self._rejected(self._rejection)

    def send(self, result: Object) -> None:
        """Queue a result, and what the shared `patch` has gained, to be stored before the outcome is."""
        if (patch := own_patch(self.patch)) != self._sent_patch:
            self.pass_.send(patch, self._rejected)
            self._sent_patch = patch
        if result:
            self.pass_.send(result, self._rejected)

    def _rejected(self, why: str) -> None:
        """Waiting for a write that can never succeed would hold up the object for good, so the handler fails."""
        self._rejection = why
        if not self._finished:
            return
        policy = self._declaration.policy
        delay = policy.backoff if policy.backoff is not None else self.pass_.settings.execution.default_backoff
        message = self.pass_.scrub(f"the API server rejected its result or patch: {why}")
        outcome = retries.failed(self._attempts, message, delay, policy.limits, self.pass_.clock())
        self.pass_.ledger.retract(self.run, self._planned, outcome)
        _Step(self, self._declaration, self.run.handler.id, self.run.view, self.run.old).report(outcome, 0)


class _Step:
    """A handler or one of its sub-handlers."""

    def __init__(self, call: Call, declaration: Declaration, full_id: str, view: View, old: Any) -> None:
        self.registered: list[Declaration] = []
        self._call, self._pass, self._run = call, call.pass_, call.run
        self._declaration, self._id, self._view, self._old = declaration, full_id, view, old
        self._seen: set[str] = set()

    async def attempt(self, attempts: Attempts, filter_error: Exception | None = None) -> Attempts:
        clock, policy, failure = self._pass.clock, self._declaration.policy, None
        began = clock()
        try:
            if filter_error:
                raise filter_error
            self._call.send(result_patch(self._id, await self._invoke(attempts)))
            outcome = retries.succeeded(attempts, clock())
        except BaseException as error:
            if not is_own_failure(error):
                raise
            self._send_patch_anyway()
            if not (subs := _unfinished_subs(error)):
                failure = Failure.of(error, policy, self._pass.settings.execution.default_backoff)
            if failure is None:
                outcome = self._waiting_for(min(subs, key=lambda sub: (not sub.unfinished, sub.due or 0)), attempts)
            elif failure.unexpected and policy.errors is ErrorsMode.IGNORED:
                outcome = retries.succeeded(attempts, clock())
            else:
                message = self._pass.scrub(failure.message)
                outcome = retries.failed(attempts, message, failure.delay, policy.limits, clock())
        self.report(outcome, clock() - began, failure)
        return outcome

    async def execute(self, declarations: Sequence[Declaration]) -> None:
        outcomes = {}
        for declaration in declarations:
            sub_id = f"{self._id}/{declaration.id}"
            if sub_id in self._seen:
                raise DeclarationError(f"two sub-handlers have the id {sub_id!r}: give each an id= of its own")
            self._seen.add(sub_id)
            declaration.check_arguments(arguments_of(HandlerKind.SUB) | self._pass.environment.shared.keys())
            if outcome := await self._sub(declaration, sub_id).when_due():
                outcomes[sub_id] = outcome
        # Those that still wait come first: the parent has failed for good only when nothing more can happen.
        waiting = sorted((o.due or 0, key) for key, o in outcomes.items() if o.unfinished)
        failed = [key for key, outcome in outcomes.items() if outcome.state is State.FAILED]
        if culprit := next(iter([key for _, key in waiting] or failed), None):
            outcome = outcomes[culprit]
            raise _SubsUnfinished(replace(outcome, error=f"{culprit}: {outcome.error or 'not started'}"))

    async def when_due(self) -> Attempts | None:
        """A sub-handler's attempts, after running it if it is due; None where its filters leave it out."""
        attempts = self._pass.ledger.record(self._run).subs.get(self._id, Attempts())
        now = self._pass.clock()
        if not self._matches(self._arguments(attempts)):
            return None
        if attempts.unfinished and not attempts.waits(now) and not self._pass.abandoned:
            attempts = await self.attempt(retries.begun(attempts, now))
            self._pass.ledger.note_sub(self._run, self._id, attempts)
        return attempts

    def report(self, outcome: Attempts, seconds: float, failure: Failure | None = None) -> None:
        level, message = logging.INFO, f"Succeeded in {seconds:.3f}s"
        if outcome.state is State.FAILED:
            level, message = logging.ERROR, f"Failed for good: {outcome.error}"
        elif outcome.due is not None:
            level = logging.ERROR if failure and failure.unexpected else logging.WARNING
            message = f"Next try in {max(0.0, outcome.due - self._pass.clock()):.3g}s: {outcome.error}"
        elif failure:
            level, message = logging.WARNING, f"Failed, which is ignored: {failure.message}"
        error = failure.unexpected if failure else None
        self._logger(outcome=outcome.state).log(level, "%s", message, exc_info=error and from_users_code(error))
        subject = self._pass.subject
        self._pass.observer.attempted(
            Attempt(
                subject.resource,
                subject.body,
                self._id,
                self._run.reason,
                self._run.view.seq,
                seconds,
                outcome,
            )
        )

    async def _invoke(self, attempts: Attempts) -> Any:
        token = current_parent.set(self)
        try:
            result = await invoke(self._declaration.signature, self._arguments(attempts))
            if self.registered:
                await self.execute(self.registered)
            return result
        finally:
            current_parent.reset(token)

    def _waiting_for(self, sub: Attempts, attempts: Attempts) -> Attempts:
        now = self._pass.clock()
        delay = max(0.0, (sub.due or now) - now) if sub.unfinished else None
        return retries.failed(attempts, sub.error or "", delay, self._declaration.policy.limits, now)

    def _send_patch_anyway(self) -> None:
        """A handler that fails may still say why in its patch."""
        try:
            self._call.send({})
        except PermanentError as error:
            self._logger().error("Its patch is dropped: %s", error)

    def _sub(self, declaration: Declaration, sub_id: str) -> "_Step":
        view, old = self._view, self._old
        if declaration.path and declaration.path[: len(view.path)] == view.path:
            inner = declaration.path[len(view.path) :]
            view, old = (
                replace(view, path=declaration.path, value=lookup(view.value, inner)),
                lookup(old, inner),
            )
        elif declaration.path:
            raise DeclarationError(f"the field of sub-handler {sub_id!r} must lie inside its parent's")
        return _Step(self._call, declaration, sub_id, view, old)

    def _matches(self, arguments: Arguments) -> bool:
        rule, new = self._declaration.filter, self._view.value
        if not rule.selects(arguments):
            return False
        if not self._declaration.path:
            return True
        # Its field need not differ from `old`: a lost attempt may have acted on a value in between.
        if self._run.reason is Reason.UPDATE:
            return rule.accepts(self._old, new, arguments)
        return rule.holds(new, arguments) and rule.accepts(self._old, new, arguments)

    def _arguments(self, attempts: Attempts) -> Arguments:
        return Arguments(
            self._pass.environment,
            self._pass.subject,
            param=self._declaration.param,
            patch=self._call.patch,
            logger=Lazy(self._logger),
            **attempt_arguments(attempts, self._pass.clock()),
            **change_arguments(self._run.reason, self._view, self._old),
        )

    def _logger(self, **fields: Any) -> ObjectLogger:
        return self._pass.subject.logger(handler=self._id, seq=self._run.view.seq, reason=self._run.reason, **fields)
