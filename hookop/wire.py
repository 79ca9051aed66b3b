"""What a watch loop and the reconciler say to each other.

This is Metacontroller's DecoratorController hook protocol. What it cannot carry is under the key `hookop`,
which a reply has only if the request had it.
"""

from typing import Any, Protocol

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from hookop.core.documents import Object


class Message(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, use_attribute_docstrings=True)

    def to_wire(self) -> Any:
        return self.model_dump(by_alias=True, exclude_defaults=True)


class LoopReport(Message):
    """What hookop's own loop knows beyond the object."""

    listed: bool = False
    """The object was in the loop's first list."""
    gone: bool = False
    """The object no longer exists."""
    stored: list[str] = Field(default_factory=list)
    """Ids of the changes that have been written."""
    rejected: dict[str, str] = Field(default_factory=dict)
    """Ids of the changes that the API server will not take, with its reasons."""


class ReconcileRequest(Message):
    object: Object
    """The object, as the API server sent it."""
    finalizing: bool = False
    hookop: LoopReport | None = None


class Change(Message):
    """One handler's result and patch, as merge patches."""

    id: str
    status: Object = Field(default_factory=dict)
    patch: Object = Field(default_factory=dict)


class LoopOrders(Message):
    """What only hookop's own loop is asked to do."""

    changes: list[Change] = Field(default_factory=list)
    finalizer: bool | None = None
    """Whether the object should have the operator's finalizer; null leaves it as it is."""
    running: bool = False
    """A pass is under way: call again at once."""
    preparing: bool = False
    """A pass starts as soon as this reply is stored."""


class ReconcileReply(Message):
    labels: dict[str, str | None] = Field(default_factory=dict)
    annotations: dict[str, str | None] = Field(default_factory=dict)
    status: Object | None = None
    """Replaces the whole status; null keeps it."""
    resync_after_seconds: float = 0
    """When to call again if nothing changes. Zero means never."""
    finalized: bool = False
    hookop: LoopOrders | None = None


class Reconcile(Protocol):
    async def __call__(self, request: ReconcileRequest, /) -> ReconcileReply: ...
