"""What is remembered of the runs that no edit has caused: those for an input, and repeats."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hookop.core.documents import Object
from hookop.core.planner import Run
from hookop.handlers.catalog import Handler
from hookop.reconciler import messages
from hookop.reconciler.passes import Pass
from hookop.reconciler.self_writes import Streak

_DROPPED_REMEMBERED = 16


@dataclass(slots=True)
class Pacing:
    """Of one object, if its kind has such handlers."""

    met_at: float
    repeated_at: dict[str, float] = field(default_factory=dict)
    dropped: tuple[str, ...] = ()
    """The digests of repeats' results that the schema has dropped, and would drop again."""
    _streaks: dict[str, Streak] = field(default_factory=dict)

    def note(self, done: Pass, stored: Object, now: float) -> None:
        """`stored` is the object with the pass's outcome."""
        if repeated_at := done.ledger.repeated_at:
            self.repeated_at |= repeated_at
            self.dropped = (*self.dropped, *done.dropped_from(stored))[-_DROPPED_REMEMBERED:]
        for run in (run for run in done.plan.runs if run.cause):
            streak = self._streaks.setdefault(run.handler.id, Streak.of_input_runs())
            if delay := streak.note(done.began, now):
                messages.warn_of_restless_inputs(done.target, run, streak.count, delay)

    def admit(self, runs: Sequence[Run[Handler]], now: float) -> tuple[list[Run[Handler]], float | None]:
        """The runs that need not back off, and in how many seconds the first of the others may start."""
        waits = {key: each.until - now for key, each in self._streaks.items() if each.until > now}
        held = {run.handler.id for run in runs if run.cause and run.handler.id in waits}
        return [run for run in runs if run.handler.id not in held], min((waits[key] for key in held), default=None)
