"""What a watch loop and the reconciler say to each other.

This is Metacontroller's DecoratorController hook protocol. What it cannot carry is under the key `hookop`,
which a reply has only if the request had it. Only `hookop.remote.metacontroller` meets a request without it.
"""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any, ClassVar, Literal, Protocol, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema

from hookop.core.conditions import patched
from hookop.core.documents import Object

# On the wire zero means never, and "now" must not become that.
_SOONEST = 0.001
_CAMEL_CASE = ConfigDict(alias_generator=to_camel, populate_by_name=True, use_attribute_docstrings=True)

LOOP_LEVEL = 2
"""What this release's `hookop watch` reports as its `level`."""

Grouped = dict[str, dict[str, Object]]
"""Objects by `Kind.apiVersion`, then by name."""


def ungrouped(groups: Grouped | None) -> list[Object]:
    """The keys differ with Metacontroller's hook version, so only the objects themselves are read."""
    return [body for group in (groups or {}).values() for body in group.values()]


class Strategy(StrEnum):
    """What is done with a child that differs from its manifest."""

    IN_PLACE = "InPlace"
    RECREATE = "Recreate"
    ON_DELETE = "OnDelete"


class Model(BaseModel):
    # The base of what REST routes answer with. A docstring would become each schema's description.
    model_config = _CAMEL_CASE | ConfigDict(json_schema_serialization_defaults_required=True)


class Message(BaseModel):
    model_config = _CAMEL_CASE

    def to_wire(self) -> Any:
        return self.model_dump(by_alias=True, exclude_defaults=True)


class Named(Message):
    api_version: str
    resource: str
    """The plural."""


