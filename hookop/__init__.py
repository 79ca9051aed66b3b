"""Kubernetes operators in Python, where every handler runs for the latest spec.

What this module and `hookop.testing` export is public. Every other module is private.
"""

from hookop import on
from hookop.core.bases import UNKNOWN
from hookop.core.declarations import Reason
from hookop.core.diff import Diff, DiffItem, DiffOperation
from hookop.core.resources import EVERYTHING, Resource
from hookop.errors import OperatorError, PermanentError, TemporaryError
from hookop.handlers.bodies import Body, Memo, Meta, Patch, Spec, Status
from hookop.handlers.cache import Cache
from hookop.handlers.filters import ABSENT, PRESENT, all_, any_, none_, not_
from hookop.handlers.invocation import ErrorsMode
from hookop.handlers.registry import OperatorRegistry, get_default_registry, set_default_registry
from hookop.handlers.settings import OperatorSettings
from hookop.handlers.subhandlers import execute, register, subhandler
from hookop.logs import ObjectLogger as Logger

__version__ = "0.1.0"

__all__ = [
    "ABSENT",
    "EVERYTHING",
    "PRESENT",
    "UNKNOWN",
    "Body",
    "Cache",
    "Diff",
    "DiffItem",
    "DiffOperation",
    "ErrorsMode",
    "Logger",
    "Memo",
    "Meta",
    "OperatorError",
    "OperatorRegistry",
    "OperatorSettings",
    "Patch",
    "PermanentError",
    "Reason",
    "Resource",
    "Spec",
    "Status",
    "TemporaryError",
    "all_",
    "any_",
    "execute",
    "get_default_registry",
    "none_",
    "not_",
    "on",
    "register",
    "set_default_registry",
    "subhandler",
]
