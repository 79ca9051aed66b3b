"""The kinds that an operator's sync handlers own and read, and the permissions that takes."""

from collections.abc import Iterator, Sequence

from hookop.children.declarations import SyncHandler, declared_children, declared_related
from hookop.children.owned import OwnedKinds
from hookop.controller.scope import WatchScope
from hookop.core.resources import Resource, Selector
from hookop.handlers.catalog import Catalog
from hookop.handlers.declarations import HandlerKind
from hookop.handlers.registry import OperatorRegistry, declared
from hookop.kube.access import Permission
from hookop.kube.client import Client
from hookop.runtime import preflight

# Applying what does not exist takes `create` as well as `patch`.
CHILD_VERBS = ("get", "list", "watch", "create", "patch", "delete")
RELATED_VERBS = ("list", "watch")


def needs(registry: OperatorRegistry) -> Iterator[tuple[Selector, tuple[str, ...]]]:
    """Each child kind and related kind with its verbs. It takes no cluster, and checks the declarations."""
    for declaration in declared(registry, HandlerKind.SYNC):
        yield from ((Selector.parse(word), CHILD_VERBS) for word in declared_children(declaration))
        yield from ((Selector.parse(word), RELATED_VERBS) for word in declared_related(declaration))


def sync_handlers(catalog: Catalog, served: Sequence[Resource]) -> dict[Resource, list[SyncHandler]]:
    """Raises NotServedError for a kind that the cluster does not have."""
    return {
        handlers.resource: [SyncHandler.of(declaration, handlers.resource, served) for declaration in declarations]
        for handlers in catalog
        if (declarations := handlers.of(HandlerKind.SYNC))
    }


async def served_once(client: Client, kinds: Sequence[Selector]) -> list[Resource]:
    """All that the cluster serves, once that includes these kinds."""

    def missing_from(served: list[Resource]) -> list[Selector]:
        # One at a time, so that an ambiguous name is reported later, with its handler.
        return [kind for kind in kinds if not any(kind.select([resource]) for resource in served)]

    return await preflight.until_served(client, missing_from)


def needed_for(families: Sequence[OwnedKinds], coverage: WatchScope) -> Iterator[Permission]:
    for family in families:
        wanted = [
            (family.parent, ("get", "patch")),
            *((kind, CHILD_VERBS) for kind in family.children),
            *((kind, RELATED_VERBS) for kind in family.related),
        ]
        for kind, verbs in wanted:
            yield from preflight.needed_on(kind, verbs, coverage)
