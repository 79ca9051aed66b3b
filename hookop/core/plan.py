"""Who is due: the one place that decides what runs, what is stored first, and when to look again.

The rules are numbered as in docs/promise.md.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from hookop.core.annotations import Rerun
from hookop.core.baseline import Baseline
from hookop.core.churn import UNRECORDED
from hookop.core.declarations import Declared, Filters, Reason
from hookop.core.progress import UNKNOWN_VALUE, Progress, Record, Skip, State
from hookop.core.records import IDLE, align, attempting, triggered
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


@dataclass(frozen=True, slots=True)
class Run(Generic[H]):
    handler: H
    reason: Reason
    view: View
    old: Any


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


def plan(situation: Situation, handlers: Sequence[H], filters: Filters) -> Plan[H]:
    if situation.snapshot.paused:  # rule 16
        return Plan(situation.stored, dict(situation.resumes), needs_finalizer=situation.has_finalizer, settled=False)
    planner = _Planner(situation, handlers, filters)
    return planner.deletion() if situation.snapshot.terminating else planner.life()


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

    def life(self) -> Plan[H]:
        if not any(map(self.filters.follow, self.handlers)):
            # One last mark, so that readers of the object do not wait for handlers that will not come.
            self.plan.progress = self.stored and replace(self.stored, ignored=True)
            self.plan.settled = self.stored is None
            return self.plan
        self.progress = self._with_rerun(align(self.snapshot, self.stored, self.handlers))
        self.records = dict(self.progress.handlers)
        self.bases = {**self.progress.bases, UNKNOWN_VALUE: Baseline.lost(UNKNOWN_VALUE)}

        for handler in self._declared(Reason.CREATE):
            self._consider_creation(handler)
        created = self.progress.created or Reason.CREATE not in self.plan.involved  # rule 5
        for handler in self._declared(Reason.UPDATE):
            if handler.id not in self.claimed:
                self._consider_update(handler, created)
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
        for handler in self._declared(Reason.DELETE):
            view, record = self._view(handler), records.get(handler.id)
            if record and (record.attempts.state is State.SUCCEEDED or not record.behind(view)):
                continue
            if not self.filters.select(handler, Reason.DELETE, view.value):
                self.plan.held_back = True
                continue
            self.plan.needs_finalizer = True
            if self._is_due(handler, Reason.DELETE, record, view):
                records[handler.id] = attempting(record, view)
                # Rule 6: a function that also resumes is called once.
                self.plan.runs = [run for run in self.plan.runs if run.handler is not handler]
                self.plan.runs.append(Run(handler, Reason.DELETE, view, view.value))
        if self.plan.runs or self.stored:
            self.plan.progress = replace(self.progress, deletion=records)
        return self.plan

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
        if not record.owes_create:
            return
        owed = record.creation_owed(view)
        self.plan.settled &= not owed
        if owed:
            self._ask_filters(handler, Reason.CREATE)
        elif self.filters.select(handler, Reason.CREATE, None):
            self.claimed.add(handler.id)  # rule 6: failed for good, and no update until it has succeeded

    def _consider_update(self, handler: H, created: bool) -> None:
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
        return self._pass_over(handler) if selected else self._skip(handler)

    def _consider_resumes(self) -> None:
        busy = {key for keys in self.plan.involved.values() for key in keys}
        for handler in self._declared(Reason.RESUME):
            if handler.id not in self.plan.resumes:
                continue
            view, record = self._view(handler), self.plan.resumes[handler.id]
            shown = self.progress.resumes.get(handler.id)
            if handler.id in busy:
                record = shown
            elif not self.filters.select(handler, Reason.RESUME, view.value):
                continue
            elif (not record or record.behind(view)) and self._is_due(handler, Reason.RESUME, record, view):
                record = self.plan.resumes[handler.id] = attempting(record, view)
                self.plan.runs.append(Run(handler, Reason.RESUME, view, view.value))
            if record and (shown or record.troubled or handler.id in self.asked_to_resume):
                self.resumes[handler.id] = record

    def _schedule(self, handler: H, reason: Reason, old: Any) -> None:
        record, view = self.records[handler.id], self._view(handler)
        self.claimed.add(handler.id)
        if self._is_due(handler, reason, record, view):
            self._mark(handler, reason)
            self.plan.runs.append(Run(handler, reason, view, old))
        elif record.skipped:
            self.records[handler.id] = replace(record, skipped=None)

    def _is_due(self, handler: H, reason: Reason, record: Record | None, view: View) -> bool:
        """Rule 4. Whoever is not due now leaves a time to wake at, so nothing unfinished is forgotten."""
        self.plan.involved.setdefault(reason, []).append(handler.id)
        if record is None or record.has_news(view) or not record.attempts.waits(self.situation.now):
            return True
        self.plan.wake_at = min(filter(None, (self.plan.wake_at, record.attempts.due)))
        return False

    def _protect_bystanders(self) -> None:
        """Rule 5: what creation or a resume does on a later snapshot, update handlers must be able to undo."""
        running = {run.handler.id: run.reason for run in self.plan.runs}
        creating = Reason.CREATE in running.values()
        for handler in self._declared(Reason.UPDATE):
            reason = running.get(handler.id)
            exposed = reason is Reason.RESUME or (creating and reason is None)
            record, view = self.records[handler.id], self._view(handler)
            if exposed and record.has_news(view) and not self._shown_behind(handler, Reason.UPDATE):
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
        if was.base and was.moved(view) and not all(sub.unfinished for sub in was.subs.values()):
            return False  # a revert would make the finished sub-handlers look current again
        return was.attempts.unfinished or (creating and was.owes_create and was.attempts.state is State.IDLE)

    def _skip(self, handler: H) -> None:
        """Rule 8: it keeps its record, and runs when its filters match."""
        record, skip = self.records[handler.id], self._went_by([handler], Reason.UPDATE, self.snapshot.seq)
        if record.skipped != replace(skip, seq=0):  # as an earlier release stored it, which is worth no write
            self.records[handler.id] = replace(record, skipped=skip)

    def _went_by(self, handlers: Sequence[H], reason: Reason, seq: int) -> Skip:
        status = None
        if any(self.filters.read_status(handler, reason) for handler in handlers):
            status = UNRECORDED if self.situation.status_churns else self.snapshot.status_digest
        outside = {name for handler in handlers for name in self.filters.read_outside(handler, reason)}
        return Skip(self.snapshot.view().digest, seq, status, tuple(sorted(outside)))

    def _pass_over(self, handler: H) -> None:
        """Rule 8: this change is not for it, so its base moves on."""
        view = self._view(handler)
        self.passed_an_old |= handler.names_old
        self.bases[view.digest] = self.snapshot.base(view)
        self.records[handler.id] = Record(
            path=view.path, seq=view.seq, digest=view.digest, attempts=IDLE, base=view.digest
        )

    def _declared(self, reason: Reason) -> list[H]:
        return [handler for handler in self.handlers if reason in handler.reasons]

    def _view(self, handler: H) -> View:
        return self.snapshot.view(handler.path, handler.id)
