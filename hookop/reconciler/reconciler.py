"""The reconciler: each call sees an object's last pass through or plans the next, and says what to store."""

import asyncio
import math
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from hookop.core import storage
from hookop.core.annotations import MAX_ANNOTATION_BYTES, Identity, annotation_bytes
from hookop.core.churn import Churn
from hookop.core.converted import UnconvertedError
from hookop.core.declarations import Reason
from hookop.core.documents import Object, TooDeepError
from hookop.core.managers import custom_finalizers
from hookop.core.plan import plan
from hookop.core.planner import Plan, Situation
from hookop.core.progress import Progress
from hookop.core.resources import Resource
from hookop.core.rest import is_edited, owes_nothing
from hookop.core.snapshot import Snapshot
from hookop.core.status import ObjectState
from hookop.core.trust import Doubt
from hookop.core.verdict import plain_state
from hookop.handlers.catalog import Catalog, Handler, ResourceHandlers
from hookop.handlers.execution import Executor
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.related import Picker
from hookop.kube.client import Client
from hookop.logs import ObjectLogger, log
from hookop.part import Part, Which, everything
from hookop.protocol import LoopReport, ReconcileReply, ReconcileRequest, ungrouped
from hookop.reconciler import messages
from hookop.reconciler.closing import is_as_left
from hookop.reconciler.in_flight import InFlight, edition
from hookop.reconciler.limits import Limits
from hookop.reconciler.matcher import Matcher
from hookop.reconciler.pacing import Pacing
from hookop.reconciler.passes import Pass
from hookop.reconciler.related import Fetched
from hookop.reconciler.self_writes import SelfWriteBackoff, Streak, correct_echoes
from hookop.reconciler.versions import carried_over

# Well inside the 10 s that a caller over HTTP waits, and long enough that a quick pass is stored in one write.
PATIENCE = 2.0
_STALE_RETRY = 0.5
_WAIT_POLL = 0.1
# Kept free in the annotations, so that the stamp's counters can grow.
_ROOM_FOR_COUNTERS = 256


class UnknownKindError(LookupError):
    pass


