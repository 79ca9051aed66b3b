"""What a reader knows beyond the object, and what it has to fetch to know that."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hookop.core import storage
from hookop.core.churn import UNRECORDED
from hookop.core.documents import Object, TooDeepError
from hookop.core.picks import Pick
from hookop.core.progress import State
from hookop.core.snapshot import Snapshot
from hookop.core.sync_status import SyncStatus


@dataclass(frozen=True, slots=True, kw_only=True)
class Knowledge:
    """What it lacks is reported as unchecked."""

    digest: Callable[[Pick], str | None] = lambda pick: None
    """Of what a pick selects now."""
    is_fetched: bool = False
    """Some of them were read from the API server, and so later than the object."""
    unread: Mapping[Pick, str] = field(default_factory=dict)
    """Why a pick has no digest."""
    declared: Mapping[str, bool | None] | None = None
    """The operator's sync handlers, with whether each matches the object: None where only a call could tell."""

    @classmethod
    def among(cls, snapshot: Snapshot, children: Sequence[Object], related: Sequence[Object]) -> "Knowledge":
        """For whoever has all of the object's children and related objects at hand."""
        return cls(digest=lambda pick: pick.digest(children if pick.owner else related, snapshot.identity))

    def now(self, recorded: Mapping[Pick, str]) -> dict[Pick, str]:
        """The same picks with their present digests, as far as those are known."""
        return {pick: (_checkable(pick, was) and self.digest(pick)) or was for pick, was in recorded.items()}

    def unchecked(self, recorded: Mapping[Pick, str]) -> Iterator[str]:
        for pick, was in recorded.items():
            subject = f"{'Child' if pick.owner else 'Related'} {pick.resource} were not checked"
            if was == UNRECORDED:
                yield f"{subject}: the operator keeps no digest of them, as when they change too often."
            elif pick.unlisted:
                yield f"{subject}: too many are picked to list them on the object."
            elif self.digest(pick) is None:
                yield f"{subject}: {self.unread.get(pick, 'they were not fetched')}."


def picks_to_check(snapshot: Snapshot) -> list[Pick]:
    """What to fetch for the verdict. Nothing for a handler that the object alone shows to be behind."""
    with contextlib.suppress(TooDeepError, storage.UnreadableProgressError):  # the verdict says so
        return list(
            dict.fromkeys(pick for each in _recorded(snapshot) for pick in each if _checkable(pick, each[pick]))
        )
    return []


def recorded_picks(snapshot: Snapshot) -> list[Pick]:
    """All by which the object's handlers last got their related objects."""
    picks = list(synced.related) if (synced := SyncStatus.on(snapshot)) else []
    with contextlib.suppress(storage.UnreadableProgressError):
        if stored := storage.load_own(snapshot.progress_text, snapshot.uid):
            for record in (*stored.progress.handlers.values(), *stored.progress.deletion.values()):
                picks += (record.inputs.related or ()) if record.inputs else ()
    return picks


def _recorded(snapshot: Snapshot) -> Iterator[Mapping[Pick, str]]:
    if stored := storage.load_own(snapshot.progress_text, snapshot.uid):
        for key, record in (stored.progress.deletion if snapshot.terminating else stored.progress.handlers).items():
            if not (record.inputs and record.inputs.related) or (record.skipped and record.skipped.holds(snapshot)):
                continue
            if record.attempts.state is not State.PENDING and not record.has_news(snapshot.view(record.path, key)):
                yield record.inputs.related
    if not snapshot.terminating and (synced := SyncStatus.on(snapshot)) and synced.is_about(snapshot):
        yield from (synced.related, synced.children)


def _checkable(pick: Pick, recorded: str) -> bool:
    return recorded != UNRECORDED and not pick.unlisted
