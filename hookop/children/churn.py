"""An input that keeps changing and alters nothing, such as a heartbeat, must not cost a write each time."""

from dataclasses import dataclass, replace

from hookop.core.baseline import digest
from hookop.core.lru import LRU
from hookop.core.sync_inputs import UNRECORDED, Pick
from hookop.core.sync_status import SyncStatus

# After so many such changes in a row, with no pause of this length, its digest is left out until there is one.
IDLE_CHANGES, QUIET_SECONDS = 10, 120.0
# What is forgotten early costs a few more writes.
_REMEMBERED = 100_000


@dataclass(frozen=True, slots=True)
class _Input:
    digest: str
    changed_at: float
    idle_changes: int = 0

    def after(self, digest: str, now: float, *, same_answer: bool) -> "_Input":
        count = self.idle_changes if now < self.changed_at + QUIET_SECONDS else 0
        if digest == self.digest:
            return replace(self, idle_changes=count)
        return _Input(digest, now, count + 1 if same_answer else 0)


class Churn:
    """Counts, for each parent, the changes of its status and of each related pick that left the answer as it was."""

    def __init__(self) -> None:
        self._parents: LRU[str, tuple[str, dict[Pick | None, _Input]]] = LRU(_REMEMBERED)

    def damped(
        self, status: SyncStatus, stored: SyncStatus | None, answer: object, now: float
    ) -> tuple[SyncStatus, float | None]:
        """The annotation without the digests that churn, and in how many seconds one of those may be recorded."""
        if not (digests := _digests(status)):
            return status, None
        before, gist = _digests(stored) if stored else {}, digest(status.uid, answer)
        last_gist, last = self._parents.get(status.uid, (gist, {}))
        inputs = {
            key: last[key].after(found, now, same_answer=gist == last_gist)
            if key in last  # else an earlier process may have counted
            else _Input(found, now, IDLE_CHANGES + 1 if before.get(key) == UNRECORDED != found else 0)
            for key, found in digests.items()
        }
        self._parents[status.uid] = gist, inputs
        churning = {key: each for key, each in inputs.items() if each.idle_changes > IDLE_CHANGES}
        related = {pick: UNRECORDED if pick in churning else found for pick, found in status.related.items()}
        quiet_in = min((each.changed_at + QUIET_SECONDS - now for each in churning.values()), default=None)
        return replace(status, related=related, status=UNRECORDED if None in churning else status.status), quiet_in


def _digests(status: SyncStatus) -> dict[Pick | None, str]:
    """The object's own status is under None."""
    digests: dict[Pick | None, str] = {None: status.status} if status.status else {}
    digests.update(status.related.items())
    return digests
