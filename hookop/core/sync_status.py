"""The sync annotation: how an object's sync handlers and children last fared. It never decides what runs."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field

import orjson

from hookop.core.annotations import Rerun
from hookop.core.documents import encode
from hookop.core.progress import Attempts, shortened
from hookop.core.snapshot import Snapshot
from hookop.core.storage import count, dump_attempts, load_attempts, optional, present, typed

_VERSION = 1
# A parent may have thousands of children, and all may fail for one reason.
_MAX_NOTES = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class SyncStatus:
    uid: str
    seq: int = 0
    digest: str = ""
    """Of the essence that the handlers were asked about; empty until they have answered."""
    rerun: str | None = None
    handlers: Mapping[str, Attempts] = field(default_factory=dict)
    unapplied: tuple[str, ...] = ()
    """What could not be written, and why."""
    awaited: tuple[str, ...] = ()
    """Children that are still on their way."""

    @classmethod
    def of(cls, snapshot: Snapshot, handlers: Mapping[str, Attempts]) -> "SyncStatus":
        rerun = Rerun.parse(snapshot.annotations.get(snapshot.keys.rerun))
        digest, token = snapshot.view().digest, rerun.token if rerun else None
        return cls(uid=snapshot.uid, seq=snapshot.seq, digest=digest, rerun=token, handlers=handlers)

    @classmethod
    def on(cls, snapshot: Snapshot) -> "SyncStatus | None":
        stored = cls.parse(snapshot.annotations.get(snapshot.keys.sync))
        return stored if stored and stored.uid == snapshot.uid else None

    @classmethod
    def parse(cls, text: str | None) -> "SyncStatus | None":
        """None also for what cannot be read: the next reconcile writes all of it anew."""
        try:
            found = orjson.loads(text) if text else None
            if not found or found["v"] != _VERSION:
                return None
            return cls(
                uid=typed(found["uid"], str),
                seq=count(found.get("seq", 0)),
                digest=typed(found.get("digest", ""), str),
                rerun=optional(found.get("rerun"), str),
                handlers={key: load_attempts(each) for key, each in found["handlers"].items()},
                unapplied=tuple(typed(note, str) for note in found.get("unapplied", ())),
                awaited=tuple(typed(note, str) for note in found.get("awaited", ())),
            )
        except (ValueError, TypeError, LookupError, AttributeError):
            return None

    def is_about(self, snapshot: Snapshot) -> bool:
        """Whether nothing has been edited or triggered since."""
        now = SyncStatus.of(snapshot, {})
        return (self.seq, self.digest, self.rerun) == (now.seq, now.digest, now.rerun)

    def __str__(self) -> str:
        handlers = {key: dump_attempts(attempts) for key, attempts in self.handlers.items()}
        return encode(present(**asdict(self)) | {"v": _VERSION, "handlers": handlers}).decode()


def abridged(notes: Iterable[str]) -> tuple[str, ...]:
    every = sorted(notes)
    rest = [f"and {len(every) - _MAX_NOTES} more"] if len(every) > _MAX_NOTES else []
    return (*map(shortened, every[:_MAX_NOTES]), *rest)
