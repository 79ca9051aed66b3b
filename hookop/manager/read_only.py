"""The watches that `hookop serve` keeps for `cache` alone. Under `hookop run`, the controller has them anyway."""

from collections.abc import Sequence

from hookop.assembly import Context
from hookop.children.owned import OwnedKinds, child_label
from hookop.kube.access import lacking
from hookop.logs import log


async def watch_for_cache(context: Context, owned: Sequence[OwnedKinds]) -> None:
    """A kind that this account may not watch is left out, since its handlers may well not read it."""
    scope, labelled = context.scope, {"labelSelector": child_label(context.identity)}
    children = {kind: labelled for each in owned for kind in each.children}
    related = {kind: scope.selectors(kind) for each in owned for kind in each.related}
    for kind, query in (*children.items(), *related.items()):
        if denied := await lacking(context.client, scope.needed_on(kind, ("list", "watch"))):
            log.warning("`cache` will not hold %s, as this account may not %s", kind, denied[0])
        else:
            context.informers.of(kind, query)
