"""Different functions with one id, which kopf allows and hookop's own operators may not have."""

import itertools

from hookop.core.copying import replace
from hookop.handlers.declarations import Declaration
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.registry import OperatorRegistry, amend, declared, place_of
from hookop.handlers.signatures import describe
from hookop.logs import log


def settle_namesakes(registry: OperatorRegistry) -> None:
    """For different reasons they become one handler, as under kopf. Otherwise the later one gets an id of its own."""
    groups: dict[object, list[Declaration]] = {}

    def settled(declaration: Declaration) -> Declaration:
        if not declaration.traits.unique_id or declaration.kind is HandlerKind.INDEX:  # whose id is an argument's name
            return declaration
        renamed = (replace(declaration, id=f"{declaration.id}-{number}") for number in itertools.count(2))
        for each in itertools.chain([declaration], renamed):
            if joined := _joining(each, groups.setdefault(place_of(each), [])):
                groups[place_of(each)].append(joined)
                break
        assert joined
        if joined.id != declaration.id:
            text = "%s runs as %r, since another handler of %s has its id. Give it an id= of its own"
            log.warning(text, describe(joined.signature.fn), joined.id, joined.selector)
        return joined

    amend(registry, [settled(each) for each in declared(registry)])


def _joining(declaration: Declaration, group: list[Declaration]) -> Declaration | None:
    if all(map(declaration.is_one_with, group)):
        return declaration
    reasons = {*declaration.traits.reasons}
    others = [each for each in group if each.signature.fn != declaration.signature.fn]
    if reasons and all(reasons.isdisjoint(each.traits.reasons) and each.path == declaration.path for each in others):
        return replace(declaration, origin=group[0].origin)
    return None
