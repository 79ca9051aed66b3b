"""One planned run of a change handler, with its sub-handlers."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from hookop.core.baseline import UNKNOWN
from hookop.core.copying import replace
from hookop.core.declarations import Reason
from hookop.core.documents import Object, Path, encode, lookup, replacing
from hookop.core.essence import field_of
from hookop.core.ledger import Ledger
from hookop.core.planner import Plan, Run
from hookop.core.progress import UNKNOWN_VALUE, Attempts, State
from hookop.core.snapshot import View
from hookop.errors import DeclarationError, PermanentError, TemporaryError
from hookop.handlers.arguments import Arguments, ByName
from hookop.handlers.backoff import Exponential
from hookop.handlers.catalog import Handler
from hookop.handlers.declarations import Declaration
from hookop.handlers.execution import Call, Executor, Outcome
from hookop.handlers.failures import leaves_of
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.objects import HandlerObject
from hookop.handlers.patches import result_patch
from hookop.handlers.subhandlers import current_parent
from hookop.handlers.transforms import Transformed
from hookop.handlers.types import Patch
from hookop.reconciler.matcher import Matcher, change_arguments
from hookop.reconciler.outbox import Sender


class PassState(Protocol):
    """What a run needs of the pass that it is in."""

    executor: Executor
    target: HandlerObject
    matcher: Matcher
    plan: Plan[Handler]
    ledger: Ledger
    abandoned: bool
    patched: Object

    def send(self, patch: Object, sender: Sender) -> None: ...

    def is_futile(self, patch: Object, *, repeat: bool) -> bool: ...

    def disown(self, paths: Sequence[Path]) -> None: ...

    def moved_on(self) -> None: ...


class SubsUnfinished(BaseException):
    """Ends a parent's call. Not an Exception, so that its `except Exception` cannot pass it off as success."""

    def __init__(self, sub_id: str, attempts: Attempts) -> None:
        super().__init__(f"{sub_id}: {attempts.error or 'not started'}")
        self.attempts = attempts

    def order(self) -> tuple[bool, float]:
        """Those that still wait come first: the parent has failed for good only when nothing more can happen."""
        return not self.attempts.unfinished, self.attempts.due or 0


class HandlerRun:
    def __init__(self, pass_: PassState, run: Run[Handler]) -> None:
        self.pass_, self.run, self.patch = pass_, run, Patch()
        manner = pass_.executor.manner
        self.told_reason, self._old = manner.cause(run, pass_.plan) if manner else (run.reason, run.old)
        self._planned = pass_.ledger.record(run)
        self._sent_patch: Object = {}
        self._finished: Call | None = None
        self._rejection: str | None = None
        self._backoff: Exponential | None = None
        self.void = False
        """A patch of its has given way to an edit. Nothing is recorded for this run, so it is still due."""

    async def make(self) -> None:
        run, (declaration, filter_error) = self.run, self.pass_.matcher.chosen(self.run.handler, self.run.reason)
        self._backoff = declaration.traits.default_backoff
        step = _Step(self, declaration, run.handler.id, run.view, self._old, self._planned.attempts)
        step.call.filter_error = filter_error
        outcome = await step.attempt()
        if not self.void:
            self.pass_.ledger.note(run, outcome.attempts)
        self._finished = step.call
        if self._rejection:
            self.rejected(self._rejection)

    def adapted(self, declaration: Declaration) -> Declaration:
        """A sub-handler backs off as its parent does by default, and a repeat is logged as a timer's run is."""
        traits = declaration.traits
        if self._backoff is not traits.default_backoff:
            traits = replace(traits, default_backoff=self._backoff)
        if self.run.repeat:
            traits = replace(traits, success_level=logging.DEBUG, recurring=True)
        return declaration if traits is declaration.traits else replace(declaration, traits=traits)

    def note_sub(self, sub_id: str, attempts: Attempts) -> None:
        if not (self.void or self._rejection):
            self.pass_.ledger.note_sub(self.run, sub_id, attempts)

    def send(self, patch: Object, result: Object) -> None:
        """Queue a result, and what the shared `patch` has gained, to be stored before the outcome is."""
        plain = patch.plain if isinstance(patch, Transformed) else patch
        if gained := _gained(self._sent_patch, plain):
            self._send(gained)
            self._sent_patch = plain
        if isinstance(patch, Transformed):
            self.pass_.send(patch.alone(), self)
        if result:
            self._send(result)

    def _send(self, patch: Object) -> None:
        """What runs for every change, input or repeat mostly finds what it found before, which is worth no request."""
        run = self.run
        if not ((run.repeat or run.cause or run.handler.is_change) and self.pass_.is_futile(patch, repeat=run.repeat)):
            self.pass_.send(patch, self)

    def conflicted(self, patch: Object, paths: Sequence[Path]) -> Object:
        """None of the patch is stored: the handler decides again, on the object as it now stands."""
        self.pass_.disown(paths)
        if not self.void:
            self.void = True
            self.pass_.ledger.retract(self.run, self._planned, self._planned.attempts)
            logger = self.pass_.target.logger(handler=self.run.handler.id, seq=self.run.view.seq)
            logger.info("Due again, and its patch dropped: %s has changed since it was called", ".".join(paths[0]))
        return {}

    def rejected(self, why: str) -> None:
        """Waiting for a write that can never succeed would hold up the object for good, so the handler fails."""
        self._rejection = why
        if self.void:
            return
        if not (call := self._finished):  # its finished sub-handlers must not be stored as such meanwhile
            self.pass_.ledger.retract(self.run, self._planned, self._planned.attempts)
        else:
            outcome = call.failed(TemporaryError(f"the API server rejected its result or patch: {why}", call.backoff))
            self.pass_.ledger.retract(self.run, self._planned, outcome.attempts)
            call.report(outcome)


