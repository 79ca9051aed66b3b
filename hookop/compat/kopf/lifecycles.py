"""`kopf.lifecycles`: ways to pick the next handlers. hookop has one, so choosing another only warns."""

import random
from collections.abc import Callable, Sequence
from typing import Any

from hookop.compat.notices import IN_ORDER, no_effect_once

Lifecycle = Callable[..., Sequence[Any]]


def all_at_once(handlers: Sequence[Any], **_: Any) -> Sequence[Any]:
    return handlers


def one_by_one(handlers: Sequence[Any], **_: Any) -> Sequence[Any]:
    return handlers[:1]


def shuffled(handlers: Sequence[Any], **_: Any) -> Sequence[Any]:
    return sorted(handlers, key=lambda _: random.random())


def randomized(handlers: Sequence[Any], **_: Any) -> Sequence[Any]:
    return shuffled(handlers)[:1]


asap = one_by_one


def get_default_lifecycle() -> Lifecycle:
    return all_at_once


def set_default_lifecycle(lifecycle: Lifecycle | None) -> None:
    if lifecycle not in (None, all_at_once):
        no_effect_once("kopf.set_default_lifecycle", IN_ORDER)