class Requirement(Message):
    model_config = ConfigDict(extra="forbid")

    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] = Field(default_factory=list)

    def holds(self, labels: dict[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.operator in ("In", "NotIn") else self.key in labels
        return found is (self.operator in ("In", "Exists"))


class LabelSelector(Message):
    model_config = ConfigDict(extra="forbid")

    match_labels: dict[str, str] = Field(default_factory=dict)
    match_expressions: list[Requirement] = Field(default_factory=list)

    def required(self) -> list[list[tuple[str, str]]]:
        """Groups of labels, of each of which a selected object has one."""
        choices = ([(r.key, value) for value in r.values] for r in self.match_expressions if r.operator == "In")
        return [*([pair] for pair in self.match_labels.items()), *choices]

    def selects(self, labels: dict[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(r.holds(labels) for r in self.match_expressions)


class RelatedRule(Named):
    """With neither names nor a selector it selects every object, and with no namespace it looks in all."""

    model_config = ConfigDict(extra="forbid")

    namespace: str | None = None
    names: list[str] | None = None
    label_selector: LabelSelector | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.names is not None and self.label_selector is not None:
            raise ValueError("give names or labelSelector, not both")
        return self

    def selects(self, metadata: Object) -> bool:
        return (
            self.namespace in (None, metadata.get("namespace"))
            and (self.names is None or metadata["name"] in self.names)
            and (self.label_selector is None or self.label_selector.selects(metadata.get("labels") or {}))
        )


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
    instance: str | None = None
    """From the watch plan that the loop follows. Any other process than the plan's author answers 409."""
    level: int = 1
    """From 2, the loop heeds `waiting` and merges `$conditions`."""
    picked_by: list[RelatedRule] | None = None
    """The rules by which `related` was filled."""

    # What a loop can do. It is not on the wire: the adapter for a loop that can do less has a subclass.
    acknowledges: ClassVar[bool] = True
    """It says which changes it has stored. Otherwise only the progress that went with them shows that."""
    has_own_finalizer: ClassVar[bool] = False

    def check_patch(self, patch: Object) -> None:
        """Raise PermanentError for a handler's patch that this loop cannot store."""

    async def picks(self) -> list[RelatedRule]:
        return self.picked_by or []


class Change(Message):
    """One handler's result and patch, as merge patches. `status["$conditions"]` lists conditions to merge by type."""

    id: str
    status: Object = Field(default_factory=dict)
    patch: Object = Field(default_factory=dict)


class ExactChange(Change):
    """One that was worked out from the object in the request, so it may replace only what that has, in status too."""


def applied(body: Object, changes: Sequence[Change]) -> Object:
    """The object as it will be once they are stored."""
    for change in changes:
        body = patched(body, change.patch | ({"status": change.status} if change.status else {}))
    return body


Close = Callable[[Object, LoopReport], bool]
"""Takes the API server's answer to a reply's last write. True if the object is then at rest, with no further call."""


class LoopOrders(Message):
    """What only hookop's own loop is asked to do."""

    changes: list[Change] = Field(default_factory=list)
    finalizer: bool | None = None
    """Whether the object should have the operator's finalizer; null leaves it as it is."""
    running: bool = False
    """A pass is under way: call again at once."""
    preparing: bool = False
    """A pass starts as soon as this reply is stored."""
    synced: bool = False
    """The sync handlers have answered: apply `attachments`, `prune` and `patch`."""
    prune: list[str] | None = None
    """The uids of the children to delete. Nothing else is deleted."""
    held: list[str] | None = None
    """The uids of the children to leave as they are, until the create handlers have given their results."""
    waiting: list[str] | None = None
    """What children that are left out of `attachments` wait for. Unless null, call when a child's readiness changes."""
    patch: Object | None = None
    """The sync handlers' merge patch to the object."""
    health: Object | None = None
    """A patch to status that repeats the verdict. It goes with `changes`, unless any of the reply has failed."""
    status_now: Object | None = None
    """The object's status, if the reconciler has itself written it since the request."""
    pick_again: bool = False
    """A handler was not asked, as it picks other objects than `pickedBy`: call `/customize` again."""
    redacted: bool = False
    """Parts of the object are secret, so the API server's complaints, which quote values, must not be shown."""
    close: SkipJsonSchema[Close | None] = Field(default=None, exclude=True)
    """For a loop in the same process. Middleware that needs the call after the write takes it out."""


class ReconcileReply(Message):
    labels: dict[str, str | None] = Field(default_factory=dict)
    annotations: dict[str, str | None] = Field(default_factory=dict)
    status: Object | None = None
    """Replaces the whole status; null keeps it."""
    attachments: list[Object] | None = None
    """The children that should exist. Metacontroller deletes all others."""
    resync_after_seconds: float = 0
    """When to call again if nothing changes. Zero means never."""
    finalized: bool = False
    hookop: LoopOrders | None = None

    @property
    def orders(self) -> LoopOrders:
        assert self.hookop is not None
        return self.hookop

    def resync_within(self, seconds: float) -> None:
        self.resync_after_seconds = min(self.resync_after_seconds or seconds, seconds)


class ReconcileRequest(Message):
    object: Object
    """The object, as the API server sent it."""
    attachments: Grouped | None = None
    """Its children, by `Kind.apiVersion` and then by name."""
    related: Grouped | None = None
    """What `/customize` asked for, in the same form."""
    finalizing: bool = False
    hookop: LoopReport | None = None

    @property
    def report(self) -> LoopReport:
        assert self.hookop is not None
        return self.hookop

    def reply(
        self,
        *,
        annotations: dict[str, str | None] | None = None,
        changes: Sequence[Change] = (),
        finalizer: bool | None = None,
        delay: float | None = None,
        running: bool = False,
        preparing: bool = False,
        close: Close | None = None,
    ) -> ReconcileReply:
        """`delay`: when to call again, or None for never."""
        return ReconcileReply(
            annotations=annotations or {},
            resync_after_seconds=0 if delay is None else max(delay, _SOONEST),
            finalized=self.finalizing and finalizer is False,
            hookop=LoopOrders(
                changes=list(changes), finalizer=finalizer, running=running, preparing=preparing, close=close
            ),
        )


class NoReplyError(Exception):
    """A reconciler in another process did not answer with a reply. It may have acted all the same."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Reconcile(Protocol):
    async def __call__(self, request: ReconcileRequest, /) -> ReconcileReply: ...


class CustomizeRequest(Message):
    parent: Object


class CustomizeReply(Message):
    related_resources: list[RelatedRule] = Field(default_factory=list)


class Customize(Protocol):
    async def __call__(self, request: CustomizeRequest, /) -> CustomizeReply: ...


class ChildKind(Named):
    strategy: Strategy


class WatchedKind(Named):
    children: list[ChildKind] = Field(default_factory=list)
    related: list[Named] = Field(default_factory=list)
    synced: bool = False
    """It has sync handlers, or handlers with `related=`."""
    reads_children: bool = True
    """One of them takes `children`, so any change to a child is a reason to call."""


class WatchPlan(Message):
    """All that `hookop watch` needs to know of an operator."""

    instance: str
    """Differs with each start of the server."""
    name: str
    finalizer: str | None = None
    kinds: list[WatchedKind] = Field(default_factory=list)
    namespaces: list[str] = Field(default_factory=list)
    concurrency: int = Field(gt=0)
    capped: bool = True
    """`concurrency` also limits the objects whose handlers are running."""
    selectors: dict[str, dict[str, str]] = Field(default_factory=dict)
    """By `plural.group`, the query by which the API server is to filter a handled or related kind."""
    watch_timeout: float
    watch_silence: float
    page_size: int
