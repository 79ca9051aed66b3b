"""The selectors by which the API server filters a watch: those in the settings, and those that handlers imply."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hookop.core.resources import Resource, Selector
from hookop.errors import OperatorError
from hookop.handlers.catalog import ResourceHandlers
from hookop.handlers.filters import ABSENT, PRESENT
from hookop.handlers.settings import WatchingSettings

_NAME = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
# What the API server takes in a selector. A filter on anything else can only be checked here.
_KEY = re.compile(
    rf"([a-z0-9]([-a-z0-9]{{0,61}}[a-z0-9])?(\.[a-z0-9]([-a-z0-9]{{0,61}}[a-z0-9])?){{0,8}}/)?{_NAME}", re.A
)
_VALUE = re.compile(_NAME, re.A)


def configured(watching: WatchingSettings, resource: Resource) -> dict[str, str]:
    """As a query."""
    query = {
        "labelSelector": ",".join(applying(watching.label_selectors, resource)),
        "fieldSelector": ",".join(applying(watching.field_selectors, resource)),
    }
    return {key: value for key, value in query.items() if value}


def applying(selectors: Mapping[Any, str], resource: Resource) -> Iterator[str]:
    """The texts whose keys name this resource, as a decorator's arguments would."""
    for key, text in selectors.items():
        try:
            selector = Selector.parse(*(key if isinstance(key, tuple) else (key,)))
        except TypeError as error:
            raise OperatorError(f"A selector in settings.watching: {error}.") from None
        if not isinstance(text, str | None):
            raise OperatorError(f"The selector for {selector} in settings.watching must be a text, such as 'app=web'.")
        if text and selector.among([resource]):
            yield text


def implied(handlers: ResourceHandlers) -> str:
    """A label selector that every object which any of these handlers matches fits; empty where there is none.

    An object that leaves a selector is seen no more, so a kind that may carry a finalizer gets none. Nor does one
    whose handlers could miss its memo when it returns, or have a patch for it.
    """
    filters = [each.filter.labels for each in handlers.declarations if each.traits.watched]
    if handlers.written or not filters or any(each.asks_for(["memo", "patch"]) for each in handlers.declarations):
        return ""
    keys = [key for key in filters[0] if isinstance(key, str) and _KEY.fullmatch(key)]
    return ",".join(filter(None, (_requirement(key, [each.get(key) for each in filters]) for key in keys)))


def _requirement(key: str, wanted: Sequence[Any]) -> str | None:
    if all(isinstance(each, str) and _VALUE.fullmatch(each) for each in wanted):
        return f"{key} in ({','.join(sorted(set(wanted)))})"
    if all(isinstance(each, str) or each is PRESENT for each in wanted):
        return key
    return f"!{key}" if all(each is ABSENT for each in wanted) else None
