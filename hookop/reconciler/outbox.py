"""Handlers' results and patches, from when they are made until they are stored."""

import itertools
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from hookop.core.conditions import patched, resolved
from hookop.core.documents import Object, Path, merged
from hookop.core.patches import conflicts
from hookop.protocol import Change, LoopReport

# Unique across restarts, since a loop in another process may still report on older ids.
_ids = (f"{process}-{n}" for process in (secrets.token_hex(4),) for n in itertools.count(1))


class Sender(Protocol):
    """Whoever must hear that a change will not be stored as it is."""

    def rejected(self, why: str) -> None: ...

    def conflicted(self, patch: Object, paths: Sequence[Path]) -> Object:
        """Someone has edited these fields since the handler saw them. Returns what to store in place of the patch."""


@dataclass(slots=True)
class _Entry:
    change: Change
    seen: Sequence[Object]
    sender: Sender


class Outbox:
    def __init__(self) -> None:
        self._waiting: dict[str, _Entry] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @property
    def changes(self) -> list[Change]:
        return [entry.change for entry in self._waiting.values()]

    def add(self, patch: Object, seen: Sequence[Object], sender: Sender) -> None:
        """Outside status, the patch may replace only values that are in one of the states `seen`."""
        rest = {key: value for key, value in patch.items() if key != "status"}
        change = Change(id=next(_ids), status=patch.get("status") or {}, patch=rest)
        self._waiting[change.id] = _Entry(change, seen if rest else (), sender)

    def changes_for(self, body: Object, too_new: Callable[[Object], bool] | None = None) -> list[Change]:
        """What to store on the object in this state, once the patches that would undo an edit have given way.

        The list ends before a patch that was made from a state which is `too_new` to be compared with this one.
        """
        changes = []
        for entry in list(self._waiting.values()):
            if patch := entry.change.patch:
                if too_new and too_new(entry.seen[0]):
                    break
                if paths := conflicts(body, patch, entry.seen):
                    patch = entry.sender.conflicted(patch, paths)
                    entry.change = entry.change.model_copy(update={"patch": patch})
                body = merged(body, patch)
            status = {"status": entry.change.status} if entry.change.status else {}
            if patch or resolved(body, status):  # conditions that are so already are not worth a request
                changes.append(entry.change)
                body = patched(body, status)
            else:
                del self._waiting[entry.change.id]
        return changes

    def settle(self, report: LoopReport) -> None:
        for change_id in report.stored:
            self._waiting.pop(change_id, None)
        for change_id, why in report.rejected.items():
            if entry := self._waiting.pop(change_id, None):
                entry.sender.rejected(why)
