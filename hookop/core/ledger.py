"""The records of one pass, as the outcomes of its handlers come in."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from hookop.core.declarations import Reason
from hookop.core.planner import Plan, Run
from hookop.core.progress import Attempts, Progress, Record, State
from hookop.core.records import attempting, counted
from hookop.core.snapshot import Snapshot


class Tally(Struct, frozen=True):
    succeeded: int
    failed: int
    left: int

    @classmethod
    def of(cls, attempts: Iterable[Attempts]) -> "Tally":
        states = [each.state for each in attempts]
        finished = states.count(State.SUCCEEDED), states.count(State.FAILED)
        return cls(*finished, left=len(states) - sum(finished))

    def __str__(self) -> str:
        return f"{self.succeeded} succeeded, {self.failed} failed, {self.left} left"


class Ledger:
    def __init__(self, snapshot: Snapshot, plan: Plan[Any]) -> None:
        assert plan.progress
        self._snapshot, self._plan, self._start = snapshot, plan, plan.progress
        self._bases = dict(plan.progress.bases)
        self._handlers, self._deletion = dict(plan.progress.handlers), dict(plan.progress.deletion)
        self._resuming = {key: record for key, record in plan.resumes.items() if record}
        self._resumed: set[str] = set()
        self._repeating = {
            run.handler.id: replace(attempting(self._handlers[run.handler.id], run.view), subs={})
            for run in plan.runs
            if run.repeat
        }

    def record(self, run: Run[Any]) -> Record:
        return self._book(run.reason, repeat=run.repeat)[run.handler.id]

    def note_sub(self, run: Run[Any], sub_id: str, attempts: Attempts) -> None:
        record = self.record(run)
        self._book(run.reason, repeat=run.repeat)[run.handler.id] = replace(
            record, subs={**record.subs, sub_id: attempts}
        )

    def note(self, run: Run[Any], attempts: Attempts) -> None:
        book = self._book(run.reason, repeat=run.repeat)
        record = book[run.handler.id]
        if run.repeat:
            return self._note_repeat(run.handler.id, replace(record, attempts=attempts))
        if attempts.state is State.SUCCEEDED and run.reason in (Reason.CREATE, Reason.UPDATE):
            base = record.base and run.view.digest
            subs = record.subs and {k: sub for k, sub in record.subs.items() if sub != Attempts()}  # those that came
            record = replace(record, attempts=attempts, owes_create=False, base=base, tried=(), subs=subs, cause=None)
            if record.inputs:
                record = replace(record, inputs=counted(record, run.view, record.inputs))
            if record.base:
                self._bases[record.base] = self._snapshot.base(run.view)
        else:
            record = replace(record, attempts=attempts)
        book[run.handler.id] = record
        if run.reason is Reason.DELETE:  # rule 10: no resume handler follows a delete handler
            self._resumed.update(self._plan.resumes)
        elif attempts.unfinished or (run.reason is Reason.RESUME and record.troubled):
            self._resumed.discard(run.handler.id)
        else:
            self._resumed.add(run.handler.id)
        return None

    def _note_repeat(self, key: str, record: Record) -> None:
        """Only a failure is stored, and is then retried like any other."""
        self._repeating[key] = record
        if record.troubled:
            self._handlers[key] = replace(record, owes_create=not record.base)

    @property
    def repeated_at(self) -> dict[str, float]:
        done = {key: record.attempts for key, record in self._repeating.items()}
        return {key: each.ended for key, each in done.items() if each.state is State.SUCCEEDED and each.ended}

    def retract(self, run: Run[Any], planned: Record, attempts: Attempts) -> None:
        """Take back an outcome whose result or patch the API server would not store."""
        self._book(run.reason, repeat=run.repeat)[run.handler.id] = planned
        self.note(run, attempts)

    def expect_echo(self, patched: Snapshot) -> None:
        """Rule 4: what the pass's own writes do to a scope neither ends a wait nor revives a failure."""
        for book in (self._handlers, self._deletion, self._resuming):
            for key, record in book.items():
                if not record.troubled:
                    continue
                before, after = self._snapshot.view(record.path, key), patched.view(record.path, key)
                if before.digest != after.digest and not record.has_news(before):
                    book[key] = replace(record, echo=after.digest)

    def records(self) -> Iterator[tuple[str, Record]]:
        """Every record that a change to its scope could make due."""
        for book in (self._handlers, self._deletion, self._resuming):
            for key, record in book.items():
                if record.base or record.troubled:
                    yield key, record

    def take_for_echo(self, key: str, record: Record, digest: str) -> None:
        for book in (self._handlers, self._deletion, self._resuming):
            if book.get(key) is record:
                book[key] = replace(record, echo=digest)

    @property
    def progress(self) -> Progress:
        created = self._start.created or not (self._snapshot.terminating or self.tally(Reason.CREATE).left)
        troubled = {key: record for key, record in self._resuming.items() if record.troubled}
        resumes = {key: each for key, each in {**self._start.resumes, **troubled}.items() if key not in self._resumed}
        return replace(
            self._start,
            resumes=resumes,
            created=created,
            handlers=dict(self._handlers),
            deletion=dict(self._deletion),
            bases=self._bases,
        )

    @property
    def resumes(self) -> dict[str, Record | None]:
        return {key: self._resuming.get(key) for key in self._plan.resumes if key not in self._resumed}

    @property
    def needs_finalizer(self) -> bool:
        if self._snapshot.terminating:
            return self._plan.held_back or self.tally(Reason.DELETE).left > 0
        return self._plan.needs_finalizer

    def tally(self, reason: Reason) -> Tally:
        book = self._book(reason)
        return Tally.of([book[key].attempts for key in self._plan.involved.get(reason, ()) if key in book])

    def standing(self, run: Run[Any]) -> dict[str, Attempts]:
        """By id, the attempts that have been made for this snapshot and the run's reason, sub-handlers' included."""
        found: dict[str, Attempts] = {}
        for key, record in self._book(run.reason, repeat=run.repeat).items():
            concerned = record.base if run.reason is Reason.UPDATE else True
            if concerned and not record.has_news(self._snapshot.view(record.path, key)):
                found |= {key: record.attempts, **record.subs}
        return found

    def _book(self, reason: Reason, *, repeat: bool = False) -> dict[str, Record]:
        if repeat:
            return self._repeating
        return (
            self._deletion if reason is Reason.DELETE else self._resuming if reason is Reason.RESUME else self._handlers
        )
