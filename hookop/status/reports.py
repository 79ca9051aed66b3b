"""What is said about an object, over REST and by `hookop status -o json`. Of its content, only why it is paused."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Literal, Self

from pydantic import ConfigDict, Field

from hookop.core.documents import Object
from hookop.core.essence import field_key, field_of
from hookop.core.inputs import Inputs
from hookop.core.progress import Attempts, State
from hookop.core.resources import Resource
from hookop.core.status import HandlerState, HandlerStatus, ObjectState, ObjectStatus
from hookop.protocol import Model


class Wait(StrEnum):
    TURN = "turn"
    THREAD = "thread"
    LIMIT = "limit"
    HANDLER = "handler"


class CallReport(Model):
    handler: str = Field(examples=["provision"])
    on: str = Field(examples=["change"])
    """Its decorator, or `subhandler`."""
    since: datetime | None
    """When its function started; null while it waits."""
    waits_for: Wait | None = Field(default=None, examples=[None])
    at: str | None = Field(default=None, examples=["handlers.py:12 in provision"])
    """The innermost line of the operator's own code that it is at. Only where one object is asked for."""
    stack: list[str] = Field(default_factory=list, examples=[[]])
    """The same with libraries' lines, the outermost first. Only the replica that reconciles has it."""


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
    inputs: list[str] = Field(default_factory=list, examples=[["the Secret admin"]])
    """What it last went by besides the object."""
    running_since: datetime | None = None
    waits_for: Wait | None = Field(default=None, examples=[None])
    """What keeps it from starting, where that is known."""
    waiting: str | None = Field(default=None, examples=[None])
    """The same in words, or that it has finished and is about to be stored."""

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
            inputs=_inputs(record.inputs) if record.inputs else [],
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
    deleting: bool = Field(default=False, examples=[False])
    """It is being deleted, whatever its state."""
    calls: list[CallReport] = Field(default_factory=list, examples=[[]])
    """Those under way, of timers, daemons and sub-handlers too. Unless `live`, only slow change and sync handlers."""
    live: bool = Field(default=False, examples=[True])
    """This comes from the replica that reconciles. Any other reader knows only what that has stored on the object."""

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
            deleting=bool(metadata.get("deletionTimestamp")),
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


class ChildReport(Model):
    kind: str = Field(examples=["Deployment"])
    namespace: str | None = Field(examples=["default"])
    name: str = Field(examples=["orders"])
    state: Literal["ready", "progressing", "failed", "missing", "unknown"]
    """As `WHEN_READY` judges it."""


class TriggerReport(ObjectReport):
    triggered: list[str] | None = Field(default=None, examples=[["provision"]])
    """The handlers that will run for it."""
    note: str | None = Field(default=None, examples=[None])
    """Why none will, or not yet."""


class ObjectDetail(ObjectReport):
    runs: list[RunReport] = Field(default_factory=list)
    """The last ten, newest first. They are kept in memory, so only the replica that reconciles has any."""
    children: list[ChildReport] | None = Field(default=None, examples=[None])
    """With `?children=true`, up to 200 of them."""
    shard: int | None = Field(default=None, examples=[None])
    """With `--shards`, the one that it belongs to."""
    held_by: str | None = Field(default=None, examples=[None])
    """The replica that holds that shard: its host's name, which is its pod's, and a suffix."""


class WatchEvent(Model):
    model_config = ConfigDict(json_schema_serialization_defaults_required=False)

    type: Literal["object", "deleted", "synced", "heartbeat", "end"]
    """`synced` follows the objects that existed. `end` is the last, and its `problem` says why: connect again."""
    object: ObjectReport | ObjectDetail | None = None
    """For `object` as it is now, and for `deleted` as it last was."""
    time: datetime | None = None
    """The sender's clock, in all but those two."""
    heard: datetime | None = None
    """When the sender last heard from the API server."""
    problem: str | None = Field(default=None, examples=[None])
    """Why the objects may be out of date."""
    live: bool | None = None
    """As for an object."""


class ObjectPage(Model):
    items: list[ObjectReport]
    continue_: str | None = Field(default=None, validation_alias="continue", serialization_alias="continue")
    """Send it back for the next page. A page may be short, or even empty, before the end: only null ends the list."""


def moment(seconds: float | None) -> datetime | None:
    # Anyone who may annotate can put in a time that no date can show.
    return datetime.fromtimestamp(round(seconds, 3), UTC) if seconds and 0 < seconds < 1e11 else None


def _inputs(inputs: Inputs) -> list[str]:
    revision = [f"revision {inputs.revision}"] if inputs.revision else []
    return [
        *revision,
        *(f"the result of {key}" for key in inputs.results),
        *(pick.title for pick in inputs.related or ()),
    ]


def _calls(attempts: Attempts) -> int:
    return attempts.failures + (attempts.state is State.SUCCEEDED)
