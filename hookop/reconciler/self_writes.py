"""Rule 4: passes back off that are caused only by the one before, or by someone who keeps undoing its writes."""

from dataclasses import dataclass

from hookop.core.copying import replace
from hookop.core.diff import diff
from hookop.core.documents import Path
from hookop.core.essence import field_of
from hookop.core.progress import Record, State
from hookop.core.snapshot import Snapshot
from hookop.reconciler.passes import Pass, overlaps

# Filling in a default and running once more is normal, so the first such pass is not held.
_FIRST_DELAY = 0.25
_MAX_DELAY = 60.0
# Handlers that watch status.phase and write the next one make a pass for each phase, and are no loop.
_FREE_STATUS_PASSES = 20


@dataclass(frozen=True, slots=True)
class SelfWriteBackoff:
    streak: int
    until: float
    paths: tuple[Path, ...]
    seen: tuple[object, ...]
    carried: bool = False
    """Over a pass that wrote nothing, to the handlers that come after those of that pass."""

    @classmethod
    def after(
        cls, last: "SelfWriteBackoff | None", done: Pass, snapshot: Snapshot, now: float
    ) -> "SelfWriteBackoff | None":
        """Set where nothing but the writes of the pass that is `done` has put handlers behind in `snapshot`."""
        changed, advice = list[Path](), ""
        if done.conflicts:  # most likely with what the handler has written through a client of its own
            changed, advice = done.conflicts, "Write a field with `patch` or with a client, but not with both."
        elif done.patched_paths:
            changed = [path for key, record in done.ledger.records() for path in _news(done, snapshot, key, record)]
            advice = "Write only what differs, or write it to status."
            if not all(overlaps(path, done.patched_paths) for path in changed):
                return None
        if last and last.carried and last.seen != _state(done.snapshot, last.paths):
            last = None
        if not changed:
            unedited = last and done.plan.has_waiting and last.seen == _state(snapshot, last.paths)
            return replace(last, carried=True) if last and unedited else None
        streak = last.streak + 1 if last else 1
        if in_status := all(path[:1] == ("status",) for path in changed):
            advice = "Write only what differs, or watch a narrower field."
        if delay := _delay(streak - _FREE_STATUS_PASSES * in_status):
            done.target.logger(seq=snapshot.seq).warning(
                "Handlers' own writes to %s have made them due %d times in a row; the next pass waits %gs. %s",
                ".".join(changed[0]),
                streak,
                delay,
                advice,
            )
        paths = tuple({record.path for _, record in done.ledger.records()})
        return cls(streak, now + delay, paths, _state(snapshot, paths))

    def holds(self, snapshot: Snapshot, now: float) -> bool:
        """Anyone else's edit, a trigger or a deletion ends the wait."""
        return now < self.until and self.seen == _state(snapshot, self.paths)


@dataclass(slots=True)
class Streak:
    """Something that may be a loop: it is slowed down once it has come `free` times with no `calm` seconds between."""

    free: int
    calm: float
    count: int = 0
    until: float = 0

    @classmethod
    def of_rollbacks(cls) -> "Streak":
        """As from a controller that keeps applying a copy. A write that is lost or outdated is counted too."""
        return cls(free=3, calm=10)

    @classmethod
    def of_input_runs(cls) -> "Streak":
        """As when a handler writes something new to an object that it picks."""
        return cls(free=5, calm=1)

    def note(self, began: float, ended: float) -> float:
        """Returns for how long the next one is to wait."""
        self.count = self.count + 1 if began < self.until + self.calm else 1
        self.until = ended + (delay := _delay(self.count - self.free))
        return delay


def _delay(streak: int) -> float:
    return 0 if streak <= 1 else min(_FIRST_DELAY * 2.0 ** min(streak - 2, 10), _MAX_DELAY)


def correct_echoes(done: Pass, snapshot: Snapshot) -> None:
    """The API server prunes and defaults, so a patch may have left a scope other than the pass expected.

    Only for handlers that will run again anyway: should this mistake a user's edit for an echo, it is late, not lost.
    """
    for key, record in list(done.ledger.records()):
        if record.attempts.state is State.RETRYING and record.echo:
            changed = _news(done, snapshot, key, record)
            if changed and all(overlaps(path, done.patched_paths) for path in changed):
                done.ledger.take_for_echo(key, record, snapshot.view(record.path, key).digest)


def _news(done: Pass, snapshot: Snapshot, key: str, record: Record) -> list[Path]:
    """Where the record's scope has changed since the pass began, if that puts it behind."""
    view = snapshot.view(record.path, key)
    if record.skipped or not record.has_news(view):
        return []
    return [field_of(record.path) + item.field for item in diff(done.snapshot.view(record.path, key).value, view.value)]


def _state(snapshot: Snapshot, paths: tuple[Path, ...]) -> tuple[object, ...]:
    rerun = snapshot.annotations.get(snapshot.keys.rerun)
    return snapshot.seq, snapshot.terminating, rerun, *(snapshot.view(path).digest for path in paths)
