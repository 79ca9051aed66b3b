"""The executor: every user's function is filtered, called, judged, logged and counted here.

Its callers decide only when to call, and where the outcome goes. `kinds.py` says what differs by kind.
"""

import asyncio
import contextvars
import inspect
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from hookop.core.copying import replace
from hookop.core.declarations import Reason
from hookop.core.documents import Object, Path, lookup
from hookop.core.ledger import Tally
from hookop.core.planner import Plan, Run
from hookop.core.progress import Attempts, Progress, State, begun, failed, shortened, succeeded
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.errors import DeclarationError, PermanentError, TemporaryError
from hookop.handlers import frames
from hookop.handlers.arguments import Arguments, ByName, no_client
from hookop.handlers.backoff import Exponential
from hookop.handlers.declarations import Declaration
from hookop.handlers.failures import ErrorsMode, Failure, from_users_code, is_ctrl_c, is_own_failure, leaves_of
from hookop.handlers.isolation import isolated
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.objects import HandlerObject, Memos
from hookop.handlers.offloading import Offloaded, offloaded
from hookop.handlers.patches import non_finite_fields
from hookop.handlers.reads import Read, reads
from hookop.handlers.settings import OperatorSettings
from hookop.handlers.signatures import NotRunError, Signature, check_ran, module_of
from hookop.handlers.threads import ACTING, Threads, outlast
from hookop.handlers.transforms import with_transforms
from hookop.handlers.types import Patch
from hookop.logs import Once
from hookop.tracer import Tracer

current_call: contextvars.ContextVar["Call"] = contextvars.ContextVar("hookop_call")

Keep = Callable[[Object, Any], None]
"""Takes a call's patch and result to where they go. It may raise PermanentError, which fails the call."""

_T = TypeVar("_T")

_FIRST = Attempts()
# No failure is counted while a delete handler cannot be called, so nothing else would slow its retries.
_MIN_HELD_DELAY = 1.0
# What mends it may lie outside its scope, and so end no wait.
_MAX_HELD_DELAY = 600.0


class Observer:
    """Keeps metrics, Events or a history. Called on the operator's loop, it must neither block nor raise."""

    def attempted(self, call: "Call", outcome: "Outcome") -> None:
        pass

    def fetched(self, uid: str, children: Sequence[Object], related: Sequence[Object]) -> None:
        """These come with the object that is about to be inspected."""

    def asked(self, call: "Call", reads: set[Read]) -> None:
        """A handler's filters have read this of the indices and the cache."""

    def inspected(self, resource: Resource, snapshot: Snapshot, stored: Progress | None) -> None:
        """An object has come in with this progress stored on it."""

    def unreadable(self, resource: Resource, body: Object, problem: str) -> None:
        """An object cannot be handled until someone acts. Told once for each problem."""

    def skipped(self, resource: Resource) -> None:
        """An event was dropped for a later one, as too many wait for event handlers."""

    def forgotten(self, uid: str) -> None:
        pass


class Manner(Protocol):
    """Another framework's way to tell of calls, in place of hookop's own log lines."""

    def cause(self, run: Run[Any], plan: Plan[Any]) -> tuple[Reason, Any]:
        """The `reason` and `old` that the handler is given."""

    def cycle_began(self, target: HandlerObject, reason: Reason) -> None: ...

    def cycle_ended(self, target: HandlerObject, reason: Reason, tally: Tally) -> None: ...

    def call_began(self, call: "Call") -> None: ...

    def call_ended(self, call: "Call", outcome: "Outcome") -> None: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Executor:
    """What all of an operator's calls share."""

    settings: OperatorSettings = field(default_factory=OperatorSettings)
    memos: Memos = field(default_factory=Memos)
    shared: Mapping[str, Any] = field(default_factory=dict)
    """The arguments `cache` and the indices."""
    client: Callable[["Call"], object] = no_client
    """Makes a call's argument `client`."""
    threads: Threads = field(default_factory=Threads)
    redact: Sequence[Path] = ()
    observers: Sequence[Observer] = ()
    post_event: Callable[[Mapping[str, Any], str, str, str], None] | None = None
    """Queues a Kubernetes Event: object, type, reason, message. Any thread may call it."""
    complete_cache: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0)
    """Returns once `cache` lacks no object for a watch that hookop has narrowed by itself."""
    syncing: set[str] = field(default_factory=set)
    """The uids of the objects whose sync handlers are running, which their cleanup waits for."""
    running: dict[str, dict["Call", None]] = field(default_factory=dict)
    """The calls that are under way, by their object's uid, or "" for the operator's own. Any thread may read it."""
    lingering: set["Call"] = field(default_factory=set)
    """Daemons that have been given up on, and whose threads may still run."""
    at_limit: dict[str, set[str]] = field(default_factory=dict)
    """By uid, the timers that wait for their `limit=`."""
    acting: Callable[["Call"], AbstractAsyncContextManager[object]] = nullcontext
    """Entered for as long as a call's function runs."""
    tracer: Tracer | None = None
    manner: Manner | None = None
    once: Once = field(default_factory=Once)
    clock: Callable[[], float] = time.time

    def target(self, resource: Resource, body: Object, *others: Object, memo: Any = None) -> HandlerObject:
        """An object to call handlers for. The secret values of `others` are kept out of what is said, too."""
        get_memo = partial(self.memos.of, body["metadata"].get("uid")) if memo is None else lambda: memo
        return HandlerObject(body, resource, get_memo, self.redact, others)


