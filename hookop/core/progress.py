"""What is known about each handler of one object."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from hookop.core.baseline import Baseline
from hookop.core.documents import Path
from hookop.core.snapshot import View


class State(StrEnum):
    IDLE = "idle"  # nothing is owed, though the handler has not run for this value
    PENDING = "pending"  # an attempt is owed or under way
    RETRYING = "retrying"
    SUCCEEDED = "succeeded"
    FAILED = "failed"  # for good: only a change or a trigger gives it another try


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempts:
    """How a handler or a sub-handler has fared with one value of its scope."""

    state: State = State.PENDING
    failures: int = 0
    started: float | None = None
    ended: float | None = None
    due: float | None = None
    error: str | None = None

    @property
    def unfinished(self) -> bool:
        return self.state in (State.PENDING, State.RETRYING)

    def waits(self, now: float) -> bool:
        return self.state is State.RETRYING and self.due is not None and self.due > now


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    path: Path = ()
    """The watched field; empty for the essence."""
    seq: int
    digest: str
    attempts: Attempts = Attempts()
    base: str | None = None
    """Key into the bases. None for a handler that does not follow updates."""
    owes_create: bool = False
    echo: str | None = None
    """The digest that the operator's own patches give the scope; seeing it is no news."""
    skipped: str | None = None
    """The essence's digest when the filters last kept this handler from running."""
    subs: Mapping[str, Attempts] = field(default_factory=dict)

    def moved(self, view: View) -> bool:
        """The number catches what values hide (A, B, A); the digest, what no webhook stamped."""
        return self.seq != view.seq or self.digest != view.digest

    def has_news(self, view: View) -> bool:
        """The scope has moved, and not just by the operator's own patches."""
        return self.moved(view) and view.digest != self.echo

    def behind(self, view: View) -> bool:
        return self.has_news(view) or self.attempts.unfinished

    def creation_owed(self, view: View) -> bool:
        return self.owes_create and (self.attempts.state is not State.FAILED or self.has_news(view))


@dataclass(frozen=True, slots=True, kw_only=True)
class Progress:
    uid: str
    created: bool = False
    ignored: bool = False
    """No handler's filters match any more."""
    rerun: str | None = None
    handlers: Mapping[str, Record] = field(default_factory=dict)
    deletion: Mapping[str, Record] = field(default_factory=dict)
    bases: Mapping[str, Baseline] = field(default_factory=dict, compare=False)
    """By digest, so equal bases are stored once. The records name them, so they add nothing to equality."""
