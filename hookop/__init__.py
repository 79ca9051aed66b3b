"""Kubernetes operators in Python, where every handler runs for the latest spec.

What this module and `hookop.testing` export is public. Every other module is private.
"""

import typing

from hookop import floors, on  # noqa: F401 - floors checks the dependencies, so it comes first
from hookop.core.baseline import UNKNOWN
from hookop.core.declarations import Reason
from hookop.core.diff import Diff, DiffItem, DiffOperation
from hookop.core.resources import EVERYTHING, Resource
from hookop.errors import AdmissionError, OperatorError, PermanentError, TemporaryError
from hookop.handlers.backoff import exponential
from hookop.handlers.cache import Cache
from hookop.handlers.definitions import kind
from hookop.handlers.events import event, exception, info, warn
from hookop.handlers.failures import ErrorsMode
from hookop.handlers.filters import ABSENT, PRESENT, all_, any_, none_, not_
from hookop.handlers.indices import Index, Store
from hookop.handlers.manifests import WHEN_READY
from hookop.handlers.ownership import (
    adjust_namespace,
    adopt,
    append_owner_reference,
    build_object_reference,
    build_owner_reference,
    harmonize_naming,
    label,
    remove_owner_reference,
)
from hookop.handlers.registry import OperatorRegistry, get_default_registry, needs, set_default_registry
from hookop.handlers.settings import OperatorSettings
from hookop.handlers.stopper import DaemonStopped, DaemonStoppingReason
from hookop.handlers.subhandlers import execute, register, subhandler
from hookop.handlers.types import Body, Children, Memo, Meta, Patch, Related, Spec, Status
from hookop.kube.connection_info import ConnectionInfo
from hookop.kube.errors import ApiError, KubeError
from hookop.logs import ObjectLogger as Logger
from hookop.manager.embedded import operator, run
from hookop.models.kind import Kind
from hookop.models.rules import rule
from hookop.on import daemon, index, timer

if typing.TYPE_CHECKING:
    from hookop.handlers.client import AsyncClient, Client
else:

    def __getattr__(name):
        if name not in ("AsyncClient", "Client"):
            raise AttributeError(f"module 'hookop' has no attribute {name!r}")
        from hookop.handlers import client  # it loads aiohttp, which `hookop --help` has no use for

        return getattr(client, name)


__version__ = "0.1.0"

__all__ = [
    "ABSENT",
    "EVERYTHING",
    "PRESENT",
    "UNKNOWN",
    "WHEN_READY",
    "AdmissionError",
    "ApiError",
    "AsyncClient",
    "Body",
    "Cache",
    "Children",
    "Client",
    "ConnectionInfo",
    "DaemonStopped",
    "DaemonStoppingReason",
    "Diff",
    "DiffItem",
    "DiffOperation",
    "ErrorsMode",
    "Index",
    "Kind",
    "KubeError",
    "Logger",
    "Memo",
    "Meta",
    "OperatorError",
    "OperatorRegistry",
    "OperatorSettings",
    "Patch",
    "PermanentError",
    "Reason",
    "Related",
    "Resource",
    "Spec",
    "Status",
    "Store",
    "TemporaryError",
    "adjust_namespace",
    "adopt",
    "all_",
    "any_",
    "append_owner_reference",
    "build_object_reference",
    "build_owner_reference",
    "daemon",
    "event",
    "exception",
    "execute",
    "exponential",
    "get_default_registry",
    "harmonize_naming",
    "index",
    "info",
    "kind",
    "label",
    "needs",
    "none_",
    "not_",
    "on",
    "operator",
    "register",
    "remove_owner_reference",
    "rule",
    "run",
    "set_default_registry",
    "subhandler",
    "timer",
    "warn",
]
