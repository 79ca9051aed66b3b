"""kopf's `persistent=`: the webhooks of an operator that has it stay registered when the operator stops."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from hookop.handlers.registry import OperatorRegistry, get_default_registry

persistent_registries: weakref.WeakSet[OperatorRegistry] = weakref.WeakSet()


def noting_persistence(decorator: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(decorator)
    def call(*resource: Any, persistent: bool | None = None, **options: Any) -> Any:
        if persistent:
            persistent_registries.add(options.get("registry") or get_default_registry())
        return decorator(*resource, **options)

    return call
