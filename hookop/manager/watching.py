"""Which watches the handlers of a kind take, at the start and when it comes later."""

from collections.abc import Sequence
from dataclasses import dataclass

from hookop.assembly import Context
from hookop.children.owned import CHILD_VERBS, RELATED_VERBS, OwnedKinds, child_label
from hookop.controller.informer import Split, Watch
from hookop.handlers import selectors
from hookop.handlers.catalog import ResourceHandlers
from hookop.kube.access import Permission, lacking
from hookop.logs import log


@dataclass(frozen=True, slots=True)
class Watching:
    context: Context
    may_narrow: bool
    writes_itself: bool
    """Otherwise a loop elsewhere watches children and related kinds, and here they only fill `cache`."""
    reads_cache: bool

    def handled(self, handlers: ResourceHandlers) -> Watch:
        resource = handlers.resource
        implied = selectors.implied(handlers) if self.may_narrow else ""
        return Watch(resource, self.context.scope.selectors(resource), implied, Split.BY_NAME)

    async def read(self, owned: Sequence[OwnedKinds]) -> tuple[list[Watch], list[Permission]]:
        """Of children and related kinds, with the permissions that the operator cannot do without."""
        scope, labelled = self.context.scope, {"labelSelector": child_label(self.context.identity)}
        children = {kind: Watch(kind, labelled, split=Split.BY_PARENT) for each in owned for kind in each.children}
        related = {kind: Watch(kind, scope.selectors(kind)) for each in owned for kind in each.related}
        watches = [*children.values(), *related.values()]
        if not self.writes_itself:
            return [each for each in watches if self.reads_cache and await self._may(each)], []
        uses = ((children, CHILD_VERBS), (related, RELATED_VERBS))
        return watches, [each for kinds, verbs in uses for kind in kinds for each in scope.needed_on(kind, verbs)]

    async def _may(self, watch: Watch) -> bool:
        """A kind that this account may not watch is left out, since its handlers may well not read it."""
        needed = self.context.scope.needed_on(watch.resource, ("list", "watch"))
        if denied := await lacking(self.context.client, needed):
            log.warning("`cache` will not hold %s, as this account may not %s", watch.resource, denied[0])
        return not denied