class Reconciler(Part):
    def __init__(
        self,
        catalog: Catalog,
        identity: Identity,
        executor: Executor,
        client: Client | None = None,
        patience: float | None = None,
        wake: Callable[[Resource, Object], None] = lambda resource, body: None,
        picker: Picker | None = None,
    ) -> None:
        """`wake` is called when a pass that was reported as running has more to store, or a `limit=` has room."""
        self.wake, self._picker, self.limits = wake, picker or Picker(), Limits(executor.clock)
        self._catalog, self._identity, self._client = catalog, identity, client
        self.executor, self._execution = executor, executor.settings.execution
        self.patience = PATIENCE if patience is None else patience
        self._in_flight: dict[str, InFlight] = {}
        self.passes: dict[tuple[object, ...], Pass] = {}
        """Those that are running, by their objects' names."""
        self.churn: Churn[str] = Churn()
        self.draining: Which | None = None

    async def __call__(self, request: ReconcileRequest, /) -> ReconcileReply:
        body = request.object
        handlers = self._catalog.for_object(body)
        if handlers is None:
            raise UnknownKindError(f"no handler is declared for {body.get('kind')} of {body.get('apiVersion')}")
        if request.report.gone:
            self.forget(body["metadata"]["uid"])
            return request.reply()
        fetched = None
        if handlers.picking:
            rules, bodies = await request.report.picks(), ungrouped(request.related)
            fetched = Fetched(self._picker, rules, bodies, own_loop=request.report.acknowledges)
        snapshot = Snapshot(body, self._identity, self.executor.redact)
        state = self._in_flight.get(snapshot.uid) or self._meet(snapshot, handlers, request.report.listed)
        state.outbox.settle(request.report)
        if not handlers.written:  # it only watches this kind, whose annotations may be another operator's
            return request.reply()
        if state.is_stale(body, self.executor.clock()):
            return request.reply(delay=_STALE_RETRY)
        try:
            reply = await _Reconciliation(self, request, snapshot, handlers, state, fetched).answer()
            state.complaint = None
        except (TooDeepError, UnconvertedError, storage.UnreadableProgressError, storage.NoRoomError) as error:
            if (complaint := messages.recovery_hint(error, snapshot, handlers.resource)) != state.complaint:
                ObjectLogger(body).error("%s", complaint)
                for observer in self.executor.observers:
                    observer.unreadable(handlers.resource, body, complaint)
            state.complaint, reply = complaint, request.reply()
        return reply

    def start_pass(self, request: ReconcileRequest, planned: Plan[Handler], matcher: Matcher, state: InFlight) -> Pass:
        client, name = self._client if self._execution.reread_status else None, _name_of(matcher.snapshot)
        wake, uid = partial(self.wake, matcher.target.resource, request.object), matcher.snapshot.uid
        backlog = state.is_as_found(matcher.snapshot) or all(run.repeat or run.cause for run in planned.runs)
        release, check = partial(self.limits.release, uid) if self.limits else None, request.report.check_patch
        pass_ = Pass(
            planned,
            matcher,
            state.outbox,
            check,
            client,
            wake,
            backlog=backlog,
            on_run_end=release,
            dropped=state.pacing.dropped if state.pacing else (),
        )
        state.pass_ = self.passes[name] = pass_

        def ended(_: object) -> None:
            for run in planned.runs if release else ():
                self.limits.release(uid, run.handler.id)
            self.passes.pop(name).moved_on()

        pass_.task.add_done_callback(ended)
        return pass_

    def close(
        self, handlers: ResourceHandlers, state: InFlight, done: Pass, written: Object, report: LoopReport
    ) -> bool:
        """What a call with `written` would do, if that is only to see the pass stored and find the object at rest."""
        offered, began = state.offered, done.snapshot
        if not (offered and state.pass_ is done and is_as_left(done, written)):
            return False
        snapshot, progress, now = began.with_body(written), offered[0].progress, self.executor.clock()
        state.outbox.settle(report)
        if state.outbox or offered[1] != snapshot.progress_text or state.anothers or done.ledger.resumes:
            return False
        if snapshot.has_finalizer != done.plan.needs_finalizer or state.is_stale(written, now):
            return False
        if plain_state(snapshot, progress, handlers.changing) is not ObjectState.CONVERGED:
            return False
        for observer in self.executor.observers:
            observer.inspected(handlers.resource, snapshot, progress)
        _finish(state, done, snapshot, now)
        state.contested = None
        state.count_release(now, releasing=False, taking=False)
        return True

    def forget(self, uid: str) -> None:
        state = self._in_flight.pop(uid, None)
        if state and state.pass_:
            state.pass_.abandon(self._execution.cancellation_grace)
            state.pass_ = None
        self.limits.leave(uid)
        self.executor.memos.forget(uid)
        for observer in self.executor.observers:
            observer.forgotten(uid)

    def pass_of(self, uid: str) -> Pass | None:
        """One that is running, or whose outcome has not been seen stored. Any thread may ask."""
        return state.pass_ if (state := self._in_flight.get(uid)) else None

    def resumes_left(self) -> int:
        """How many objects have a resume handler that has started and not finished."""
        states = list(self._in_flight.values())
        return sum(any(each and each.attempts.unfinished for each in state.resumes.values()) for state in states)

    async def hand_over(self, which: Which) -> None:
        """Start no more handlers; calls still collect the outcomes of those that are running."""
        if which is everything:
            log.info("Stopping: running handlers have %gs to finish", self._execution.shutdown_grace)
        self.draining = which
        self.limits.leave_all(which)
        for pass_ in self._passes_of(which):
            pass_.abandon(self._execution.shutdown_grace)

    def is_busy(self, which: Which) -> bool:
        return bool(self._passes_of(which))

    def unstored(self) -> list[tuple[Resource, str | None, str]]:
        """The objects whose pass is running, or whose outcome has not been seen stored."""
        return [state.pass_.target.key for state in self._in_flight.values() if state.pass_]

    def resume(self, kept: Which) -> None:
        self.draining = None

    def _passes_of(self, which: Which) -> list[Pass]:
        return [each for each in self.passes.values() if which(*each.target.key)]

    def abort(self) -> None:
        self.draining = everything
        for pass_ in self.passes.values():
            pass_.abandon(None)
            pass_.task.cancel()

    def _meet(self, snapshot: Snapshot, handlers: ResourceHandlers, inherited: bool) -> InFlight:
        state = self._in_flight[snapshot.uid] = InFlight(
            pacing=Pacing(self.executor.clock()) if handlers.has_inputs else None
        )
        self.executor.memos.track(snapshot.uid)
        if inherited:  # it existed when this process started reconciling
            state.resumes = {h.id: None for h in handlers.changing if Reason.RESUME in h.reasons}
            state.contested = hash(snapshot.progress_text)
            state.found_at = edition(snapshot)
        return state


