"""The match condition by which the API server itself leaves out the objects that no handler can match.

It is CEL because handlers are ORed. An `objectSelector` can only AND, and with a webhook for each handler, an object
that matches two would be sent twice.
"""

import json
from collections.abc import Iterable, Iterator

from hookop.core.annotations import Identity
from hookop.core.documents import Object
from hookop.handlers.catalog import ResourceHandlers
from hookop.handlers.filters import PRESENT, Filter, Presence

_KIND = "request.resource.resource + '.' + request.resource.group"


def within_filters(identity: Identity, kinds: Iterable[ResourceHandlers]) -> list[Object]:
    """The conditions for one webhook on these kinds: none, if any of their objects may match."""
    alike: dict[str, list[str]] = {}
    for handlers in kinds:
        if concerned := _concerned(identity, handlers):
            alike.setdefault(concerned, []).append(f"{handlers.resource.plural}.{handlers.resource.group}")
    # The old object counts too, so that the write by which one leaves a filter is numbered.
    expression = " && ".join(
        f"(!({_KIND} in {_literal(names)}) || [object, oldObject].exists(o, o != null && ({concerned})))"
        for concerned, names in alike.items()
    )
    return [{"name": "within-filters", "expression": expression}] if expression else []


def _concerned(identity: Identity, handlers: ResourceHandlers) -> str | None:
    """Whether the object `o` needs the stamp; None if every one does."""
    filters = [" && ".join(_tests(each.filter)) for each in handlers.declarations if each.traits.stamped]
    if not all(filters):
        return None
    # One that has left the filters may come back, so what is stored on it must still outlast a `kubectl replace`.
    keys = identity.keys({"apiVersion": handlers.resource.api_version, "kind": handlers.resource.kind})
    stored = [_has("annotations", keys.progress), _has("annotations", keys.sync), _has("finalizers", keys.finalizer)]
    return " || ".join(dict.fromkeys([*filters, *stored]))


def _tests(rule: Filter) -> Iterator[str]:
    """What the API server can check. A function may match anything, a missing value too."""
    for section, wanted in (("labels", rule.labels), ("annotations", rule.annotations)):
        for key, value in wanted.items():
            if isinstance(value, Presence):
                yield _has(section, key) if value is PRESENT else f"!({_has(section, key)})"
            elif isinstance(value, str):
                yield f"{_has(section, key)} && o.metadata.{section}[{_literal(key)}] == {_literal(value)}"


def _has(section: str, key: str) -> str:
    return f"has(o.metadata.{section}) && {_literal(key)} in o.metadata.{section}"


def _literal(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)  # CEL reads JSON's escapes, but no surrogate pairs
