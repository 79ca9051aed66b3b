"""Who is due: the one place that decides what runs, what is stored first, and when to look again.

The rules are numbered as in docs/promise.md.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from hookop.core.annotations import Rerun
from hookop.core.baseline import Baseline
from hookop.core.basis import Basis
from hookop.core.churn import UNRECORDED
from hookop.core.declarations import Declared, Dependencies, Filters, Reason
from hookop.core.inputs import Inputs, result_digests
from hookop.core.progress import UNKNOWN_VALUE, Progress, Record, State
from hookop.core.records import IDLE, align, attempting, counted, input_news, refreshed, triggered
from hookop.core.repeats import repeat_at
from hookop.core.snapshot import Snapshot, View

H = TypeVar("H", bound=Declared)

Resumes = Mapping[str, Record | None]
"""The resume handlers that this process still owes an object; None until their first attempt."""


@dataclass(frozen=True, slots=True)
class Situation:
    snapshot: Snapshot
    stored: Progress | None
    resumes: Resumes
    now: float
    has_finalizer: bool
    inherited: bool = False
    """An earlier process may still have a write to this object on its way."""
    status_churns: bool = False
    """Its status changes too often for a digest of it to be kept."""
    met_at: float = 0
    """When this process first saw it."""
    repeated_at: Mapping[str, float] | None = None
    """When handlers last succeeded for `every=`, which is not stored."""


@dataclass(frozen=True, slots=True)
class Run(Generic[H]):
    handler: H
    reason: Reason
    view: View
    old: Any
    repeat: bool = False
    """Only `every=` has made it due, so it is in no stored record unless it fails."""
    cause: str | None = None
    """The input that has made it due, where nothing else has and this is the first attempt since."""


@dataclass(slots=True)
class Plan(Generic[H]):
    progress: Progress | None
    """What to store; the handlers in `runs` are unfinished in it."""
    resumes: dict[str, Record | None]
    runs: list[Run[H]] = field(default_factory=list)
    store_first: bool = False
    """Nothing may run until `progress` and the finalizer are stored. Then plan again."""
    needs_finalizer: bool = False
    wake_at: float | None = None
    involved: dict[Reason, list[str]] = field(default_factory=dict)
    """The handlers that are running or waiting, by reason."""
    held_back: bool = False
    """A delete handler's filters leave it out, and what this pass stores may let it in."""
    settled: bool = True
    """No stored handler is behind, whether or not its filters match."""
    pick_again: bool = False
    """A handler waits for related objects that were not fetched."""


def plan(situation: Situation, handlers: Sequence[H], filters: Filters) -> Plan[H]:
    if situation.snapshot.paused:  # rule 16
        return Plan(situation.stored, dict(situation.resumes), needs_finalizer=situation.has_finalizer, settled=False)
    planner = _Planner(situation, handlers, filters)
    return planner.deletion() if situation.snapshot.terminating else planner.life()


def _in_order(handlers: Sequence[H], depends: Callable[[H], Dependencies | None]) -> list[H]:
    """None before one that it waits for, which always waits for fewer."""
    return sorted(handlers, key=lambda handler: len(found.waits_for) if (found := depends(handler)) else 0)


