"""What a test can say about a call."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

from hookop.core.declarations import Reason
from hookop.handlers.declarations import Operation
from hookop.handlers.settings import OperatorSettings

Why = Literal["create", "update", "delete", "resume", "sync", "timer", "event", "index", "validate", "mutate"]


class CallOptions(TypedDict, total=False):
    """The keywords of `call` and `acall`."""

    spec: object
    """A dict or a model. A Kind's defaults are filled in, and fields that it lacks are dropped."""
    status: object
    """A dict or a model."""
    name: str
    """By default "test"."""
    namespace: str | None
    """By default "default". None makes a kind that is named by a string cluster-scoped."""
    labels: Mapping[str, str]
    """The object's."""
    annotations: Mapping[str, str]
    """The object's."""
    body: Mapping[str, Any]
    """A whole object or any part of one. The keywords above replace what it has."""
    old: object
    """The spec before an update; or the top-level parts that differed, as in `{"metadata": {"labels": {}}}`."""
    reason: Why | Reason
    """Which of the function's decorators to call it for."""
    resource: str
    """The object's kind, for a function that handles several."""
    retry: int
    """How many attempts have failed before this one."""
    objects: Iterable[object]
    """Other objects in the cluster: for `related=` to pick from, for `cache`, and for the indices."""
    children: Iterable[object]
    """The children of a sync handler that exist."""
    indices: Mapping[str, Mapping[Any, Iterable[Any]]]
    """By name, the values under each key, in place of what the index's function makes of `objects`."""
    client: object
    """A stand-in for the `client` argument, such as a Mock or an AsyncMock."""
    memo: Mapping[Any, Any]
    """A `hookop.Memo` is used as it is, so the test sees what the handler puts there."""
    settings: OperatorSettings
    """No startup handler runs, so they are the defaults unless given."""
    type: Literal["ADDED", "MODIFIED", "DELETED"] | None
    """For an event handler. By default ADDED, or MODIFIED with `old`."""
    operation: Operation
    """For an admission handler. By default UPDATE with `old`, or else the first that it is declared for."""
    subresource: str
    """For an admission handler."""
    userinfo: Mapping[str, Any]
    """For an admission handler. By default a user named "test"."""
    dryrun: bool
    """For an admission handler."""
    raises: bool
    """With False, the handler's exception is not raised, and is the `error` of what is returned."""
