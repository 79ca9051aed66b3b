"""What the verdict says of an object and of each of its handlers."""

from dataclasses import dataclass
from enum import StrEnum

from hookop.core.progress import Attempts, Record

UNSTAMPED = "the object changed without a stamp"


class ObjectState(StrEnum):
    """In the order in which they deserve attention."""

    UNREADABLE = "unreadable"
    PAUSED = "paused"
    FAILED = "failed"
    RETRYING = "retrying"
    DELETING = "deleting"
    BEHIND = "behind"
    CONVERGED = "converged"
    UNHANDLED = "unhandled"


class HandlerState(StrEnum):
    FAILED = "failed"
    RETRYING = "retrying"
    PENDING = "pending"
    SUCCEEDED = "succeeded"
    IDLE = "idle"
    SKIPPED = "skipped"


@dataclass(frozen=True, slots=True)
class HandlerStatus:
    id: str
    state: HandlerState
    record: Record
    latest_seq: int
    due_because: str | None = None

    @property
    def attempts(self) -> Attempts:
        """Those at the latest spec: none yet, where the record is about an older one."""
        return Attempts() if self.state is HandlerState.PENDING else self.record.attempts

    @property
    def unstamped(self) -> bool:
        """Only the digest shows that it is behind."""
        return (self.due_because or "").startswith(UNSTAMPED)


@dataclass(frozen=True, slots=True)
class ObjectStatus:
    seq: int
    state: ObjectState
    handlers: tuple[HandlerStatus, ...] = ()
    problem: str | None = None
    unchecked: tuple[str, ...] = ()
    """What a decision depended on and this reader could not check, a sentence each."""
    api_version: str | None = None
    """The version at which the operator reads the object. A verdict on another version of it is worth nothing."""

    @property
    def converged(self) -> bool:
        return self.state is ObjectState.CONVERGED

    @property
    def error(self) -> str | None:
        troubled = (h for h in self.handlers if h.state in (HandlerState.FAILED, HandlerState.RETRYING))
        return self.problem or "; ".join(f"{h.id}: {h.attempts.error}" for h in troubled) or None
