"""What a call without a cluster has come to."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hookop.handlers.types import Body


class NotCalledError(AssertionError):
    """The operator would not call the handler for this object. The message says why."""


class Event(NamedTuple):
    """A Kubernetes Event that a handler has posted."""

    type: str
    """Such as "Normal" or "Warning"."""
    reason: str
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Called:
    """What `call` returns."""

    result: Any
    """What the handler returned; None if it failed."""
    patch: dict[str, Any]
    """What it put in `patch`, as a plain merge patch."""
    children: list[dict[str, Any]]
    """The manifests that a sync handler returned, as the operator would apply them, less hookop's marks."""
    events: list[Event]
    """Those of `hookop.info`, `warn`, `exception` and `event`."""
    body: Body = field(repr=False)
    """The object, once the results and the patch are stored."""
    results: dict[str, Any]
    """By id, what the handler and each of its sub-handlers returned, if they succeeded."""
    warnings: list[str]
    """What an admission handler has for the client."""
    error: BaseException | None
    """What it raised, with `raises=False`."""
    delay: float | None
    """Seconds until the operator would try again after that error; None if it would not."""
