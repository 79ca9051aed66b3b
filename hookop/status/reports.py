"""What is said about an object, over REST and by `hookop status -o json`. Of its content, only why it is paused."""

from datetime import UTC, datetime
from typing import Self

from pydantic import Field

from hookop.core.documents import Object
from hookop.core.essence import field_key, field_of
from hookop.core.progress import Attempts, State
from hookop.core.resources import Resource
from hookop.core.status import HandlerState, HandlerStatus, ObjectState, ObjectStatus
from hookop.protocol import Model


class SubHandlerReport(Model):
    id: str = Field(examples=["provision/volume"])
    state: State
    attempts: int
    error: str | None
    next_retry: datetime | None


class HandlerReport(Model):
    id: str = Field(examples=["provision"])
    state: HandlerState
    """`pending` is running or about to; `idle` has had no cause to run; `skipped` is kept out by its filters."""
    field: str | None = Field(examples=[None])
    """The path that it watches, which has a seq of its own; null for the whole object."""
    seq: int = Field(examples=[3])
    """The change that it last attempted."""
    latest_seq: int = Field(examples=[3])
    """The change that it has to reach."""
    attempts: int = Field(examples=[2])
    """Finished calls for the latest change."""
    error: str | None = Field(examples=["the storage pool is full"])
    """Of the last of those calls."""
    next_retry: datetime | None
    last_finished: datetime | None
    due_because: str | None = Field(examples=["its last attempt failed"])
    sub_handlers: list[SubHandlerReport]

    @classmethod
    def of(cls, handler: HandlerStatus) -> Self:
        record, attempts = handler.record, handler.attempts
        subs = {} if handler.state is HandlerState.PENDING and record.seq != handler.latest_seq else record.subs
        return cls(
            id=handler.id,
            state=handler.state,
            field=field_key(field_of(record.path)) or None,
            seq=record.seq,
            latest_seq=handler.latest_seq,
            attempts=_calls(attempts),
            error=attempts.error,
            next_retry=moment(attempts.due),
            last_finished=moment(record.attempts.ended),
            due_because=handler.due_because,
            sub_handlers=[
                SubHandlerReport(
                    id=key, state=sub.state, attempts=_calls(sub), error=sub.error, next_retry=moment(sub.due)
                )
                for key, sub in subs.items()
            ],
        )


class ObjectReport(Model):
    resource: str = Field(examples=["databases.example.com"])
    kind: str = Field(examples=["Database"])
    namespace: str | None = Field(examples=["default"])
    name: str = Field(examples=["orders"])
    uid: str
    seq: int = Field(examples=[3])
    """How many changes the webhook has counted."""
    state: ObjectState = Field(examples=["retrying"])
    """`unhandled`: the operator has not come to it yet, or no handler's filters match."""
    converged: bool = Field(examples=[False])
    """Every handler has finished on the object as it now stands."""
    error: str | None = Field(examples=["provision: the storage pool is full"])
    """All that holds it up. Of a paused object: who has paused it, and why."""
    unchecked: list[str] = Field(default_factory=list, examples=[[]])
    """What the state depends on and could not be checked, a sentence each."""
    handlers: list[HandlerReport]

    @classmethod
    def of(cls, resource: Resource, body: Object, found: ObjectStatus) -> Self:
        metadata = body["metadata"]
        return cls(
            resource=resource.name,
            kind=resource.kind,
            namespace=metadata.get("namespace"),
            name=metadata["name"],
            uid=metadata.get("uid", ""),
            seq=found.seq,
            state=found.state,
            converged=found.converged,
            error=found.error,
            unchecked=list(found.unchecked),
            handlers=[HandlerReport.of(handler) for handler in found.handlers],
        )

    @property
    def settled(self) -> bool:
        """Nothing more will happen unless someone acts."""
        return self.state in (ObjectState.CONVERGED, ObjectState.FAILED, ObjectState.UNREADABLE, ObjectState.PAUSED)


class RunReport(Model):
    handler: str = Field(examples=["provision"])
    reason: str = Field(examples=["update"])
    seq: int = Field(examples=[3])
    outcome: State = Field(examples=["retrying"])
    error: str | None = Field(examples=["the storage pool is full"])
    finished: datetime | None
    seconds: float = Field(examples=[0.25])


class ObjectDetail(ObjectReport):
    runs: list[RunReport] = Field(default_factory=list)
    """The last ten, newest first. They are kept in memory, so only the replica that reconciles has any."""


class ObjectPage(Model):
    items: list[ObjectReport]
    continue_: str | None = Field(default=None, validation_alias="continue", serialization_alias="continue")
    """Send it back for the next page. A page may be short, or even empty, before the end: only null ends the list."""


def moment(seconds: float | None) -> datetime | None:
    # Anyone who may annotate can put in a time that no date can show.
    return datetime.fromtimestamp(round(seconds, 3), UTC) if seconds and 0 < seconds < 1e11 else None


def _calls(attempts: Attempts) -> int:
    return attempts.failures + (attempts.state is State.SUCCEEDED)