class _Planner(Generic[H]):
    def __init__(self, situation: Situation, handlers: Sequence[H], filters: Filters) -> None:
        self.situation, self.handlers, self.filters = situation, handlers, filters
        self.snapshot, self.stored = situation.snapshot, situation.stored
        self.plan: Plan[H] = Plan(situation.stored, dict(situation.resumes))
        self.progress = situation.stored or Progress(uid=self.snapshot.uid)
        self.records: dict[str, Record] = {}
        self.bases = dict(self.progress.bases)
        self.claimed: set[str] = set()
        self.resumes: dict[str, Record] = {}
        self.asked_to_resume: set[str] = set()
        self.passed_an_old = False
        self.held: set[str] = set()
        """Those that are due, and wait for another handler or for their related objects."""
        self.unfetched: set[str] = set()
        self.outdated: dict[str, Record] = {}
        """The new records of those that an input has made due."""
        self.as_found: dict[str, Record] = {}
        """Records as they were before their inputs were brought up to date."""

    def life(self) -> Plan[H]:
        if not any(map(self.filters.follow, self.handlers)):
            # One last mark, so that readers of the object do not wait for handlers that will not come.
            self.plan.progress = self.stored and replace(self.stored, ignored=True)
            self.plan.settled = self.stored is None
            return self.plan
        self.progress = self._with_rerun(align(self.snapshot, self.stored, self.handlers))
        self.records = dict(self.progress.handlers)
        self.bases = {**self.progress.bases, UNKNOWN_VALUE: Baseline.lost(UNKNOWN_VALUE)}

        ordered = _in_order(self.handlers, lambda handler: handler.depends)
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
        elif not self.plan.runs:
            self._consider_repeats(ordered)
        elif len(self.plan.runs) > 1:
            order = {handler.id: place for place, handler in enumerate(self.handlers)}
            self.plan.runs.sort(key=lambda run: order[run.handler.id])
        return self.plan

    def deletion(self) -> Plan[H]:
        """Rule 9. An attempt needs no mark here: no edit can take a deletion back."""
        if self.stored is None and not self.situation.has_finalizer:
            return self.plan  # never handled, so there is nothing to clean up
        self.progress = self._with_rerun(self.progress)
        records = dict(self.progress.deletion)
        if not any(record.attempts.state is State.SUCCEEDED for record in records.values()):
            self._consider_resumes()  # rule 10
        for handler in _in_order(self._declared(Reason.DELETE), lambda handler: handler.cleanup_depends):
            if record := self._consider_cleanup(handler, records.get(handler.id)):
                records[handler.id] = record
        if records or self.plan.runs or self.stored:
            self.plan.progress = replace(self.progress, deletion=records)
        return self.plan

    def _consider_cleanup(self, handler: H, record: Record | None) -> Record | None:
        """Returns its record, if that is to change."""
        view, depends = self._view(handler), handler.cleanup_depends
        if record and record.attempts.state is State.SUCCEEDED:
            return None
        inputs = self._inputs(handler, depends, Reason.DELETE) if depends else None
        if record and inputs and (news := input_news(record, inputs, created=True)):
            record = refreshed(record, inputs, news)
        if record and not record.behind(view):
            self.claimed.add(handler.id)  # failed for good, which those after it wait on
            return replace(record, inputs=inputs)
        if not self.filters.select(handler, Reason.DELETE, view.value):
            self.plan.held_back = True
            if self.plan.involved and self.filters.read_status(handler, Reason.DELETE):
                self.claimed.add(handler.id)  # it may yet come, so those after it wait
            return None
        self.plan.needs_finalizer = True
        self.claimed.add(handler.id)
        if handler.id in self.unfetched or (depends and self.claimed.intersection(depends.waits_for)):
            self.plan.held_back = True
            self.plan.pick_again |= handler.id in self.unfetched
            record = record or attempting(None, view)
        elif self._is_due(handler, Reason.DELETE, record, view):
            record = attempting(record, view)
            # Rule 6: a function that also resumes is called once.
            self.plan.runs = [run for run in self.plan.runs if run.handler is not handler]
            self.plan.runs.append(Run(handler, Reason.DELETE, view, view.value))
        return record and replace(record, inputs=inputs)

    def _read_inputs(self, handler: H) -> None:
        """Rule 14."""
        record, view, inputs = self.records[handler.id], self._view(handler), None
        if depends := handler.depends:
            if record.attempts.state is State.IDLE and not record.owes_create:  # a first result is no change to it
                depends = replace(depends, after=tuple(k for k in depends.after if not self.records[k].owes_create))
            inputs = self._inputs(handler, depends, Reason.UPDATE)
        self.as_found[handler.id], that_count = record, inputs and counted(record, view, inputs)
        if inputs and (news := input_news(record, that_count, created=self.progress.created)):
            record = refreshed(record, inputs, None if record.has_news(view) else news)
            record = replace(record, owes_create=record.owes_create or not record.base)
            self.records[handler.id] = self.outdated[handler.id] = record
        elif record.inputs != that_count:
            self.records[handler.id] = replace(record, inputs=that_count)

    def _inputs(self, handler: H, depends: Dependencies, reason: Reason) -> Inputs | None:
        inputs = Inputs(revision=depends.revision, results=result_digests(self.snapshot, depends.after))
        if not depends.has_related:
            return inputs if inputs.revision or inputs.results else None
        picked = self.filters.pick(handler, reason)
        if not picked.fetched:
            self.unfetched.add(handler.id)
        basis = self._basis(0, picked.outside, reads_status=picked.reads_status)
        return replace(inputs, related=picked.digests, picked_for=basis)

    def _with_rerun(self, progress: Progress) -> Progress:
        rerun = Rerun.parse(self.snapshot.annotations.get(self.snapshot.keys.rerun))
        if rerun is None or rerun.token == progress.rerun:
            return progress
        if self.stored is None:
            return replace(progress, rerun=rerun.token)  # it came with a copy
        for handler in self._declared(Reason.RESUME):
            record = self.plan.resumes.get(handler.id)
            if handler.id in rerun.ids or (rerun.wants_default_set and record and record.troubled):
                self.plan.resumes[handler.id] = None
                self.asked_to_resume.add(handler.id)
        return triggered(progress, rerun)

    def _consider_creation(self, handler: H) -> None:
        record, view = self.records[handler.id], self._view(handler)
        if record.creation_owed(view):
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
        for key in (base, *(key for key in reversed(record.tried) if key not in (base, view.digest))):
            old = value(key)
            if self.filters.select(handler, reason, old):
                selected = True
                if self.filters.accept(handler, reason, old):
                    return self._schedule(handler, reason, value(base) if key == UNKNOWN_VALUE else old)
        if selected:
            return self._pass_over(handler)
        # No write for each change to inputs that it does not act on. The skip tells a reader all that counts.
        self.records[handler.id] = self.as_found.get(handler.id, record)
        return self._skip(handler)

    def _consider_resumes(self) -> None:
        busy = self.held.union(*self.plan.involved.values())
        for handler in self._declared(Reason.RESUME):
            if handler.id not in self.plan.resumes:
                continue
            view, record = self._view(handler), self.plan.resumes[handler.id]
            shown = self.progress.resumes.get(handler.id)
            if handler.id in busy:
                record = shown
            elif not self.filters.select(handler, Reason.RESUME, view.value):
                continue
            elif (
                handler.depends
                and handler.depends.has_related
                and not self.filters.pick(handler, Reason.RESUME).fetched
            ):
                self.plan.pick_again = True
            elif (not record or record.behind(view)) and self._is_due(handler, Reason.RESUME, record, view):
                record = self.plan.resumes[handler.id] = attempting(record, view)
                self.plan.runs.append(Run(handler, Reason.RESUME, view, view.value))
            if record and (shown or record.troubled or handler.id in self.asked_to_resume):
                self.resumes[handler.id] = record

    def _schedule(self, handler: H, reason: Reason, old: Any) -> None:
        record, view = self.records[handler.id], self._view(handler)
        self.claimed.add(handler.id)
        if not self._is_held(handler, reason) and self._is_due(handler, reason, record, view):
            self._mark(handler, reason)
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
        # Creation does not wait for what may never come, as it does not for a failed or skipped handler.
        coming = {key for keys in self.plan.involved.values() for key in keys}
        if reason is Reason.CREATE and coming.issuperset(awaited):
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
        """Only when nothing else runs, so that no handler is given a result that is about to change."""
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
            if any(run.handler.id in handler.depends.waits_for for run in self.plan.runs):
                continue
            if self.filters.select(handler, reason, old) and self.filters.accept(handler, reason, old):
                self.plan.runs.append(Run(handler, reason, view, old, repeat=True))

    def _is_due(self, handler: H, reason: Reason, record: Record | None, view: View) -> bool:
        """Rule 4. Whoever is not due now leaves a time to wake at, so nothing unfinished is forgotten."""
        self.plan.involved.setdefault(reason, []).append(handler.id)
        if record is None or record.has_news(view) or not record.attempts.waits(self.situation.now):
            return True
        self._wake_by(record.attempts.due)
        return False

    def _wake_by(self, moment: float | None) -> None:
        self.plan.wake_at = min(filter(None, (self.plan.wake_at, moment)))

    def _protect_bystanders(self) -> None:
        """Rule 5: what creation or a resume does on a later snapshot, update handlers must be able to undo."""
        running = {run.handler.id: run.reason for run in self.plan.runs}
        creating = Reason.CREATE in running.values()
        for handler in self._declared(Reason.UPDATE):
            reason = running.get(handler.id)
            exposed = reason is Reason.RESUME or (creating and reason is None)
            record, view = self.records[handler.id], self._view(handler)
            news = record.has_news(view) or handler.id in self.outdated
            if exposed and news and not self._shown_behind(handler, Reason.UPDATE):
                if record.skipped:  # which has put its inputs back
                    self.records[handler.id] = self.outdated.get(handler.id, record)
                self._mark(handler, Reason.UPDATE)
                if record.skipped:
                    self._skip(handler)

    def _mark(self, handler: H, reason: Reason) -> None:
        """Rule 2. A write of our own also shuts out any that an earlier process left on its way."""
        view = self._view(handler)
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

    def _basis(self, seq: int, outside: tuple[str, ...], *, reads_status: bool) -> Basis:
        status = None
        if reads_status:
            status = UNRECORDED if self.situation.status_churns else self.snapshot.status_digest
        return Basis(self.snapshot.view().digest, seq, status, outside)

    def _pass_over(self, handler: H) -> None:
        """Rule 8: this change is not for it, so its base moves on."""
        view = self._view(handler)
        self.passed_an_old |= handler.names_old
        self.bases[view.digest] = self.snapshot.base(view)
        record = Record(path=view.path, seq=view.seq, digest=view.digest, attempts=IDLE, base=view.digest)
        inputs = self.records[handler.id].inputs
        self.records[handler.id] = replace(record, inputs=inputs and counted(record, view, inputs))

    def _declared(self, reason: Reason) -> list[H]:
        return [handler for handler in self.handlers if reason in handler.reasons]

    def _view(self, handler: H) -> View:
        return self.snapshot.view(handler.path, handler.id)
