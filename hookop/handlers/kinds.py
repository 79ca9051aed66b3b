"""The one table of how the kinds of handler differ in being called. When to call is up to each feature."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from hookop.core.copying import replace
from hookop.core.declarations import Reason
from hookop.handlers.arguments import OBJECT_NAMES, OPERATOR_NAMES
from hookop.handlers.backoff import Exponential, exponential
from hookop.handlers.failures import ErrorsMode
from hookop.handlers.threads import Pool


class HandlerKind(StrEnum):
    """Which decorator it was."""

    CHANGE = "change"
    CREATE = "create"
    UPDATE = "update"
    FIELD = "field"
    DELETE = "delete"
    RESUME = "resume"
    SYNC = "sync"
    SUB = "subhandler"
    STARTUP = "startup"
    READY = "ready"
    CLEANUP = "cleanup"
    PROBE = "probe"
    LOGIN = "login"
    EVENT = "event"
    INDEX = "index"
    TIMER = "timer"
    DAEMON = "daemon"
    VALIDATE = "validate"
    MUTATE = "mutate"


@dataclass(frozen=True, slots=True, kw_only=True)
class Traits:
    """One row of the table."""

    # How it is called.
    arguments: frozenset[str]
    not_for_filters: frozenset[str] = frozenset()
    """Arguments that are known only once its filters have matched."""
    has_client: bool = True
    """The function may name `client`. Its filters never may."""
    pool: Pool = Pool.SHARED
    reasons: tuple[Reason, ...] = ()
    """Those for which the plan runs it. Only change handlers have any."""
    unique_id: bool = False
    """Something is kept under its id, which two functions therefore cannot share."""
    may_yield: bool = False
    """Its result is iterated, so it may be a generator."""

    # What follows a failure.
    retried: bool = True
    default_errors: ErrorsMode = ErrorsMode.TEMPORARY
    default_retries: int | None = None
    default_backoff: Exponential | None = None
    """In place of the one in the settings."""
    min_delay: float = 0
    failed_by_filters: bool = True
    """A filter that raises is its failure. Otherwise that is only logged."""
    ends_by_cancellation: bool = False
    """That is a usual end for it, so its patch is written all the same. Otherwise the patch is of unfinished work."""

    # What is said about a call.
    success_level: int = logging.DEBUG
    final_failure: tuple[int, str] = (logging.ERROR, "Failed for good")
    observed: bool = False
    """It shows in metrics, in Events and among the object's recent runs."""
    recurring: bool = False
    """It is called over and over, so a repeat replaces the run before."""

    # What it takes for its resource.
    watched: bool = False
    written: bool = False
    """The operator must be able to patch the objects."""
    stamped: bool = False
    """It keeps state on the objects, so they are stamped and have a status."""
    local: bool = False
    """The watch must be in its own process."""


_CHANGE = Traits(
    arguments=OBJECT_NAMES | {"reason", "old", "new", "diff", "seq", "patch", "related"},
    not_for_filters=frozenset({"related"}),
    unique_id=True,
    success_level=logging.INFO,
    observed=True,
    watched=True,
    written=True,
    stamped=True,
)
_BACKGROUND = Traits(
    arguments=OBJECT_NAMES,
    pool=Pool.BACKGROUND,
    unique_id=True,
    failed_by_filters=False,
    ends_by_cancellation=True,
    observed=True,
    watched=True,
    local=True,
)
_TIMER = replace(_BACKGROUND, arguments=OBJECT_NAMES | {"patch", "stopped"}, written=True, recurring=True)
_LIFECYCLE = Traits(arguments=OPERATOR_NAMES, pool=Pool.RESERVED)
_ADMISSION = Traits(
    arguments=OBJECT_NAMES
    | {"old", "new", "diff", "patch", "operation", "subresource", "dryrun", "warnings"}
    | {"userinfo", "headers", "sslpeer"},
    pool=Pool.OWN,  # the handlers in the shared pool may be waiting for this very write
    retried=False,
    final_failure=(logging.INFO, "Refused a {operation}"),
)

TRAITS: Mapping[HandlerKind, Traits] = {
    HandlerKind.CHANGE: replace(_CHANGE, reasons=(Reason.CREATE, Reason.UPDATE), default_backoff=exponential()),
    HandlerKind.CREATE: replace(_CHANGE, reasons=(Reason.CREATE,)),
    HandlerKind.UPDATE: replace(_CHANGE, reasons=(Reason.UPDATE,)),
    HandlerKind.FIELD: replace(_CHANGE, reasons=(Reason.CREATE, Reason.UPDATE)),
    HandlerKind.DELETE: replace(_CHANGE, reasons=(Reason.DELETE,)),
    HandlerKind.RESUME: replace(_CHANGE, reasons=(Reason.RESUME,)),
    HandlerKind.SUB: _CHANGE,
    HandlerKind.SYNC: replace(
        _CHANGE,
        arguments=OBJECT_NAMES | {"children", "related", "seq", "patch"},
        not_for_filters=frozenset({"children", "related"}),
        unique_id=False,  # checked once its resource is known
        may_yield=True,
        min_delay=0.1,  # each counted failure is a write, so none at all would be a hot loop
        final_failure=(logging.ERROR, "Failed, and its children stay as they are"),
        recurring=True,
    ),
    HandlerKind.EVENT: replace(
        _BACKGROUND,
        arguments=OBJECT_NAMES | {"event", "type", "patch"},
        unique_id=False,
        retried=False,
        recurring=True,
    ),
    HandlerKind.INDEX: replace(_BACKGROUND, pool=Pool.RESERVED, default_errors=ErrorsMode.IGNORED, recurring=True),
    HandlerKind.TIMER: replace(
        _TIMER, arguments=_TIMER.arguments | {"related"}, not_for_filters=_CHANGE.not_for_filters
    ),
    HandlerKind.DAEMON: replace(_TIMER, pool=Pool.DAEMON, recurring=False),
    HandlerKind.VALIDATE: _ADMISSION,
    HandlerKind.MUTATE: _ADMISSION,
    HandlerKind.STARTUP: replace(_LIFECYCLE, has_client=False),
    HandlerKind.READY: _LIFECYCLE,
    HandlerKind.CLEANUP: _LIFECYCLE,
    HandlerKind.LOGIN: replace(_LIFECYCLE, pool=Pool.OWN, has_client=False),
    HandlerKind.PROBE: replace(_LIFECYCLE, pool=Pool.OWN, default_retries=1),  # whoever asks is waiting
}

ADMISSION_KINDS = (HandlerKind.MUTATE, HandlerKind.VALIDATE)
