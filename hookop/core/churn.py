"""An input that keeps changing and alters nothing, such as a heartbeat, must not cost a write each time."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from hookop.core.baseline import digest
from hookop.core.copying import replace
from hookop.core.lru import LRU

UNRECORDED = "-"
"""In place of a digest that is not kept up, as when what it is of changes too often."""

# After so many such changes in a row, with no pause of this length, its digest is left out until there is one.
IDLE_CHANGES, QUIET_SECONDS = 10, 120.0
# What is forgotten early costs a few more writes.
_REMEMBERED = 100_000

_K = TypeVar("_K", bound=Hashable)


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


class Churn(Generic[_K]):
    """Counts, for each input of each object, the changes that left the answer as it was."""

    def __init__(self) -> None:
        self._objects: LRU[str, tuple[str, dict[_K, _Input]]] = LRU(_REMEMBERED)

    def damped(
        self, uid: str, digests: Mapping[_K, str], stored: Mapping[_K, str], answer: object, now: float
    ) -> tuple[dict[_K, str], float | None]:
        """The digests to record, and in how many seconds one that is UNRECORDED may be recorded again."""
        if not digests:
            return {}, None
        gist = digest(uid, answer)
        last_gist, last = self._objects.get(uid, (gist, {}))
        inputs = {
            key: last[key].after(found, now, same_answer=gist == last_gist)
            if key in last  # else an earlier process may have counted
            else _Input(found, now, IDLE_CHANGES + 1 if stored.get(key) == UNRECORDED != found else 0)
            for key, found in digests.items()
        }
        self._objects[uid] = gist, inputs
        churning = {key: each for key, each in inputs.items() if each.idle_changes > IDLE_CHANGES}
        quiet_in = min((each.changed_at + QUIET_SECONDS - now for each in churning.values()), default=None)
        return {**digests, **dict.fromkeys(churning, UNRECORDED)}, quiet_in
