"""Handlers' results and patches, from when they are made until they are stored."""

import itertools
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from hookop.core.conditions import patched, resolved
from hookop.core.documents import Object, Path, merged
from hookop.core.patches import conflicts
from hookop.errors import PermanentError, TemporaryError
from hookop.handlers.transforms import Transformed
from hookop.protocol import Change, ExactChange, LoopReport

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
    transformed: Transformed | None = None


class Outbox:
    __slots__ = ("_waiting",)  # every object has one

    def __init__(self) -> None:
        self._waiting: dict[str, _Entry] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @property
    def changes(self) -> list[Change]:
        return [entry.change for entry in self._waiting.values()]

    def add(self, patch: Object, seen: Sequence[Object], sender: Sender) -> None:
        """Outside status, the patch may replace only values that are in one of the states `seen`."""
        transformed = patch if isinstance(patch, Transformed) else None
        if transformed and transformed.plain:
            self.add(transformed.plain, seen, sender)
            patch = transformed = transformed.alone()
        change = _change(Change, next(_ids), patch)
        self._waiting[change.id] = _Entry(change, seen if change.patch else (), sender, transformed)

    def changes_for(self, body: Object, too_new: Callable[[Object], bool] | None = None) -> list[Change]:
        """What to store on the object in this state, once the patches that would undo an edit have given way.

        The list ends before a patch that was made from a state which is `too_new` to be compared with this one.
        """
        changes = []
        for entry in list(self._waiting.values()):
            if entry.transformed:
                patch = _remade(entry, entry.transformed, body)
                body = merged(body, patch)
            elif patch := entry.change.patch:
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
        if not self._waiting:
            self._waiting.clear()  # only this frees its table


def _change(kind: type[Change], change_id: str, patch: Object) -> Change:
    rest = {key: value for key, value in patch.items() if key != "status"}
    return kind(id=change_id, status=patch.get("status") or {}, patch=rest)


def _remade(entry: _Entry, transformed: Transformed, body: Object) -> Object:
    """Returns the part outside status."""
    try:
        effect = transformed.effect_on(body)
    except (PermanentError, TemporaryError) as error:
        effect = {}
        entry.sender.rejected(str(error))
    entry.change = _change(ExactChange, entry.change.id, effect)
    return entry.change.patch
