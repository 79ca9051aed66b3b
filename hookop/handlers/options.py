"""The decorators' keyword options, written once."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, TypedDict

from hookop.handlers.backoff import Exponential
from hookop.handlers.declarations import Operation
from hookop.handlers.failures import ErrorsMode
from hookop.handlers.filters import MetaFilter
from hookop.handlers.registry import OperatorRegistry


class _Naming(TypedDict, total=False):
    id: str | None
    """What its record and result are kept under, in place of the function's name."""
    param: Any
    """Any value, passed on as the argument `param`."""


class _Registered(_Naming, total=False):
    registry: OperatorRegistry | None
    """In place of the default one."""


class _Retrying(TypedDict, total=False):
    errors: ErrorsMode | None
    """What an exception other than TemporaryError or PermanentError means."""
    retries: int | None
    """The most attempts in all. By default there is no limit."""
    timeout: float | None
    """No attempt starts later than this many seconds after the first."""
    backoff: float | Exponential | None
    """Seconds to wait after such an exception, or `hookop.exponential(first, most)`."""


class _Deadline(TypedDict, total=False):
    deadline: float | None
    """Seconds after which an async attempt is cancelled and fails. A plain one is reported, and waited for."""


class _Related(_Deadline, total=False):
    related: Mapping[str, Callable[..., Any]] | None
    """Kinds that it reads, each with a function that picks objects by name or by labels."""


class _Limit(TypedDict, total=False):
    limit: int | None
    """The most calls of the function at once, across all objects."""


class _After(TypedDict, total=False):
    after: Sequence[Callable[..., Any] | str] | None
    """Handlers of the same kind, or their ids, that must have succeeded first. Their results are its inputs."""


class _Inputs(_Related, _Limit, _After, total=False):
    revision: str | int | float | None
    """Give another, and it runs once more on every object."""
    every: float | None
    """Seconds after a success until it runs again, though nothing has changed."""


class _Filtering(TypedDict, total=False):
    labels: MetaFilter | None
    """Each must fit: a string, PRESENT, ABSENT, or a function of the value."""
    annotations: MetaFilter | None
    """As for `labels`."""
    when: Callable[..., Any] | None
    """A plain function that names arguments as the handler does, and returns whether to call it."""
    field: str | Sequence[str] | None
    """A path such as "spec.size". Update handlers run when it changes, and others where it is set."""
    value: Any
    """What `field` must fit; for an update, before or after the change."""


class _Transition(TypedDict, total=False):
    old: Any
    """What `field` must fit before the change."""
    new: Any
    """What `field` must fit after the change."""


class ObjectOptions(_Registered, _Filtering, total=False):
    group: str | None
    """The resource's API group, such as "apps"."""
    version: str | None
    """The resource's version; by default the cluster's preferred one."""
    kind: str | None
    """Names the resource, as in "Database"."""
    plural: str | None
    """Names the resource, as in "databases"."""
    singular: str | None
    """Names the resource, as in "database"."""
    shortcut: str | None
    """Names the resource, as in "db"."""
    category: str | None
    """Every resource in this category, such as "all"."""


class ActivityOptions(_Registered, _Retrying):
    pass


class HandlerOptions(ObjectOptions, _Retrying):
    pass


class CreateOptions(HandlerOptions, _Inputs):
    pass


class FieldOptions(CreateOptions, _Transition):
    pass


class UpdateOptions(FieldOptions, total=False):
    ignore_labels: Collection[str] | None
    """Keys, or prefixes that end in `*`. A change to these is none to this handler."""
    ignore_annotations: Collection[str] | None
    """As for `ignore_labels`."""


class DeleteOptions(HandlerOptions, _Related, _Limit, _After, total=False):
    optional: bool | None
    """Add no finalizer. It then runs only if something else holds the object."""


class ResumeOptions(HandlerOptions, _Related, _Limit, total=False):
    deleted: bool | None
    """Also run for an object that is being deleted."""


class SyncOptions(HandlerOptions, _Related, _After, total=False):
    children: Sequence[str] | Mapping[str, Literal["InPlace", "Recreate", "OnDelete"]]
    """The kinds that it returns, optionally each with how a child that differs is updated."""


class _Background(HandlerOptions, total=False):
    initial_delay: float | Callable[..., float] | None
    """Seconds before the first call, or a function of the arguments that returns them."""


class TimerOptions(_Background, _Related, _Limit, total=False):
    interval: float | None
    """Seconds from the end of one call to the start of the next."""
    sharp: bool | None
    """Count `interval` from start to start."""
    idle: float | None
    """Call only when the object has not been edited for this many seconds."""


class DaemonOptions(_Background, total=False):
    cancellation_backoff: float | None
    """Seconds between setting `stopped` and cancelling an async daemon."""
    cancellation_timeout: float | None
    """Seconds after that until the daemon is abandoned and the object released."""
    cancellation_polling: float | None
    """Seconds between warnings about a daemon that has not stopped."""


class AdmissionOptions(ObjectOptions, total=False):
    operation: Operation | None
    """One operation, in place of `operations`."""
    operations: Operation | Collection[Operation] | None
    """Those that it is called for. By default all, but no DELETE for a mutator."""
    subresource: str | None
    """Such as "status", "scale" or "*", in place of the main resource."""
    side_effects: bool | None
    """It has some, and skips them when `dryrun` is true."""
    ignore_failures: bool | None
    """Let writes through while the operator is unreachable. By default they are refused."""


class SubOptions(_Naming, _Retrying, _Deadline, _Filtering, _Transition):
    pass