class Outcome(Struct, frozen=True):
    """How one call ended. `attempts` says whether, and when, to try again."""

    attempts: Attempts
    result: Any = None
    failure: Failure | None = None
    seconds: float = 0


class Call(Arguments):
    """One handler, for one state of one object or for the operator. `own` has the arguments of its kind."""

    running_since: float | None = None
    """None until its function has started: a plain one may wait for a thread."""
    _overdue = False
    _thread: int | None = None
    _coroutine: Coroutine[Any, Any, Any] | None = None
    _offloaded: Offloaded | None = None

    def __init__(
        self,
        executor: Executor,
        declaration: Declaration,
        target: HandlerObject | None = None,
        attempts: Attempts | None = None,
        *,
        handler_id: str | None = None,
        **own: Any,
    ) -> None:
        self.executor, self.declaration, self._traits = executor, declaration, declaration.traits
        self.spec_parser = declaration.spec_parser
        self.filter_error: BaseException | None = None
        self.obstacle: BaseException | None = None
        """What has kept the function's code from running, or that of one of its sub-handlers."""
        self._returned_anyway: tuple[Any] | None = None
        """Its result, if it was cancelled and returned all the same."""
        own["settings"], own["param"] = executor.settings, declaration.param
        if target is None:
            own["memo"] = executor.memos.operator
        elif "patch" in self._traits.arguments and "patch" not in own:
            own["patch"] = Patch()
        self.id, self.reason = handler_id or declaration.id, own.get("reason", declaration.kind)
        fields = {"handler": self.id, "reason": self.reason}
        super().__init__(own, executor.shared, target, attempts or _FIRST, executor.clock(), fields)

    def matches(self, read: Callable[[Object, Path], Any] = lookup) -> bool | None:
        """Whether its filters pass, for a handler on an object's state rather than on a change to it."""
        rule, path = self.declaration.filter, self.declaration.path
        return self.ask(lambda _: (not path or rule.holds(read(self.about.body, path), self)) and rule.selects(self))

    def ask(self, question: Callable[[Arguments], bool]) -> bool | None:
        """A filter that raises counts as a match, and then as the handler's failure; or it is logged, as None."""
        answer = self.consult(question, "one of the handler's filters")
        return True if answer is None and self.filter_error else answer

    def consult(self, question: Callable[[Arguments], _T], whom: str) -> _T | None:
        """Call functions among the handler's options, and note what they read. None if one raises."""
        noted: set[Read] = set()
        token = reads.set(noted)
        try:
            return question(self)
        except BaseException as error:
            if is_ctrl_c(error):
                raise
            if self._traits.failed_by_filters:
                error.add_note(f"This was raised by {whom}.")
                self.filter_error = error
            else:
                self.logger().error("One of its filters failed: %s", error, exc_info=from_users_code(error))
            return None
        finally:
            reads.reset(token)
            for observer in self.executor.observers if noted else ():
                observer.asked(self, noted)

    async def execute(self, keep: Keep | None = None, work: Callable[[], Awaitable[Any]] | None = None) -> Outcome:
        """`attempt`, then `report`."""
        self.report(outcome := await self.attempt(keep, work))
        return outcome

    def attempt(
        self, keep: Keep | None = None, work: Callable[[], Awaitable[Any]] | None = None
    ) -> Coroutine[Any, Any, Outcome]:
        """`untraced`, in a span if tracing is on."""
        tracer = self.executor.tracer
        return tracer.attempt(self, partial(self.untraced, keep, work)) if tracer else self.untraced(keep, work)

    async def untraced(self, keep: Keep | None = None, work: Callable[[], Awaitable[Any]] | None = None) -> Outcome:
        """Call the function, or do `work`, which calls it. Only a cancellation is raised."""
        clock = self.executor.clock
        self.now = clock()
        # Not those of admission, which run on the server's thread and which the API server times out.
        uid = "" if self.target is None else self.target.body["metadata"]["uid"] if self._traits.watched else None
        under_way = {} if uid is None else self.executor.running.setdefault(uid, {})
        under_way[self] = None
        try:
            if self.executor.manner:
                self.executor.manner.call_began(self)
            if self.filter_error:
                self.obstacle = self.filter_error
                raise self.filter_error
            async with self.executor.acting(self):
                work, deadline = work or self.invoke, self.declaration.policy.deadline
                result = await (work() if deadline is None else self._within(deadline, work))
            if keep:
                keep(self._patch(), result)
                self._warn_of_nulls(result)
        except BaseException as error:
            own = is_own_failure(error)
            if keep and (own or self._traits.ends_by_cancellation or self._returned_anyway):
                self._keep_patch_anyway(keep, error)
            if not own:
                if self.has_thread:
                    self.executor.lingering.difference_update([c for c in self.executor.lingering if not c.has_thread])
                    self.executor.lingering.add(self)
                raise
            misdeclared = (each for each in leaves_of(error) if isinstance(each, DeclarationError))  # a sub-handler
            self.obstacle = self.obstacle or next(misdeclared, None)
            return self.failed(error, clock() - self.now)
        finally:
            del under_way[self]
            if uid is not None and not under_way:
                del self.executor.running[uid]
        now = clock()
        if self.obstacle and self.held:  # a parent has swallowed it
            return self.failed(self.obstacle, now - self.now)
        return Outcome(succeeded(self.attempts, now), result, None, now - self.now)

    async def invoke(self, signature: Signature | None = None) -> Any:
        """The bare call: in a task if the function is async, otherwise in a thread."""
        signature, token = signature or self.declaration.signature, current_call.set(self)
        try:
            if "client" in signature.names and "client" not in signature.defaulted and self._traits.has_client:
                self.own["client"] = ByName(partial(self.executor.client, self))
            try:
                call = partial(signature.fn, **self.for_signature(signature))
            except BaseException as error:
                self.obstacle = error
                raise
            if signature.is_async:
                self.running_since, result = self.running_since or self.now, call()
            else:
                result = await self.executor.threads.run(self._traits.pool, partial(self._in_thread, call))
            if inspect.iscoroutine(result):  # also from a plain decorator around an async function
                result = await self._await(result)
            if result is not None and not self._traits.may_yield:
                check_ran(result)
            return result
        except NotRunError as error:
            self.obstacle = error
            raise
        finally:
            current_call.reset(token)

    def stack(self) -> list[frames.Frame]:
        """Where its function is now."""
        if (thread := self._thread) is not None:
            found = frames.of_threads([thread])
            found = found if self._thread == thread else []  # by now the thread may be another call's
        else:
            found = frames.of_coroutine(self._coroutine, self._offloaded.idents() if self._offloaded else {})
        return frames.described(found, module_of(self.declaration.signature.fn))

    @property
    def has_thread(self) -> bool:
        """Whether a thread is running its function, or one that it has started."""
        return self._thread is not None or bool(self._offloaded and self._offloaded.running)

    @property
    def held(self) -> bool:
        """Cleanup that never ran has not failed: no option may count it as finished, or the object would go."""
        return self.obstacle is not None and self.reason is Reason.DELETE

    @property
    def backoff(self) -> float:
        choices = self.declaration.policy.backoff, self._traits.default_backoff
        found = next((each for each in choices if each is not None), self.executor.settings.execution.default_backoff)
        return found.after(self.attempts.failures) if isinstance(found, Exponential) else found

    def failed(self, error: BaseException, seconds: float = 0) -> Outcome:
        """What follows from this error, by the handler's options."""
        policy, traits, now = self.declaration.policy, self._traits, self.executor.clock()
        failure = Failure.of(self.obstacle if self.obstacle and self.held else error, policy.errors, self.backoff)
        failure = replace(failure, message=self.scrub(failure.message))
        if self.held:
            due = now + min(max(self.backoff, _MIN_HELD_DELAY), _MAX_HELD_DELAY)
            why = shortened(f"the object stays until this cleanup can run: {failure.message}")
            attempts = replace(self.attempts, state=State.RETRYING, ended=round(now, 3), due=due, error=why)
            return Outcome(attempts, None, failure, seconds)
        if failure.unexpected and policy.errors is ErrorsMode.IGNORED:
            return Outcome(succeeded(self.attempts, now), None, failure, seconds)
        delay = max(failure.delay, traits.min_delay) if traits.retried and failure.delay is not None else None
        attempts = failed(begun(self.attempts, self.now), failure.message, delay, policy.limits, now)
        return Outcome(attempts, None, failure, seconds)

    def report(self, outcome: Outcome) -> None:
        """Log the outcome, and tell the observers."""
        if self.executor.manner:
            self.executor.manner.call_ended(self, outcome)
        else:
            self._log(outcome)
        for observer in self.executor.observers if self._traits.observed else ():
            observer.attempted(self, outcome)

    def _log(self, outcome: Outcome) -> None:
        attempts, failure, traits = outcome.attempts, outcome.failure, self._traits
        logger = self.logger(outcome=attempts.state)
        if failure is None:
            logger.log(traits.success_level, "Succeeded in %.3fs", outcome.seconds)
        else:
            level, news = traits.final_failure[0], traits.final_failure[1].format_map(self.own)
            if attempts.state is State.SUCCEEDED:
                level, news = logging.WARNING, "Failed, which is ignored"
            elif attempts.due is not None:
                seconds = float(f"{max(0.0, attempts.due - self.executor.clock()):.3g}")
                level, news = logging.WARNING, f"Next try in {seconds:.9g}s"
            level = logging.ERROR if failure.unexpected and attempts.error else level
            news = news if self.target else f"The {self.reason} handler {self.id!r}: {news}"  # for any log format
            traceback = failure.error if failure.unexpected else None
            logger.log(level, "%s: %s", news, attempts.error or failure.message, exc_info=traceback)

    def _in_thread(self, call: Callable[[], Any]) -> Any:
        self.running_since, self._thread = self.running_since or self.executor.clock(), threading.get_ident()
        try:
            return call()
        finally:
            self._thread = None

    async def _within(self, seconds: float, work: Callable[[], Awaitable[Any]]) -> Any:
        """A thread cannot be cancelled, so for one the deadline is only reported, and its outcome counts."""
        late = asyncio.get_running_loop().call_later(seconds, self._report_overdue, seconds)
        try:
            async with asyncio.timeout(seconds) as timeout:
                return await work()
        except TimeoutError as error:
            if not (timeout.expired() and isinstance(error.__context__, asyncio.CancelledError)):
                raise
            raise TemporaryError(f"it was cancelled at its deadline of {seconds:g}s", self.backoff) from error
        finally:
            late.cancel()

    def check_deadline(self) -> None:
        """Raises once the attempt is past it."""
        if self._overdue:
            raise TemporaryError(f"it is past its deadline of {self.declaration.policy.deadline:g}s", self.backoff)

    def _report_overdue(self, seconds: float) -> None:
        self._overdue = True
        if self.declaration.signature.is_async:
            return
        news = f"Past its deadline of {seconds:g}s. A thread cannot be cancelled, so its object waits for it"
        self.logger().warning("%s", news)
        if self.executor.post_event:
            self.executor.post_event(self.about.body, "Warning", "HandlerOverdue", f"{self.id}: {news}")

    async def _await(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Once hookop has cancelled it, nothing that it does is an outcome: it may have left its work half done."""
        traits, self._coroutine = self._traits, work
        # A sub-handler's threads are its parent's, whose own `asyncio.timeout` must not wait for them.
        inherits = self.declaration.kind is HandlerKind.SUB and offloaded.get()
        threads = self.executor.threads.for_async_call() if traits.pool in ACTING and not inherits else None
        token, self._offloaded = offloaded.set(threads) if threads else None, threads or inherits or None
        result, error, stopped = await isolated(work)
        if threads and token:
            offloaded.reset(token)
            if not (stopped or isinstance(error, asyncio.CancelledError)):
                threads.let_go()
            elif threads.running and not traits.ends_by_cancellation:
                self.logger().warning("Cancelled, but its object waits for a thread that it has started")
                await outlast(threads.running.copy())
        if stopped and not isinstance(error, asyncio.CancelledError):
            if error is None:
                self._returned_anyway = (result,)
            elif isinstance(error, Exception):
                self.logger().warning("On being cancelled, it raised: %r", error, exc_info=from_users_code(error))
            raise asyncio.CancelledError
        if error is not None:
            raise error
        return result

    def _patch(self) -> Object:
        return with_transforms(self.own.get("patch"), lambda: self.about.body)

    def _warn_of_nulls(self, result: Any) -> None:
        if result is None and not self.own.get("patch"):
            return
        at = "children" if self.declaration.kind is HandlerKind.SYNC else f"status.{self.id}"
        stored = result if self._traits.watched else None  # an admission handler's is dropped
        for each in (*non_finite_fields(stored, at), *non_finite_fields(self.own.get("patch") or None, "")):
            if self.executor.once.is_new(f"fields of {self.about.resource} that hold NaN or infinity", each):
                self.logger().warning("%s is NaN or infinite, which JSON cannot hold, so it is written as null", each)

    def _keep_patch_anyway(self, keep: Keep, error: BaseException) -> None:
        """A handler that fails may still say why in its patch."""
        try:
            keep(self._patch(), self._returned_anyway and self._returned_anyway[0])
            self._warn_of_nulls(None)
        except (PermanentError, TemporaryError) as problem:
            if problem.args != error.args:
                self.logger().error("Its patch is dropped: %s", problem)
