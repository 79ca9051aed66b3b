"""The decorators that declare handlers.

A resource is named as `("example.com", "v1", "databases")`, `("example.com/v1", "databases")`,
`("databases.example.com")`, or by one word: its plural, kind or short name.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, Unpack

from hookop.core.resources import Marker, Resource
from hookop.handlers import options as _options
from hookop.handlers import registry as _registry
from hookop.handlers.declarations import Declaration, Kind, check_options
from hookop.handlers.signatures import Function
from hookop.handlers.subhandlers import register, subhandler

__all__ = [
    "cleanup",
    "create",
    "delete",
    "field",
    "ready",
    "register",
    "resume",
    "startup",
    "subhandler",
    "sync",
    "update",
]

_F = TypeVar("_F", bound=Function)
_Word = str | Marker | Callable[[Resource], bool]


def create(*resource: _Word, **options: Unpack[_options.HandlerOptions]) -> Callable[[_F], _F]:
    """Run for a new object, until it has succeeded once."""
    return _declare(Kind.CREATE, resource, options, _options.HandlerOptions)


def update(*resource: _Word, **options: Unpack[_options.UpdateOptions]) -> Callable[[_F], _F]:
    """Run after creation whenever the essence, or `field`, is not what this handler last finished on."""
    return _declare(Kind.UPDATE, resource, options, _options.UpdateOptions)


def field(*resource: _Word, **options: Unpack[_options.UpdateOptions]) -> Callable[[_F], _F]:
    """Like `update` with `field=`, but also run at creation where the field is set."""
    return _declare(Kind.FIELD, resource, options, _options.UpdateOptions)


def delete(*resource: _Word, **options: Unpack[_options.DeleteOptions]) -> Callable[[_F], _F]:
    """Run before the object goes. A finalizer holds it until then, unless the handler is `optional`."""
    return _declare(Kind.DELETE, resource, options, _options.DeleteOptions)


def resume(*resource: _Word, **options: Unpack[_options.ResumeOptions]) -> Callable[[_F], _F]:
    """Run once for each object that exists when this process starts reconciling."""
    return _declare(Kind.RESUME, resource, options, _options.ResumeOptions)


def sync(*resource: _Word, **options: Unpack[_options.SyncOptions]) -> Callable[[_F], _F]:
    """Return the manifests of the `children` that should exist. It is asked on every reconcile."""
    return _declare(Kind.SYNC, resource, options, _options.SyncOptions)


def startup(**options: Unpack[_options.ActivityOptions]) -> Callable[[_F], _F]:
    """Run before anything else, on every replica. This is the place to change `settings`."""
    return _declare(Kind.STARTUP, None, options, _options.ActivityOptions)


def ready(**options: Unpack[_options.ActivityOptions]) -> Callable[[_F], _F]:
    """Run once, when every object of the first list has had its first pass."""
    return _declare(Kind.READY, None, options, _options.ActivityOptions)


def cleanup(**options: Unpack[_options.ActivityOptions]) -> Callable[[_F], _F]:
    """Run when the operator stops, after the last handler."""
    return _declare(Kind.CLEANUP, None, options, _options.ActivityOptions)


def _declare(kind: Kind, words: Sequence[_Word] | None, options: Mapping[str, Any], known: type) -> Callable[[_F], _F]:
    check_options(f"on.{kind}", options, known.__annotations__)

    def decorate(fn: _F) -> _F:
        registry = options.get("registry") or _registry.get_default_registry()
        _registry.add(registry, Declaration.of(kind, fn, words, options))
        return fn

    return decorate
