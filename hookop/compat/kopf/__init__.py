"""What `import kopf` gives under hookop: every public name of kopf 1.45."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, Literal

import hookop
from hookop import (
    ABSENT,
    EVERYTHING,
    PRESENT,
    AdmissionError,
    Body,
    DaemonStopped,
    DaemonStoppingReason,
    DiffItem,
    DiffOperation,
    ErrorsMode,
    Index,
    Memo,
    Meta,
    OperatorRegistry,
    Patch,
    PermanentError,
    Resource,
    Spec,
    Status,
    Store,
    TemporaryError,
    adjust_namespace,
    adopt,
    all_,
    any_,
    append_owner_reference,
    build_object_reference,
    build_owner_reference,
    daemon,
    get_default_registry,
    harmonize_naming,
    index,
    none_,
    not_,
    register,
    remove_owner_reference,
    set_default_registry,
    subhandler,
    timer,
)
from hookop.compat.diffbase import (
    AnnotationsDiffBaseStorage,
    DiffBaseStorage,
    MultiDiffBaseStorage,
    StatusDiffBaseStorage,
)
from hookop.compat.embedding import operator, run, run_tasks, spawn_tasks
from hookop.compat.kopf import lifecycles, on
from hookop.compat.kopf.lifecycles import get_default_lifecycle, set_default_lifecycle
from hookop.compat.logins import (
    AiohttpSession,
    ConnectionInfo,
    LoginError,
    login_via_async_client,
    login_via_client,
    login_via_pykube,
    login_with_kubeconfig,
    login_with_service_account,
)
from hookop.compat.logs import LogFormat, ObjectLogger, configure
from hookop.compat.notices import IN_ORDER, accepting
from hookop.compat.paths import FieldSpec
from hookop.compat.progress import (
    AnnotationsProgressStorage,
    MultiProgressStorage,
    ProgressRecord,
    ProgressStorage,
    SmartProgressStorage,
    StatusProgressStorage,
)
from hookop.compat.reasons import Reason
from hookop.compat.servers import (
    WebhookAutoServer,
    WebhookAutoTunnel,
    WebhookDockerDesktopServer,
    WebhookK3dServer,
    WebhookMinikubeServer,
    WebhookNgrokTunnel,
    WebhookServer,
)
from hookop.compat.settings import OperatorSettings

__version__ = "1.45.2"

event, info, warn, exception = (
    accepting(post, backoffs="Events are posted from one bounded queue")
    for post in (hookop.event, hookop.info, hookop.warn, hookop.exception)
)
execute = accepting(hookop.execute, lifecycle=IN_ORDER, cause="sub-handlers get their parent's arguments")


def label(*arguments: Any, force: bool | None = None, forced: bool = False, **options: Any) -> None:
    """`force` is the older name of `forced`."""
    hookop.label(*arguments, forced=forced if force is None else force, **options)


class HandlerTimeoutError(PermanentError):
    pass


class HandlerRetriesError(PermanentError):
    pass


LocalObjectLogger = ObjectLogger
SyncDaemonStopperChecker = AsyncDaemonStopperChecker = DaemonStopped

# What operators use in annotations. Those that are classes in kopf can be called here too.
RawBody = RawEvent = BodyEssence = ObjectReference = OwnerReference = UserInfo = dict
WebhookClientConfig = WebhookClientConfigService = dict
Diff: Any = tuple
HandlerId = str
FieldPath = tuple[str, ...]
Labels = Annotations = Headers = Mapping[str, str]
SSLPeer = Mapping[str, Any]
Logger: Any = logging.Logger | logging.LoggerAdapter
Operation = Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
RawEventType = Literal["ADDED", "MODIFIED", "DELETED", None]
WebhookFn = WebhookServerProtocol = PatchFn = Callable[..., Any]

__all__ = [
    "ABSENT",
    "EVERYTHING",
    "PRESENT",
    "AdmissionError",
    "AiohttpSession",
    "Annotations",
    "AnnotationsDiffBaseStorage",
    "AnnotationsProgressStorage",
    "AsyncDaemonStopperChecker",
    "Body",
    "BodyEssence",
    "ConnectionInfo",
    "DaemonStopped",
    "DaemonStoppingReason",
    "Diff",
    "DiffBaseStorage",
    "DiffItem",
    "DiffOperation",
    "ErrorsMode",
    "FieldPath",
    "FieldSpec",
    "HandlerId",
    "HandlerRetriesError",
    "HandlerTimeoutError",
    "Headers",
    "Index",
    "Labels",
    "LocalObjectLogger",
    "LogFormat",
    "Logger",
    "LoginError",
    "Memo",
    "Meta",
    "MultiDiffBaseStorage",
    "MultiProgressStorage",
    "ObjectLogger",
    "ObjectReference",
    "Operation",
    "OperatorRegistry",
    "OperatorSettings",
    "OwnerReference",
    "Patch",
    "PatchFn",
    "PermanentError",
    "ProgressRecord",
    "ProgressStorage",
    "RawBody",
    "RawEvent",
    "RawEventType",
    "Reason",
    "Resource",
    "SSLPeer",
    "SmartProgressStorage",
    "Spec",
    "Status",
    "StatusDiffBaseStorage",
    "StatusProgressStorage",
    "Store",
    "SyncDaemonStopperChecker",
    "TemporaryError",
    "UserInfo",
    "WebhookAutoServer",
    "WebhookAutoTunnel",
    "WebhookClientConfig",
    "WebhookClientConfigService",
    "WebhookDockerDesktopServer",
    "WebhookFn",
    "WebhookK3dServer",
    "WebhookMinikubeServer",
    "WebhookNgrokTunnel",
    "WebhookServer",
    "WebhookServerProtocol",
    "adjust_namespace",
    "adopt",
    "all_",
    "any_",
    "append_owner_reference",
    "build_object_reference",
    "build_owner_reference",
    "configure",
    "daemon",
    "event",
    "exception",
    "execute",
    "get_default_lifecycle",
    "get_default_registry",
    "harmonize_naming",
    "index",
    "info",
    "label",
    "lifecycles",
    "login_via_async_client",
    "login_via_client",
    "login_via_pykube",
    "login_with_kubeconfig",
    "login_with_service_account",
    "none_",
    "not_",
    "on",
    "operator",
    "register",
    "remove_owner_reference",
    "run",
    "run_tasks",
    "set_default_lifecycle",
    "set_default_registry",
    "spawn_tasks",
    "subhandler",
    "timer",
    "warn",
]
