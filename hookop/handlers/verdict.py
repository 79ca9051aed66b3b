"""What the operator adds to the verdict, as it knows its handlers. Its REST routes, condition and metrics ask here."""

from collections.abc import Mapping, Sequence

from hookop.core.annotations import Identity
from hookop.core.copying import replace
from hookop.core.documents import Object
from hookop.core.essence import scope
from hookop.core.knowledge import Knowledge
from hookop.core.progress import Progress
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.core.status import ObjectStatus
from hookop.core.verdict import status_from, status_of
from hookop.handlers.catalog import ResourceHandlers
from hookop.handlers.declarations import Declaration
from hookop.handlers.filters import ABSENT, PRESENT


class ReadsOthers:
    """The part that has the sync handlers, as the layers beside it may know it."""

    kinds_read: Mapping[Resource, Sequence[Resource]]
    """By parent, the kinds of its children and related objects."""


def operators_verdict(body: Object, identity: Identity, handlers: ResourceHandlers, known: Knowledge) -> ObjectStatus:
    """`known`: what has been found out about the object's children and related objects."""
    return status_of(body, identity, handlers.changing, _with_declared(known, handlers, body))


def operators_verdict_from(
    snapshot: Snapshot, progress: Progress | None, handlers: ResourceHandlers, known: Knowledge
) -> ObjectStatus:
    """The same, for a caller that has read the object already."""
    return status_from(snapshot, progress, handlers.changing, _with_declared(known, handlers, snapshot.body))


def _with_declared(known: Knowledge, handlers: ResourceHandlers, body: Object) -> Knowledge:
    return replace(known, declared={each.id: matches_at_sight(each, body) for each in handlers.syncing})


def matches_at_sight(declaration: Declaration, body: Object) -> bool | None:
    """Whether a sync handler's filters pass, or None where that takes a call of the user's code."""
    rule = declaration.filter
    if not rule.may_select(body):
        return False
    if declaration.path and not callable(rule.value):
        value, wanted = scope(body, declaration.path), PRESENT if rule.value is None else rule.value
        if not (value is not None if wanted is PRESENT else value is None if wanted is ABSENT else wanted == value):
            return False
    return None if rule.signatures else True
