"""What the reconciler remembers about one object between calls. Losing it costs repeated runs, never a change."""

from dataclasses import dataclass, field

from hookop.core.documents import Object, version_of
from hookop.core.plan import Resumes
from hookop.core.progress import Progress
from hookop.reconciler.outbox import Outbox
from hookop.reconciler.passes import Pass
from hookop.reconciler.self_writes import SelfWriteBackoff

# Only a restore of etcd makes versions go back for longer than a cache can lag.
_STALE_SECONDS = 60

# A write that was on its way, or a filter that flickers, explains a second release.
_MAX_RELEASES = 2

_NOTHING: Resumes = {}


@dataclass(slots=True)
class InFlight:
    resumes: Resumes = field(default_factory=lambda: _NOTHING)
    pass_: Pass | None = None
    """Kept until its outcome is seen stored."""
    outbox: Outbox = field(default_factory=Outbox)
    offered: tuple[Progress, str] | None = None
    """The progress of the last reply, with its text."""
    contested: int | None = None
    """The hash of a stored progress that a write, ours or an earlier process's, may be on its way to replace."""
    echo: SelfWriteBackoff | None = None
    complaint: str | None = None
    terminating: bool = False
    version: int = 0
    stale_since: float | None = None
    releases: int = 0
    """How often in a row it had to be let go, though this process never took it up."""
    was_released: bool = True

    def count_release(self, *, releasing: bool, taking: bool) -> bool:
        """Returns whether this is the one too many, after which the object is `anothers`."""
        again = releasing and self.was_released
        self.releases, self.was_released = 0 if taking else self.releases + again, not releasing
        return again and self.releases == _MAX_RELEASES + 1

    @property
    def anothers(self) -> bool:
        """Something keeps taking it up again, as only a copy of this operator with other filters would."""
        return self.releases > _MAX_RELEASES

    def is_stale(self, body: Object, now: float) -> bool:
        """Whether a newer state of the object has been here already."""
        version = version_of(body)
        if 0 < version < self.version:
            self.stale_since = self.stale_since or now
            if now - self.stale_since < _STALE_SECONDS:
                return True
        self.version, self.stale_since = version, None
        return False
