"""What an `on.startup` handler may adjust. Slots make a misspelt setting an error."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


class Unset(int):
    """A default that can be told from the same number set by a user."""


@dataclass(slots=True)
class ExecutionSettings:
    """How many handlers run at once, and for how long."""

    concurrency: int = Unset(100)
    """How many objects are worked on at once. Once it is set, those whose handlers are running count too."""
    max_workers: int | None = None
    """Threads for plain handlers; by default as many as `concurrency`."""
    default_backoff: float = 60
    """Seconds before a handler that raised is called again, unless it names its own `backoff`."""
    cancellation_grace: float = 30
    """Seconds for which an async handler may go on once its object is being deleted."""
    shutdown_grace: float = 25
    """Seconds for which running handlers may go on at shutdown; under the 30 that a pod gets."""
    slow_seconds: float = 30
    """A handler that has run for this long is named in the log, in an Event and on its object, with its line."""
    reread_status: bool = False
    """Read status again between handlers, for those that write it with a client of their own."""


@dataclass(slots=True)
class PersistenceSettings:
    """What is stored on objects."""

    finalizer: str | None = None
    """Replaces `hookop.dev/finalizer`."""
    redact: Sequence[str | Sequence[str]] = field(default_factory=list)
    """Field paths whose values are stored only as digests and kept out of logs; `*` matches any key."""
    condition: bool = False
    """Keep a `Reconciled` condition in each object's status, for `kubectl wait`."""
    health: bool = False
    """Keep `status.observedGeneration` and the conditions `Ready`, `Reconciling` and `Stalled`, for kstatus."""


@dataclass(slots=True)
class WatchingSettings:
    """How objects are listed and watched."""

    server_timeout: float = 60
    """Seconds after which the API server ends a watch, which is then resumed."""
    client_timeout: float | None = None
    """Seconds of silence after which a watch counts as dead; by default 5 more than `server_timeout`."""
    page_size: int = 500
    """The most objects in each page of a list. Large objects get smaller pages."""
    label_selectors: dict[Any, str] = field(default_factory=dict)
    """By kind, as in `{"secrets": "app=web"}`. Objects that do not fit are neither handled nor related."""
    field_selectors: dict[Any, str] = field(default_factory=dict)
    """Likewise, as in `{"pods": "spec.nodeName=a"}`."""
    narrow: bool = True
    """Have the API server check handlers' `labels=` too, where no handler could tell."""


@dataclass(slots=True)
class NetworkingSettings:
    """Limits on requests to the API server."""

    connect_timeout: float = 10
    """Seconds in which a connection must open."""
    request_timeout: float = 30
    """Seconds in which a request other than a watch must be answered."""


@dataclass(slots=True)
class PostingSettings:
    """Kubernetes Events."""

    enabled: bool = True
    """Post Kubernetes Events for handlers' failures, and those of `hookop.info`, `warn` and the like."""
    level: int = logging.INFO
    """`hookop.info`, `warn` and `exception` post only at this logging level or above."""


@dataclass(slots=True)
class OperatorSettings:
    """The `settings` argument. Change it in an `on.startup` handler; later changes may have no effect."""

    execution: ExecutionSettings = field(default_factory=ExecutionSettings)
    persistence: PersistenceSettings = field(default_factory=PersistenceSettings)
    posting: PostingSettings = field(default_factory=PostingSettings)
    watching: WatchingSettings = field(default_factory=WatchingSettings)
    networking: NetworkingSettings = field(default_factory=NetworkingSettings)