class _Step:
    """A handler or one of its sub-handlers."""

    def __init__(
        self, whole: HandlerRun, declaration: Declaration, full_id: str, view: View, old: Any, attempts: Attempts
    ) -> None:
        self.registered: list[Declaration] = []
        self._whole, self._pass, self._run = whole, whole.pass_, whole.run
        self._id, self._view, self._old = full_id, view, old
        self._seen: set[str] = set()
        self._cut_short = False
        self._above: tuple[Call, ...] = ()
        executor, target, own = self._pass.executor, self._pass.target, change_arguments(self._run.reason, view, old)
        if "related" in declaration.signature.names and (
            related := self._pass.matcher.related(self._run.handler, self._run.reason)
        ):
            own["related"] = ByName(related.argument)
        self.call = Call(
            executor, whole.adapted(declaration), target, attempts, handler_id=full_id, patch=whole.patch, **own
        )
        self.call.own["reason"] = whole.told_reason
        self._returned = False

    async def attempt(self) -> Outcome:
        outcome = await self.call.attempt(self._keep, self._work)
        if self._cut_short:  # by hookop, so no attempt is spent, and no success counted either
            self.call.logger().info("Interrupted, with sub-handlers left to run")
            outcome = Outcome(self.call.attempts)
        else:
            self.call.report(outcome)
        self._pass.moved_on()
        return outcome

    async def execute(self, declarations: Sequence[Declaration]) -> None:
        """Run those of these sub-handlers that are due. Raises unless all have succeeded."""
        unfinished = []
        for declaration in declarations:
            sub = self._sub(declaration)
            if declaration.asks_for(["cache"]):  # which nothing could know at start-up
                await self._pass.executor.complete_cache()
            if not sub.call.ask(sub._matches):
                continue
            if sub.call.filter_error:  # the parent declared it, so the parent's options apply
                self.call.obstacle = sub.call.filter_error
                raise sub.call.filter_error
            attempts = sub.call.attempts
            if attempts.unfinished and not attempts.waits(sub.call.now):
                attempts = await self._attempt_sub(sub)
            if attempts.state is not State.SUCCEEDED:
                unfinished.append(SubsUnfinished(sub._id, attempts))
        if unfinished:
            raise min(unfinished, key=SubsUnfinished.order)

    def standing(self) -> Mapping[str, Attempts]:
        return self._pass.ledger.standing(self._run)

    async def _attempt_sub(self, sub: "_Step") -> Attempts:
        if self._pass.abandoned or self._whole.void:
            self._cut_short = True
            return sub.call.attempts
        sub._above = (*self._above, self.call)
        for call in sub._above:  # a thread cannot be cancelled, so a deadline may have passed unheeded
            call.check_deadline()
        outcome = await sub.attempt()
        self._cut_short |= sub._cut_short
        if sub.call.held and outcome.failure:  # its record stays due, so each attempt of the parent finds this again
            self.call.obstacle = PermanentError(f"{sub._id}: {outcome.failure.message}")
        else:
            self._whole.note_sub(sub._id, outcome.attempts)
        return outcome.attempts

    async def _work(self) -> Any:
        token = current_parent.set(self)
        try:
            result = await self.call.invoke()
            if self.registered:
                await self.execute(self.registered)
            self._returned = True
            return result
        except (SubsUnfinished, BaseExceptionGroup) as error:  # a group, from a task group of `execute` calls
            subs = [each for each in leaves_of(error) if isinstance(each, SubsUnfinished)]
            if len(subs) < len(list(leaves_of(error))):
                raise
            first = min(subs, key=SubsUnfinished.order)
            if not first.attempts.unfinished:
                raise PermanentError(first) from None
            raise TemporaryError(first, max(0.0, (first.attempts.due or 0) - self._pass.executor.clock())) from None
        finally:
            current_parent.reset(token)

    def _keep(self, patch: Object, result: Any) -> None:
        if result is None and not patch and self.call.declaration.kind is not HandlerKind.CHANGE:
            return
        stored, at = result_patch(self._id, result), ("status", self._id)
        if self.call.declaration.kind is HandlerKind.CHANGE and self._returned and lookup(patch, at) is None:
            old, new = lookup(self._pass.patched, at), lookup(stored, at)
            stored = {} if old is None and new is None else {"status": {self._id: replacing(old, new)}}
        self._whole.send(patch, stored)

    def _sub(self, declaration: Declaration) -> "_Step":
        sub_id, view, old = f"{self._id}/{declaration.id}", self._view, self._old
        if sub_id in self._seen:
            raise DeclarationError(f"two sub-handlers have the id {sub_id!r}: give each an id= of its own")
        self._seen.add(sub_id)
        declaration.check_arguments(self._pass.executor.shared)
        if declaration.path:
            outer = field_of(view.path)
            if declaration.path[: len(outer)] != outer:
                raise DeclarationError(f"the field of sub-handler {sub_id!r} must lie inside its parent's")
            inner = declaration.path[len(outer) :]
            view, old = replace(view, path=declaration.path, value=lookup(view.value, inner)), lookup(old, inner)
        attempts = self._pass.ledger.record(self._run).subs.get(sub_id, Attempts())
        sub = _Step(self._whole, declaration, sub_id, view, old, attempts)
        sub.call.spec_parser = self.call.spec_parser
        return sub

    def _matches(self, arguments: Arguments) -> bool:
        declaration, new = self.call.declaration, self._view.value
        if not declaration.filter.selects(arguments):
            return False
        if not declaration.path:
            return True
        # Its field need not differ from `old`: a lost attempt may have acted on a value in between.
        is_set = self._run.reason is Reason.UPDATE or declaration.filter.holds(new, arguments)
        # An attempt that may have acted counts as applied (rule 8), and its value was not kept.
        record = self._pass.ledger.record(self._run)
        unsure = self._run.reason is Reason.UPDATE and (self._id in record.subs or UNKNOWN_VALUE in record.tried)
        return is_set and declaration.filter.accepts(UNKNOWN if unsure else self._old, new, arguments)


def _gained(sent: Object, patch: Object) -> Object:
    """The part of a merge patch that differs from an earlier state of it."""
    return {
        key: _gained(sent[key], value) if isinstance(value, dict) and isinstance(sent.get(key), dict) else value
        for key, value in patch.items()
        if key not in sent or encode(sent[key]) != encode(value)
    }
