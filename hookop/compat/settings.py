"""kopf's settings, on top of hookop's. Those that both have are inherited, and so take effect as they are."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field, fields
from typing import Any

from hookop.compat.annotations import FINALIZER
from hookop.compat.diffbase import AnnotationsDiffBaseStorage, DiffBaseStorage
from hookop.compat.notices import LEASE
from hookop.compat.progress import ProgressStorage, SmartProgressStorage
from hookop.handlers import settings as native

_INSTEAD = "instead"
_ENDLESS = "failed requests are retried without end, with a growing delay that honours Retry-After"
_EVENTS = "Events are posted from one bounded queue, in the operator's name"
_QUEUE = "objects wait in one queue; see settings.execution.concurrency and shutdown_grace"
_DAEMONS = "a daemon's end is noticed at once"


def _inert(default: Any, instead: str) -> Any:
    return field(default=default, metadata={_INSTEAD: instead})


def _fibonacci(count: int) -> tuple[int, ...]:
    delays = [1, 1]
    while len(delays) < count:
        delays.append(delays[-2] + delays[-1])
    return tuple(delays)


# These have no slots: kopf takes any attribute, so an unknown one gets a warning here and not an error.
@dataclass
class Execution(native.ExecutionSettings):
    reread_status: bool = True
    executor: Executor | None = None


@dataclass
class Persistence(native.PersistenceSettings):
    finalizer: str | None = FINALIZER
    diffbase_storage: DiffBaseStorage = field(default_factory=AnnotationsDiffBaseStorage)
    progress_storage: ProgressStorage = field(default_factory=SmartProgressStorage)
    consistency_timeout: float = _inert(5.0, "a pass begins only when the last one's progress is stored")


@dataclass
class Posting(native.PostingSettings):
    loggers: bool = _inert(False, "handlers' failures become Events; post others with kopf.info and kopf.warn")
    default_backoffs: Iterable[float] = _inert(_fibonacci(8), _EVENTS)
    logging_backoffs: Iterable[float] = _inert(_fibonacci(5), _EVENTS)
    event_name_prefix: str = _inert("kopf-event-", _EVENTS)
    reporting_component: str = _inert("kopf", _EVENTS)
    reporting_instance: str = _inert("dev", _EVENTS)
    idle_timeout: float = _inert(1.0, _EVENTS)
    worker_limit: int | None = _inert(None, _EVENTS)


@dataclass
class Watching(native.WatchingSettings):
    connect_timeout: float | None = None
    inactivity_timeout: float | None = None
    chunk_size: int | None = None
    shard_selectors: dict[Any, str] = field(default_factory=dict)
    reconnect_backoff: float = _inert(0.1, _ENDLESS)
    initial_streaming: bool = _inert(False, "lists are read in pages of settings.watching.chunk_size")


@dataclass
class Networking(native.NetworkingSettings):
    error_backoffs: Iterable[float] = _inert(_fibonacci(8), _ENDLESS)
    enforce_retry_after: bool = _inert(False, _ENDLESS)
    trust_env: bool = _inert(True, "HTTPS_PROXY always applies; list the API server in NO_PROXY to avoid it")


@dataclass
class Process:
    ultimate_exiting_timeout: float | None = _inert(600, "it exits soon after settings.execution.shutdown_grace")


@dataclass
class Peering:
    standalone: bool = False
    mandatory: bool = False
    name: str = "default"
    priority: int = _inert(0, LEASE)
    lifetime: int = _inert(60, f"{LEASE}; see --lease-duration")
    clusterwide: bool = _inert(False, LEASE)
    namespaced: bool = _inert(True, LEASE)
    stealth: bool = _inert(False, "renewals of the Lease are never logged")


@dataclass
class Queueing:
    worker_limit: int | None = None
    batch_window: float = _inert(0.1, _QUEUE)
    idle_timeout: float = _inert(5.0, _QUEUE)
    exit_timeout: float = _inert(2.0, _QUEUE)
    error_delays: Iterable[float] = _inert(_fibonacci(15), _ENDLESS)


@dataclass
class Scanning:
    disabled: bool = _inert(False, "CRDs and namespaces are never watched; new kinds are found by discovery")


@dataclass
class Admission:
    server: Any = None
    managed: str | None = _inert(None, "the configurations are named hookop-<name>; delete those that kopf made")


@dataclass
class Background:
    cancellation_polling: float = _inert(60, _DAEMONS)
    instant_exit_timeout: float | None = _inert(None, _DAEMONS)
    instant_exit_zero_time_cycles: int | None = _inert(10, _DAEMONS)


@dataclass
class OperatorSettings(native.OperatorSettings):
    execution: Execution = field(default_factory=Execution)
    persistence: Persistence = field(default_factory=Persistence)
    posting: Posting = field(default_factory=Posting)
    watching: Watching = field(default_factory=Watching)
    networking: Networking = field(default_factory=Networking)
    process: Process = field(default_factory=Process)
    peering: Peering = field(default_factory=Peering)
    queueing: Queueing = field(default_factory=Queueing)
    scanning: Scanning = field(default_factory=Scanning)
    admission: Admission = field(default_factory=Admission)
    background: Background = field(default_factory=Background)

    @property
    def batching(self) -> Queueing:
        """Its name in older kopf."""
        return self.queueing


def without_effect(settings: Any, prefix: str = "settings") -> Iterator[tuple[str, str]]:
    """Each setting that was changed in vain, with what takes its place."""
    known = {each.name: each for each in fields(settings)}
    for name in getattr(settings, "__dict__", {}).keys() - known.keys():
        yield f"{prefix}.{name}", "neither it nor kopf 1.45 has such a setting"
    for name, each in known.items():
        value = getattr(settings, name)
        if _INSTEAD in each.metadata and value != each.default:
            yield f"{prefix}.{name}", each.metadata[_INSTEAD]
        elif isinstance(settings, OperatorSettings):
            yield from without_effect(value, f"{prefix}.{name}")
