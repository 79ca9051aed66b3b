"""The decorators that declare handlers.

A resource is named as `("example.com", "v1", "databases")`, `("example.com/v1", "databases")`,
`("databases.example.com")`, by one word (its plural, kind or short name), or by what `hookop.kind` returns.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, Unpack

from hookop.core.resources import Marker, Resource
from hookop.handlers import options as _options
from hookop.handlers import registry as _registry
from hookop.handlers.declarations import Declaration, check_options
from hookop.handlers.definitions import convert
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.signatures import Function, describe
from hookop.handlers.subhandlers import register, subhandler

__all__ = [
    "change",
    "cleanup",
    "convert",
    "create",
    "daemon",
    "delete",
    "event",
    "field",
    "index",
    "login",
    "mutate",
    "probe",
    "ready",
    "register",
    "resume",
    "startup",
    "subhandler",
    "sync",
    "timer",
    "update",
    "validate",
]

_F = TypeVar("_F", bound=Function)
_Word = str | Marker | Callable[[Resource], bool]


def change(*resource: _Word, **options: Unpack[_options.UpdateOptions]) -> Callable[[_F], _F]:
    """Run for every object, and again whenever the essence, or `field`, or one of its inputs has changed."""
    return _declare(HandlerKind.CHANGE, resource, options, _options.UpdateOptions)


def create(*resource: _Word, **options: Unpack[_options.CreateOptions]) -> Callable[[_F], _F]:
    """Run for a new object, until it has succeeded once."""
    return _declare(HandlerKind.CREATE, resource, options, _options.CreateOptions)


def update(*resource: _Word, **options: Unpack[_options.UpdateOptions]) -> Callable[[_F], _F]:
    """Run after creation whenever the essence, or `field`, is not what this handler last finished on."""
    return _declare(HandlerKind.UPDATE, resource, options, _options.UpdateOptions)


def field(*resource: _Word, **options: Unpack[_options.FieldOptions]) -> Callable[[_F], _F]:
    """Like `update` with `field=`, but also run at creation where the field is set."""
    return _declare(HandlerKind.FIELD, resource, options, _options.FieldOptions)


def delete(*resource: _Word, **options: Unpack[_options.DeleteOptions]) -> Callable[[_F], _F]:
    """Run before the object goes. A finalizer holds it until then, unless the handler is `optional`."""
    return _declare(HandlerKind.DELETE, resource, options, _options.DeleteOptions)


def resume(*resource: _Word, **options: Unpack[_options.ResumeOptions]) -> Callable[[_F], _F]:
    """Run once for each object that exists when this process starts reconciling."""
    return _declare(HandlerKind.RESUME, resource, options, _options.ResumeOptions)


def sync(*resource: _Word, **options: Unpack[_options.SyncOptions]) -> Callable[[_F], _F]:
    """Return the manifests of the `children` that should exist. It is asked on every reconcile."""
    return _declare(HandlerKind.SYNC, resource, options, _options.SyncOptions)


def event(*resource: _Word, **options: Unpack[_options.ObjectOptions]) -> Callable[[_F], _F]:
    """Run for each event of the watch, in order. Nothing is recorded, and a failure is not retried."""
    return _declare(HandlerKind.EVENT, resource, options, _options.ObjectOptions)


def index(*resource: _Word, **options: Unpack[_options.HandlerOptions]) -> Callable[[_F], _F]:
    """Keep what this returns for each object in an Index, which other handlers get under the function's name."""
    return _declare(HandlerKind.INDEX, resource, options, _options.HandlerOptions)


def timer(*resource: _Word, **options: Unpack[_options.TimerOptions]) -> Callable[[_F], _F]:
    """Run every `interval` seconds for each object, or once it has been left alone for `idle` seconds."""
    return _declare(HandlerKind.TIMER, resource, options, _options.TimerOptions)


def daemon(*resource: _Word, **options: Unpack[_options.DaemonOptions]) -> Callable[[_F], _F]:
    """Run alongside each object until `stopped` is set. A finalizer holds the object until it has returned."""
    return _declare(HandlerKind.DAEMON, resource, options, _options.DaemonOptions)


def validate(*resource: _Word, **options: Unpack[_options.AdmissionOptions]) -> Callable[[_F], _F]:
    """Run before the API server stores a write. Raise AdmissionError to refuse it."""
    return _declare(HandlerKind.VALIDATE, resource, options, _options.AdmissionOptions)


def mutate(*resource: _Word, **options: Unpack[_options.AdmissionOptions]) -> Callable[[_F], _F]:
    """Run before the API server validates a write. What goes in `patch` becomes part of it."""
    return _declare(HandlerKind.MUTATE, resource, options, _options.AdmissionOptions)


def probe(**options: Unpack[_options.ActivityOptions]) -> Callable[[_F], _F]:
    """Run for `/healthz`, which shows the result, and fails if this does."""
    return _declare(HandlerKind.PROBE, None, options, _options.ActivityOptions)


def login(**options: Unpack[_options.ActivityOptions]) -> Callable[[_F], _F]:
    """Return a ConnectionInfo in place of the kubeconfig's. It is asked again when that expires or is refused."""
    return _declare(HandlerKind.LOGIN, None, options, _options.ActivityOptions)


def startup(**options: Unpack[_options.ActivityOptions]) -> Callable[[_F], _F]:
    """Run before anything else, on every replica. This is the place to change `settings`."""
    return _declare(HandlerKind.STARTUP, None, options, _options.ActivityOptions)


def ready(**options: Unpack[_options.ActivityOptions]) -> Callable[[_F], _F]:
    """Run once, when every object of the first list has had its first pass."""
    return _declare(HandlerKind.READY, None, options, _options.ActivityOptions)


def cleanup(**options: Unpack[_options.ActivityOptions]) -> Callable[[_F], _F]:
    """Run when the operator stops, after the last handler."""
    return _declare(HandlerKind.CLEANUP, None, options, _options.ActivityOptions)


def _declare(
    kind: HandlerKind, words: Sequence[_Word] | None, options: Mapping[str, Any], known: type
) -> Callable[[_F], _F]:
    check_options(f"on.{kind}", options, known.__annotations__)

    def decorate(fn: _F) -> _F:
        registry = options.get("registry") or _registry.get_default_registry()
        _registry.add(registry, Declaration.of(kind, fn, words, options))
        _registry.expect_use(registry, decorate, None)
        return fn

    # A function may select resources, so only a decorator that is never applied shows that it was the handler.
    if words and callable(words[0]):
        complaint = f'{describe(words[0])}: @on.{kind} needs a resource, as in @on.{kind}("databases").'
        _registry.expect_use(options.get("registry") or _registry.get_default_registry(), decorate, complaint)
    return decorate
