"""Handlers' results and patches, from when they are made until they are stored."""

import itertools
import secrets
from collections.abc import Callable

from hookop.core.documents import Object
from hookop.protocol import Change, LoopReport

# Unique across restarts, since a loop in another process may still report on older ids.
_ids = (f"{process}-{n}" for process in (secrets.token_hex(4),) for n in itertools.count(1))

Rejected = Callable[[str], None]


class Outbox:
    def __init__(self) -> None:
        self._waiting: dict[str, tuple[Change, Rejected]] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @property
    def changes(self) -> list[Change]:
        return [change for change, _ in self._waiting.values()]

    def add(self, patch: Object, rejected: Rejected) -> None:
        rest = {key: value for key, value in patch.items() if key != "status"}
        change = Change(id=next(_ids), status=patch.get("status") or {}, patch=rest)
        self._waiting[change.id] = change, rejected

    def settle(self, report: LoopReport) -> None:
        for change_id in report.stored:
            self._waiting.pop(change_id, None)
        for change_id, why in report.rejected.items():
            if entry := self._waiting.pop(change_id, None):
                entry[1](why)
