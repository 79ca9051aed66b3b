"""What the reconciler remembers about one object between calls. Losing it costs repeated runs, never a change."""

import math
from dataclasses import dataclass, field

from hookop.core.documents import Object, version_of
from hookop.core.planner import Resumes
from hookop.core.snapshot import Snapshot
from hookop.core.storage import Stored
from hookop.handlers.objects import HandlerObject
from hookop.reconciler.matcher import Matcher
from hookop.reconciler.outbox import Outbox
from hookop.reconciler.pacing import Pacing
from hookop.reconciler.passes import Pass
from hookop.reconciler.self_writes import SelfWriteBackoff, Streak

# Only a restore of etcd makes versions go back for longer than a cache can lag.
_STALE_SECONDS = 60

# A write that was on its way, or a filter that flickers, explains a second release.
_MAX_RELEASES = 2
# Another operator takes an object up again at once. A person or a pipeline that puts a finalizer back is slower.
_FIGHT_SECONDS = 5
# For the other's delete handlers. If it has been removed meanwhile, nobody else would let the object go.
ANOTHERS_CLEANUP_SECONDS = 60

_NOTHING: Resumes = {}


@dataclass(slots=True)
class InFlight:
    resumes: Resumes = field(default_factory=lambda: _NOTHING)
    pass_: Pass | None = None
    """Kept until its outcome is seen stored."""
    outbox: Outbox = field(default_factory=Outbox)
    offered: tuple[Stored, str] | None = None
    """The progress of the last reply, with its text."""
    contested: int | None = None
    """The hash of a stored progress that a write, ours or an earlier process's, may be on its way to replace."""
    echo: SelfWriteBackoff | None = None
    rollbacks: Streak | None = None
    pacing: Pacing | None = None
    marked: Matcher | None = None
    """That of the last plan, if it ended in a mark."""
    complaint: str | None = None
    terminating: bool = False
    version: int = 0
    stale_since: float | None = None
    releases: int = 0
    """How often in a row it had to be let go, though this process never took it up."""
    was_released: bool = True
    released_at: float = 0
    deletion_seen_at: float = 0
    found_at: object = None
    """Its `edition`, if it existed at start-up."""

    def is_as_found(self, snapshot: Snapshot) -> bool:
        return self.found_at is not None and self.found_at == edition(snapshot)

    def before_mark(self, snapshot: Snapshot) -> HandlerObject | None:
        """The object as the filters last judged it, if only the mark has changed it since."""
        marked, self.marked = self.marked, None
        if marked and self.offered and self.offered[1] == snapshot.progress_text:
            was, now = ((s.view().digest, s.status_digest, s.terminating) for s in (marked.snapshot, snapshot))
            return marked.judged if was == now else None
        return None

    def count_release(self, now: float, *, releasing: bool, taking: bool) -> bool:
        """Returns whether this is the one too many, after which the object is `anothers`."""
        again = releasing and self.was_released
        if again and not self.anothers:
            self.releases, self.released_at = self.releases * (now - self.released_at < _FIGHT_SECONDS), now
        self.releases, self.was_released = 0 if taking else self.releases + again, not releasing
        return again and self.releases == _MAX_RELEASES + 1

    @property
    def anothers(self) -> bool:
        """Something keeps taking it up again, as only a copy of this operator with other filters would."""
        return self.releases > _MAX_RELEASES

    def left_alone_until(self, now: float) -> float:
        """For one that is `anothers`: until when its finalizer is none of our business."""
        if not self.terminating:
            return math.inf
        self.deletion_seen_at = self.deletion_seen_at or now
        return self.deletion_seen_at + ANOTHERS_CLEANUP_SECONDS

    def is_stale(self, body: Object, now: float) -> bool:
        """Whether a newer state of the object has been here already."""
        version = version_of(body)
        if 0 < version < self.version:
            self.stale_since = self.stale_since or now
            if now - self.stale_since < _STALE_SECONDS:
                return True
        self.version, self.stale_since = version, None
        return False


def edition(snapshot: Snapshot) -> object:
    """What a user's edit or deletion changes, and hookop's bookkeeping does not."""
    return snapshot.seq, snapshot.body["metadata"].get("generation"), snapshot.terminating
