"""Saying that something of kopf's has no effect here, and what takes its place."""

import functools
from collections.abc import Callable
from typing import Any

from hookop.logs import log

LEASE = "replicas elect their leader with a Lease"
IN_ORDER = "due handlers run one after another, in the order of their declaration"


def no_effect(what: str, instead: str) -> None:
    log.warning("%s has no effect under hookop: %s", what, instead)


no_effect_once = functools.cache(no_effect)


def accepting(fn: Callable[..., Any], **instead: str) -> Callable[..., Any]:
    """`fn` with more keywords, each of which is dropped with a warning."""

    @functools.wraps(fn)
    def call(*arguments: Any, **options: Any) -> Any:
        for name in instead.keys() & options.keys():
            if options.pop(name) is not None:
                no_effect_once(f"{fn.__name__}({name}=)", instead[name])
        return fn(*arguments, **options)

    return call