class _Reconciliation:
    """One call. It raises the errors that `Reconciler.__call__` catches for an object that cannot be handled."""

    def __init__(
        self,
        reconciler: Reconciler,
        request: ReconcileRequest,
        snapshot: Snapshot,
        handlers: ResourceHandlers,
        state: InFlight,
        fetched: Fetched | None,
    ) -> None:
        self._reconciler, self._executor, self._request = reconciler, reconciler.executor, request
        self._snapshot, self._handlers, self._state, self._fetched = snapshot, handlers, state, fetched
        self._target = self._executor.target(handlers.resource, snapshot.body, *(fetched.bodies if fetched else ()))
        self._target.encoded  # noqa: B018 - raises for an object that is too deep, before anything walks it
        if self._target.unconverted:
            raise UnconvertedError(self._target.unconverted)
        stored = self._remembered() or storage.load_own(snapshot.progress_text, snapshot.uid)
        self._carried = stored and handlers.converter and carried_over(stored.progress, snapshot, handlers.converter)
        self._stored = self._carried or (stored.progress if stored else None)
        self._writes = stored.writes if stored else 0
        for observer in self._executor.observers:
            observer.inspected(handlers.resource, snapshot, self._stored)

    def _remembered(self) -> storage.Stored | None:
        """The progress of the last reply, if the object has that very text and is at rest by it.

        Any other is read, as old values and inputs may have been cut down to fit.
        """
        snapshot, offered = self._snapshot, self._state.offered
        if not offered or offered[1] != snapshot.progress_text:
            return None
        progress = offered[0].progress
        at_rest = owes_nothing(snapshot, progress, self._handlers.changing) and not is_edited(snapshot, progress)
        return offered[0] if at_rest and not (snapshot.terminating or snapshot.foreign) else None

    async def answer(self) -> ReconcileReply:
        state = self._state
        if last := state.pass_:
            if self._snapshot.terminating and not last.snapshot.terminating:
                last.abandon(self._executor.settings.execution.cancellation_grace)
            if self._snapshot.paused:
                last.abandon(None)
            if edition(last.snapshot) != edition(self._snapshot):
                last.hurry()
            if last.task.done() and not state.outbox:
                if last.patched_paths:
                    correct_echoes(last, self._snapshot)
                if self._is_stored(last.ledger.progress):
                    _finish(state, last, self._snapshot, self._executor.clock())
        is_draining = (draining := self._reconciler.draining) and draining(*self._target.key)
        next_step = state.pass_ or (self._request.reply() if is_draining else self._begin())
        return await self._join(next_step) if isinstance(next_step, Pass) else next_step

    def _begin(self) -> Pass | ReconcileReply:
        request, snapshot, state, now = self._request, self._snapshot, self._state, self._executor.clock()
        if snapshot.paused:  # rule 16: no write either, and the finalizer stays as it is
            self._reconciler.limits.leave(snapshot.uid)
            return request.reply()
        if _name_of(snapshot) in self._reconciler.passes:  # a deleted namesake's work must not land last
            return request.reply(delay=_WAIT_POLL, preparing=True)
        if snapshot.terminating and snapshot.uid in self._executor.syncing:
            return request.reply(delay=_WAIT_POLL)
        if state.echo and state.echo.holds(snapshot, now):
            return request.reply(delay=state.echo.until - now)
        if snapshot.terminating and not state.terminating:
            state.terminating = True
            messages.superseded(self._target, snapshot, self._stored, state.resumes)
        if request.finalizing and not snapshot.terminating:  # the loop's own selector no longer matches
            messages.released(self._target, self._handlers)
            return request.reply(finalizer=False)

        has_finalizer = snapshot.has_finalizer or request.report.has_own_finalizer
        contested = state.contested == hash(snapshot.progress_text)
        matcher = Matcher(self._executor, self._target, snapshot, state.before_mark(snapshot), self._fetched)
        doubt = Doubt.of(snapshot, self._stored, self._handlers.changing)
        if doubt and (doubt.progress or snapshot.keys.sync in doubt.annotations or self._is_followed(matcher)):
            return self._take_back(doubt, now)
        if self._carried:  # a write of its own, which also has the API server store the object at its new version
            self._offer(self._carried, reply := request.reply(preparing=True))
            return reply
        quiet_in = self._status_churns_for(now)
        situation = Situation(snapshot, self._stored, state.resumes, now, has_finalizer, contested, bool(quiet_in))
        if state.pacing:
            situation = replace(situation, met_at=state.pacing.met_at, repeated_at=state.pacing.repeated_at)
        planned = plan(situation, self._handlers.changing, matcher)
        state.resumes, state.marked = planned.resumes, matcher if planned.store_first and planned.involved else None
        if not contested:
            state.offered = None
            if self._stored and planned.progress:
                foreign = self._stored.handlers.keys() - planned.progress.handlers.keys()
                messages.warn_of_name_clash(self._target, foreign)
        if planned.settled and state.offered is None:
            state.contested = None  # whatever was on its way has nothing left to spoil
        if planned.runs and planned.progress and not self._stored and (room := self._room()) < storage.MAX_BYTES:
            storage.dump(planned.progress, 1, room)  # where no outcome could be stored, say so before anything runs
        room_in = self._hold_back(planned, matcher, now)
        if not planned.runs:
            reply = self._without_a_pass(planned, now)
            reply.orders.pick_again = planned.pick_again
            for seconds in filter(None, (quiet_in, room_in)):
                reply.resync_within(seconds)
            return reply
        state.releases = 0 if self._stored and self._stored.ignored else state.releases
        return self._reconciler.start_pass(request, planned, matcher, state)

    def _hold_back(self, planned: Plan[Handler], matcher: Matcher, now: float) -> float | None:
        """Take out the runs that may not start yet. They stay due. Returns when to ask again."""
        wait = None
        if pacing := self._state.pacing:
            planned.runs, wait = pacing.admit(planned.runs, now)
        if not self._handlers.limited:
            planned.runs = planned.runs or planned.repeats
            return wait
        wake = partial(self._reconciler.wake, self._handlers.resource, _name_only(self._snapshot.body))
        planned.runs, room_in = self._reconciler.limits.admit([*planned.runs, *planned.repeats], matcher, wake)
        return min(filter(None, (wait, room_in)), default=None)

    def _is_followed(self, matcher: Matcher) -> bool:
        return not self._snapshot.terminating and any(map(matcher.follow, self._handlers.changing))

    def _status_churns_for(self, now: float) -> float | None:
        if not (stored := self._stored and self._stored.status_digests):
            return None
        digests = dict.fromkeys(stored, self._snapshot.status_digest)
        return self._reconciler.churn.damped(self._snapshot.uid, digests, stored, sorted(stored), now)[1]

    def _take_back(self, doubt: Doubt, now: float) -> ReconcileReply:
        rollbacks = self._state.rollbacks = self._state.rollbacks or Streak.of_rollbacks()
        if now < rollbacks.until and not self._snapshot.terminating:
            return self._request.reply(delay=rollbacks.until - now)
        if delay := rollbacks.note(now, now):
            messages.warn_of_rollbacks(self._target, doubt, rollbacks.count, delay)
        reply = self._request.reply(annotations={**doubt.annotations}, preparing=True)
        if doubt.progress:
            self._target.logger().warning("Not trusting its progress, so handlers run again: %s", doubt)
            self._offer(doubt.progress, reply)
        return reply

    def _without_a_pass(self, planned: Plan[Handler], now: float) -> ReconcileReply:
        stored, has_finalizer = self._stored, self._snapshot.has_finalizer
        was_ignored, ignored = bool(stored and stored.ignored), bool(planned.progress and planned.progress.ignored)
        leaving = has_finalizer and not planned.needs_finalizer and not self._handlers.of(HandlerKind.DAEMON)
        releasing = leaving or (ignored and not was_ignored)
        taking = (planned.needs_finalizer and not has_finalizer) or (was_ignored and not ignored)
        if self._state.count_release(now, releasing=releasing, taking=taking):
            messages.warn_of_twin(self._target)
        until = self._state.left_alone_until(now) if self._state.anothers else now
        if leaving and not (until > now or (stored and stored.deletion)):
            messages.released(self._target, self._handlers)
        wake_at = min(planned.wake_at or math.inf, until if until > now else math.inf)
        delay = None if wake_at == math.inf else wake_at - now
        finalizer = None if until > now else planned.needs_finalizer
        reply = self._request.reply(finalizer=finalizer, preparing=planned.store_first, delay=delay)
        if (
            planned.progress
            and (planned.store_first or planned.progress != stored)
            and not (ignored and self._state.anothers)
        ):
            self._offer(planned.progress, reply)
        return reply

    async def _join(self, pass_: Pass) -> ReconcileReply:
        request, state = self._request, self._state
        if not pass_.task.done():
            await asyncio.wait([pass_.task], timeout=self._reconciler.patience)
        if state.pass_ is not pass_:  # another call saw it through, or the object is gone
            return request.reply(delay=0)
        running = pass_.reported = not pass_.task.done()
        if not running and not pass_.task.cancelled() and (bug := pass_.task.exception()):
            state.pass_ = None
            raise bug
        changes = state.outbox.changes_for(request.object)  # first, as a conflict takes an outcome back
        may_release = not running and pass_.snapshot.terminating and not self._snapshot.paused
        finalizer = pass_.ledger.needs_finalizer if may_release else None
        delay = None if running else 0
        # Another framework's state on the object is looked after by its middleware, in the next call.
        may_close = not running and self._handlers.goes_by_object and not self._executor.manner
        close = partial(self._reconciler.close, self._handlers, state, pass_) if may_close else None
        reply = request.reply(changes=changes, finalizer=finalizer, running=running, delay=delay, close=close)
        if not self._is_stored(progress := pass_.ledger.progress) or (state.outbox and not request.report.acknowledges):
            self._offer(progress, reply)
        return reply

    def _is_stored(self, progress: Progress) -> bool:
        # The text counts too, as what had to be cut down to fit does not read back equal.
        offered = self._state.offered
        has_arrived = offered and offered[1] == self._snapshot.progress_text and offered[0].progress == progress
        return has_arrived or self._stored == progress

    def _offer(self, progress: Progress, reply: ReconcileReply) -> None:
        body = self._snapshot.body
        version, finalizers = body["apiVersion"], custom_finalizers(body, self._snapshot.identity)
        if (progress.api_version, progress.finalizers) != (version, finalizers):
            progress = replace(progress, api_version=version, finalizers=finalizers)
        stored = storage.Stored(progress, self._writes + 1)
        text = reply.annotations[self._snapshot.keys.progress] = storage.dump(progress, stored.writes, self._room())
        self._state.offered, self._state.contested = (stored, text), hash(self._snapshot.progress_text)

    def _room(self) -> int:
        others = self._snapshot.annotations | {self._snapshot.keys.progress: ""}
        return MAX_ANNOTATION_BYTES - annotation_bytes(others) - _ROOM_FOR_COUNTERS


def _finish(state: InFlight, done: Pass, stored: Snapshot, now: float) -> None:
    state.resumes, state.echo = done.ledger.resumes, SelfWriteBackoff.after(state.echo, done, stored, now)
    state.pass_ = state.offered = None
    if state.pacing:
        state.pacing.note(done, stored.body, now)


def _name_of(snapshot: Snapshot) -> tuple[object, ...]:
    body = snapshot.body
    return body.get("apiVersion"), body.get("kind"), body["metadata"].get("namespace"), body["metadata"].get("name")


def _name_only(body: Object) -> Object:
    """Thousands may wait, and should not each keep a copy of their object."""
    return {"metadata": {key: body["metadata"].get(key) for key in ("namespace", "name")}}
