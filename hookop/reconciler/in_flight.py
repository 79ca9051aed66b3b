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

    def is_stale(self, body: Object, now: float) -> bool:
        """Whether a newer state of the object has been here already."""
        version = version_of(body)
        if 0 < version < self.version:
            self.stale_since = self.stale_since or now
            if now - self.stale_since < _STALE_SECONDS:
                return True
        self.version, self.stale_since = version, None
        return False
