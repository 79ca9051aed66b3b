"""What a plan is made from and what it holds, and the steps that an object's life and its cleanup share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from hookop.core.annotations import Rerun
from hookop.core.basis import Basis
from hookop.core.churn import UNRECORDED
from hookop.core.declarations import Declared, Dependencies, Filters, Reason
from hookop.core.inputs import Inputs, result_digests
from hookop.core.progress import Progress, Record
from hookop.core.records import attempting, triggered
from hookop.core.snapshot import Snapshot, View

H = TypeVar("H", bound=Declared)

Resumes = Mapping[str, Record | None]
"""The resume handlers that this process still owes an object; None until their first attempt."""


class Situation(Struct, frozen=True):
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


class Run(Struct, Generic[H], frozen=True):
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
    repeats: list[Run[H]] = field(default_factory=list)
    """Due too, but only for a pass with none of `runs`: no handler is given a result that is about to change."""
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
    has_waiting: bool = False
    """A handler is due in a later pass."""
    pick_again: bool = False
    """A handler waits for related objects that were not fetched."""


def in_order(handlers: Sequence[H], depends: Callable[[H], Dependencies | None]) -> Sequence[H]:
    """None before one that it waits for, which always waits for fewer."""
    if not any(map(depends, handlers)):
        return handlers
    return sorted(handlers, key=lambda handler: len(found.waits_for) if (found := depends(handler)) else 0)


class Planner(Generic[H]):
    def __init__(self, situation: Situation, handlers: Sequence[H], filters: Filters) -> None:
        self.situation, self.handlers, self.filters = situation, handlers, filters
        self.snapshot, self.stored = situation.snapshot, situation.stored
        self.plan: Plan[H] = Plan(situation.stored, dict(situation.resumes))
        self.progress = situation.stored or Progress(uid=self.snapshot.uid)
        self.resumes: dict[str, Record] = {}
        self.asked_to_resume: set[str] = set()
        self.claimed: set[str] = set()
        """Those that have work left, or have failed at it for good."""
        self.held: set[str] = set()
        """Those that are due, and wait for another handler or for their related objects."""
        self.unfetched: set[str] = set()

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
            elif self._awaited(handler):
                record = shown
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

    def _awaited(self, handler: H) -> list[str]:
        """Those that hold it up for now."""
        return []

    def _is_due(self, handler: H, reason: Reason, record: Record | None, view: View) -> bool:
        """Rule 4. Whoever is not due now leaves a time to wake at, so nothing unfinished is forgotten."""
        self.plan.involved.setdefault(reason, []).append(handler.id)
        if record is None or record.has_news(view) or not record.attempts.waits(self.situation.now):
            return True
        self._wake_by(record.attempts.due)
        return False

    def _wake_by(self, moment: float | None) -> None:
        self.plan.wake_at = min(filter(None, (self.plan.wake_at, moment)))

    def _basis(self, seq: int, outside: tuple[str, ...], *, reads_status: bool) -> Basis:
        status = None
        if reads_status:
            status = UNRECORDED if self.situation.status_churns else self.snapshot.status_digest
        return Basis(self.snapshot.view().digest, seq, status, outside)

    def _declared(self, reason: Reason) -> list[H]:
        return [handler for handler in self.handlers if reason in handler.reasons]

    def _view(self, handler: H) -> View:
        return self.snapshot.view(handler.path, handler.id)
