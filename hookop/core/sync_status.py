"""The sync annotation: how an object's sync handlers and children last fared. It never decides what runs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import orjson

from hookop.core.annotations import Rerun
from hookop.core.codec import count, optional, present, strings, typed
from hookop.core.documents import encode
from hookop.core.picks import Pick, dump_picks, load_picks
from hookop.core.progress import Attempts, shortened
from hookop.core.snapshot import Snapshot
from hookop.core.storage import dump_attempts, load_attempts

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
    api_version: str | None = None
    """At which the operator reads the object. Without it, the annotation is too old to have any of what follows."""
    skipped: tuple[str, ...] = ()
    """The handlers that their filters left out."""
    status: str | None = None
    """The digest of the object's status, where a handler or a filter reads it."""
    related: Mapping[Pick, str] = field(default_factory=dict)
    children: Mapping[Pick, str] = field(default_factory=dict)
    """Like `related`, with the digest of what each pick selected."""

    @classmethod
    def of(cls, snapshot: Snapshot, handlers: Mapping[str, Attempts]) -> "SyncStatus":
        rerun = Rerun.parse(snapshot.annotations.get(snapshot.keys.rerun))
        digest, token = snapshot.view().digest, rerun.token if rerun else None
        version = snapshot.body.get("apiVersion")
        return cls(
            uid=snapshot.uid, seq=snapshot.seq, digest=digest, rerun=token, handlers=handlers, api_version=version
        )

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
                unapplied=strings(found.get("unapplied", [])),
                awaited=strings(found.get("awaited", [])),
                api_version=optional(found.get("apiVersion"), str),
                skipped=strings(found.get("skipped", [])),
                status=optional(found.get("status"), str),
                related=load_picks(found.get("related", ()), None),
                children=load_picks(found.get("children", ()), found["uid"]),
            )
        except (ValueError, TypeError, LookupError, AttributeError):
            return None

    @property
    def inputs(self) -> dict[Pick | None, str]:
        """The digests of what no stamp counts. The object's own status is under None."""
        own: dict[Pick | None, str] = {None: self.status} if self.status else {}
        own.update(self.related.items())
        return own

    def is_about(self, snapshot: Snapshot) -> bool:
        """Whether nothing has been edited or triggered since."""
        now = SyncStatus.of(snapshot, {})
        return (self.seq, self.digest, self.rerun) == (now.seq, now.digest, now.rerun)

    def __str__(self) -> str:
        handlers = {key: dump_attempts(attempts) for key, attempts in self.handlers.items()}
        about = present(uid=self.uid, seq=self.seq, digest=self.digest, rerun=self.rerun, apiVersion=self.api_version)
        notes = present(skipped=self.skipped, unapplied=self.unapplied, awaited=self.awaited)
        inputs = present(status=self.status, related=dump_picks(self.related), children=dump_picks(self.children))
        return encode(about | notes | inputs | {"v": _VERSION, "handlers": handlers}).decode()


def abridged(notes: Iterable[str]) -> tuple[str, ...]:
    every = sorted(notes)
    rest = [f"and {len(every) - _MAX_NOTES} more"] if len(every) > _MAX_NOTES else []
    return (*map(shortened, every[:_MAX_NOTES]), *rest)
