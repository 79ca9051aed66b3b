"""Who is due: the one place that decides what runs, what is stored first, and when to look again.

The rules are numbered as in docs/promise.md.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from hookop.core.baseline import Baseline
from hookop.core.basis import Basis
from hookop.core.cleanup import CleanupPlanner
from hookop.core.declarations import Filters, Reason
from hookop.core.planner import H, Plan, Planner, Run, Situation, in_order
from hookop.core.progress import UNKNOWN_VALUE, Record, State
from hookop.core.records import IDLE, align, attempting, counted, input_news, refreshed
from hookop.core.repeats import repeat_at
from hookop.core.rest import is_edited, owes_nothing
from hookop.core.snapshot import View

_UNKNOWN_BASE = Baseline.lost(UNKNOWN_VALUE)


def plan(situation: Situation, handlers: Sequence[H], filters: Filters) -> Plan[H]:
    if situation.snapshot.paused:  # rule 16
        return Plan(situation.stored, dict(situation.resumes), needs_finalizer=situation.has_finalizer, settled=False)
    if situation.snapshot.terminating:
        return CleanupPlanner(situation, handlers, filters).make()
    return _LifePlanner(situation, handlers, filters).make()


class _LifePlanner(Planner[H]):
    def __init__(self, situation: Situation, handlers: Sequence[H], filters: Filters) -> None:
        super().__init__(situation, handlers, filters)
        self.records: dict[str, Record] = {}
        self.bases: dict[str, Baseline] = {}
        self.passed_an_old = False
        self.outdated: dict[str, Record] = {}
        """The new records of those that an input has made due."""
        self.as_found: dict[str, Record] = {}
        """Records as they were before their inputs were brought up to date."""

    def make(self) -> Plan[H]:
        if not any(map(self.filters.follow, self.handlers)):
            # One last mark, so that readers of the object do not wait for handlers that will not come.
            self.plan.progress = self.stored and replace(self.stored, ignored=True)
            self.plan.settled = self.stored is None
            return self.plan
        snapshot, stored = self.snapshot, self.stored
        # Paths may have been declared secret since the bases were stored, which only `align` sees to.
        aligned = stored and not snapshot.redact and owes_nothing(snapshot, stored, self.handlers)
        if not aligned:
            self.progress = self._with_rerun(align(snapshot, stored, self.handlers))
        self.records = dict(self.progress.handlers)
        self.bases = {**self.progress.bases, UNKNOWN_VALUE: _UNKNOWN_BASE}

        at_rest = aligned and not is_edited(snapshot, self.progress)
        ordered = () if at_rest else in_order(self.handlers, attrgetter("depends"))
        for handler in ordered:
            if handler.id in self.records:
                if handler.depends or self.records[handler.id].inputs:
                    self._read_inputs(handler)
                self._consider_creation(handler)
                if handler.eager:
                    self._consider_update(handler, created=True)
        created = self.progress.created or Reason.CREATE not in self.plan.involved  # rule 5
        for handler in ordered:
            if not handler.eager:
                self._consider_update(handler, created=created)
        if self.plan.resumes:
            self._consider_resumes()
        self._protect_bystanders()

        guards = [handler for handler in self.handlers if handler.guards]
        self.plan.needs_finalizer = any(map(self.filters.need_finalizer, guards))
        self.plan.progress = replace(
            self.progress,
            created=created,
            handlers=self.records,
            resumes=self.resumes,
            bases=self.bases,
            unguarded=self._went_by(guards, Reason.DELETE, seq=0) if guards and not self.plan.needs_finalizer else None,
        )
        if self.plan.needs_finalizer and not self.situation.has_finalizer:
            self.plan.store_first = True
        if self.passed_an_old and self.plan.runs:  # what they do with this value, the next change may have to undo
            self.plan.store_first = True
        if self.plan.store_first:
            self.plan.runs = []
            return self.plan
        self._consider_repeats(ordered)
        if not self.plan.runs:
            self.plan.runs, self.plan.repeats = self.plan.repeats, []
        elif len(self.plan.runs) > 1:
            order = {handler.id: place for place, handler in enumerate(self.handlers)}
            self.plan.runs.sort(key=lambda run: order[run.handler.id])
        return self.plan

    def _read_inputs(self, handler: H) -> None:
        """Rule 14."""
        record, view, inputs = self.records[handler.id], self._view(handler), None
        if depends := handler.depends:
            if record.attempts.state is State.IDLE and not record.owes_create:  # a first result is no change to it
                known = record.inputs.results if record.inputs else {}
                given = (key for key in depends.after if key in known or not self.records[key].owes_create)
                depends = replace(depends, after=tuple(given))
            inputs = self._inputs(handler, depends, Reason.UPDATE)
        self.as_found[handler.id], that_count = record, inputs and counted(record, view, inputs)
        if inputs and (news := input_news(record, that_count, created=self.progress.created)):
            record = refreshed(record, inputs, None if record.has_news(view) else news)
            record = replace(record, owes_create=record.owes_create or not record.base)
            self.records[handler.id] = self.outdated[handler.id] = record
        elif record.inputs != that_count:
            self.records[handler.id] = replace(record, inputs=that_count)

    def _consider_creation(self, handler: H) -> None:
        record = self.records[handler.id]
        if record.owes_create and record.creation_owed(self._view(handler)):
            self.plan.settled = False
            return self._ask_filters(handler, Reason.CREATE)
        if record.owes_create and self.filters.select(handler, Reason.CREATE, None):
            self.claimed.add(handler.id)  # rule 6: failed for good, and no update until it has succeeded
        if record.skipped and (handler.id in self.claimed or not record.base):  # what it was skipped for is taken back
            self.records[handler.id] = replace(record, skipped=None)
        return None

    def _consider_update(self, handler: H, *, created: bool) -> None:
        if Reason.UPDATE not in handler.reasons or handler.id in self.claimed:
            return
        record, view = self.records[handler.id], self._view(handler)
        if not record.behind(view):  # rule 1
            if record.skipped and not record.creation_owed(view):  # an edit has taken back what it was skipped for
                self.records[handler.id] = replace(record, skipped=None)
            return
        self.plan.settled = False
        if created:
            self._ask_filters(handler, Reason.UPDATE)

    def _ask_filters(self, handler: H, reason: Reason) -> None:
        """Rule 8. An attempt that may have acted counts as applied, so the change from its value counts too."""
        record, view = self.records[handler.id], self._view(handler)

        def value(key: str | None) -> Any:
            return self.bases[key].restore(self.snapshot.uid, view.value) if key else None

        base, selected = record.base if reason is Reason.UPDATE else None, False
        tried = [key for key in reversed(record.tried) if key not in (base, view.digest)] if record.tried else ()
        for key in (base, *tried):
            old = value(key)
            if self.filters.select(handler, reason, old):
                selected = True
                if self.filters.accept(handler, reason, old):
                    return self._schedule(handler, reason, view, value(base) if key == UNKNOWN_VALUE else old)
        if selected:
            return self._pass_over(handler)
        # Once it is stored as owed, no write for each further change to inputs that it does not act on.
        found = self.as_found.get(handler.id, record)
        owed = found.attempts.unfinished or (found.owes_create and found.attempts.state is State.IDLE)
        self.records[handler.id] = found if owed or handler.id not in self.outdated else record
        return self._skip(handler)

    def _schedule(self, handler: H, reason: Reason, view: View, old: Any) -> None:
        record = self.records[handler.id]
        self.claimed.add(handler.id)
        if not (handler.depends and self._is_held(handler, reason)) and self._is_due(handler, reason, record, view):
            self._mark(handler, reason, view)
            cause = None if record.attempts.failures else self.records[handler.id].cause
            self.plan.runs.append(Run(handler, reason, view, old, cause=cause))
        elif record.skipped:
            self.records[handler.id] = replace(record, skipped=None)

    def _is_held(self, handler: H, reason: Reason) -> bool:
        """Rule 15. It runs in a later pass than those that it waits for, so it sees their results as stored."""
        awaited, unfetched = self._awaited(handler), handler.id in self.unfetched
        if not (awaited or unfetched):
            return False
        self.held.add(handler.id)
        self.plan.pick_again |= unfetched
        self.plan.has_waiting = True
        # Updates do not wait for an `on.change` that may never come, as they do not for a failed or skipped one.
        coming = {key for keys in self.plan.involved.values() for key in keys}
        if reason is Reason.CREATE and (handler.precedes_updates or coming.issuperset(awaited)):
            self.plan.involved.setdefault(reason, []).append(handler.id)
        return True

    def _awaited(self, handler: H) -> list[str]:
        def holds_up(key: str) -> bool:
            record = self.records[key]
            if record.skipped:
                return record.skipped.provisional
            return key in self.claimed or record.troubled

        return [*filter(holds_up, handler.depends.waits_for)] if handler.depends else []

    def _consider_repeats(self, ordered: Sequence[H]) -> None:
        situation, busy = self.situation, self.claimed | self.unfetched
        for handler in ordered:
            if not (handler.depends and handler.depends.every and handler.id in self.records):
                continue
            record, view = self.records[handler.id], self._view(handler)
            if record.attempts.state is not State.SUCCEEDED or record.skipped or handler.id in busy:
                continue
            last = max(record.attempts.ended or 0, (situation.repeated_at or {}).get(handler.id, 0))
            due = repeat_at(self.snapshot.uid, handler.id, handler.depends.every, last, situation.met_at)
            if due > situation.now:
                self._wake_by(due)
                continue
            reason, old = (Reason.UPDATE, view.value) if record.base else (Reason.CREATE, None)
            if self._awaited(handler) or (record.base and record.has_news(view)):
                continue
            if any(run.handler.id in handler.depends.waits_for for run in self.plan.repeats):
                continue
            if self.filters.select(handler, reason, old) and self.filters.accept(handler, reason, old):
                self.plan.repeats.append(Run(handler, reason, view, old, repeat=True))

    def _protect_bystanders(self) -> None:
        """Rule 5: what creation or a resume does on a later snapshot, update handlers must be able to undo."""
        running = {run.handler.id: run.reason for run in self.plan.runs}
        creating = Reason.CREATE in running.values()
        for handler in self._declared(Reason.UPDATE) if creating or Reason.RESUME in running.values() else ():
            reason = running.get(handler.id)
            exposed = reason is Reason.RESUME or (creating and reason is None)
            if not exposed:
                continue
            record, view = self.records[handler.id], self._view(handler)
            news = record.has_news(view) or handler.id in self.outdated
            if news and not self._shown_behind(handler, Reason.UPDATE):
                if record.skipped:  # which has put its inputs back
                    self.records[handler.id] = self.outdated.get(handler.id, record)
                self._mark(handler, Reason.UPDATE, view)
                if record.skipped:
                    self._skip(handler)

    def _mark(self, handler: H, reason: Reason, view: View) -> None:
        """Rule 2. A write of our own also shuts out any that an earlier process left on its way."""
        record = self.records[handler.id] = attempting(self.records[handler.id], view)
        if handler.judges_old and record.base:
            self.records[handler.id] = record.having_tried(view.digest)
            self.bases[view.digest] = self.snapshot.base(view)
        if self.situation.inherited or not self._shown_behind(handler, reason):
            self.plan.store_first = True

    def _shown_behind(self, handler: H, reason: Reason) -> bool:
        """Whether the stored object shows the handler as behind in a way that no later edit can undo."""
        view = self._view(handler)
        was = self.stored.handlers.get(handler.id) if self.stored else None
        creating = reason is Reason.CREATE and not handler.filters_differ
        if handler.judges_old and not (was and view.digest in was.tried):
            return False
        if was is None or was.path != handler.path:
            first = self.stored is None  # any other progress would read as converged without this handler
            return creating and first and (not handler.creates_only_when_set or view.seq > 0)
        # A counter that was zero is absent, and a rollback that removes it again leaves no writer to tell by.
        if was.skipped and not 0 < was.skipped.seq < self.snapshot.seq:
            return False
        if view.seq > was.seq > 0 and was.echo is None:
            return True
        starts_over = (was.base and was.moved(view)) or handler.id in self.outdated
        if starts_over and not all(sub.unfinished for sub in was.subs.values()):
            return False  # a revert would make the finished sub-handlers look current again
        return was.attempts.unfinished or (creating and was.owes_create and was.attempts.state is State.IDLE)

    def _skip(self, handler: H) -> None:
        """Rule 8: it keeps its record, and runs when its filters match."""
        record, skip = self.records[handler.id], self._went_by([handler], Reason.UPDATE, self.snapshot.seq)
        if record.skipped != replace(skip, seq=0):  # as an earlier release stored it, which is worth no write
            self.records[handler.id] = replace(record, skipped=skip)

    def _went_by(self, handlers: Sequence[H], reason: Reason, seq: int) -> Basis:
        reads_status = any(self.filters.read_status(handler, reason) for handler in handlers)
        outside = {name for handler in handlers for name in self.filters.read_outside(handler, reason)}
        return self._basis(seq, tuple(sorted(outside)), reads_status=reads_status)

    def _pass_over(self, handler: H) -> None:
        """Rule 8: this change is not for it, so its base moves on."""
        view = self._view(handler)
        self.passed_an_old |= handler.names_old
        self.bases[view.digest] = self.snapshot.base(view)
        record = Record(path=view.path, seq=view.seq, digest=view.digest, attempts=IDLE, base=view.digest)
        inputs = self.records[handler.id].inputs
        self.records[handler.id] = replace(record, inputs=inputs and counted(record, view, inputs))
