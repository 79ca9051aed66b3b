"""The plan for an object that is being deleted."""

from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from hookop.core.declarations import Filters, Reason
from hookop.core.planner import H, Plan, Planner, Run, Situation, in_order
from hookop.core.progress import Record, State
from hookop.core.records import attempting, input_news, refreshed


class CleanupPlanner(Planner[H]):
    def __init__(self, situation: Situation, handlers: Sequence[H], filters: Filters) -> None:
        super().__init__(situation, handlers, filters)
        self.gated: set[str] = set()
        """Those that a filter on status leaves out for now."""

    def make(self) -> Plan[H]:
        """Rule 9. An attempt needs no mark here: no edit can take a deletion back."""
        if self.stored is None and not self.situation.has_finalizer:
            return self.plan  # never handled, so there is nothing to clean up
        self.progress = self._with_rerun(self.progress)
        records = dict(self.progress.deletion)
        if not any(record.attempts.state is State.SUCCEEDED for record in records.values()):
            self._consider_resumes()  # rule 10
        last = []
        for handler in in_order(self._declared(Reason.DELETE), attrgetter("cleanup_depends")):
            if handler.cleanup_depends and self.gated.intersection(handler.cleanup_depends.waits_for):
                last.append(handler)
            elif record := self._consider_cleanup(handler, records.get(handler.id)):
                records[handler.id] = record
        for handler in last:
            if self.plan.involved:  # what those store may let in one that it comes after
                self.claimed |= self.gated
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
            if self.filters.read_status(handler, Reason.DELETE):
                self.gated.add(handler.id)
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
            cause = None if record.attempts.failures else record.cause
            self.plan.runs.append(Run(handler, Reason.DELETE, view, view.value, cause=cause))
        return record and replace(record, inputs=inputs)
