"""The decorators' keyword options, written once. docs/handlers.md says what each means."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypedDict

from hookop.handlers.failures import ErrorsMode
from hookop.handlers.filters import MetaFilter
from hookop.handlers.registry import OperatorRegistry


class _Naming(TypedDict, total=False):
    id: str | None
    param: Any


class _Registered(_Naming, total=False):
    registry: OperatorRegistry | None


class _Retrying(TypedDict, total=False):
    errors: ErrorsMode | None
    retries: int | None
    timeout: float | None
    backoff: float | None


class _Filtering(TypedDict, total=False):
    labels: MetaFilter | None
    annotations: MetaFilter | None
    when: Callable[..., Any] | None
    field: str | Sequence[str] | None
    value: Any


class _Transition(TypedDict, total=False):
    old: Any
    new: Any


class ObjectOptions(_Registered, _Filtering, total=False):
    group: str | None
    version: str | None
    kind: str | None
    plural: str | None
    singular: str | None
    shortcut: str | None
    category: str | None


class ActivityOptions(_Registered, _Retrying):
    pass


class HandlerOptions(ObjectOptions, _Retrying):
    pass


class UpdateOptions(HandlerOptions, _Transition):
    pass


class DeleteOptions(HandlerOptions, total=False):
    optional: bool | None


class ResumeOptions(HandlerOptions, total=False):
    deleted: bool | None


class SyncOptions(HandlerOptions, total=False):
    children: Sequence[str] | Mapping[str, str]
    related: Mapping[str, Callable[..., Any]]


class _Background(HandlerOptions, total=False):
    initial_delay: float | Callable[..., float] | None


class TimerOptions(_Background, total=False):
    interval: float | None
    sharp: bool | None
    idle: float | None


class DaemonOptions(_Background, total=False):
    cancellation_backoff: float | None
    cancellation_timeout: float | None
    cancellation_polling: float | None


class AdmissionOptions(ObjectOptions, total=False):
    operation: str | None
    operations: Collection[str] | None
    subresource: str | None
    side_effects: bool | None
    ignore_failures: bool | None


class SubOptions(_Naming, _Retrying, _Filtering, _Transition):
    pass
