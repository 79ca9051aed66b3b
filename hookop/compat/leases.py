"""Which Lease an operator written for kopf takes, when nobody has given it a name.

kopf lets any number of operators run in a namespace unless they share a peering object. So only those that share
one, or that are the same program, may exclude each other.
"""

import hashlib
from collections.abc import Iterator
from functools import partial

from hookop.compat.settings import OperatorSettings
from hookop.controller.scope import WatchScope
from hookop.core.resources import Resource
from hookop.handlers.registry import OperatorRegistry, declared
from hookop.kube.client import Client
from hookop.kube.errors import ApiError
from hookop.kube.retry import retry_transient
from hookop.options import Options

_DEFAULT = "default"
_CLUSTER_PEERINGS = Resource("kopf.dev", "v1", "clusterkopfpeerings", namespaced=False)
_PEERINGS = Resource("kopf.dev", "v1", "kopfpeerings")


async def suffix_for(registry: OperatorRegistry, settings: OperatorSettings, options: Options, client: Client) -> str:
    """What follows `hookop-<name>`, after a dot. With peering it stays the same when the handlers change."""
    peering, facts = settings.peering, sorted(options.namespaces)
    if peering.name != _DEFAULT:
        facts.append(peering.name)
    elif not (peering.mandatory or await _has_peering(options, client)):
        facts += sorted(_program(registry, settings))
    return "." + hashlib.sha256(repr(facts).encode()).hexdigest()[:8] if facts else ""


async def _has_peering(options: Options, client: Client) -> bool:
    async def exists(url: str) -> bool:
        try:
            return await client.find(url) is not None
        except ApiError as error:
            if error.transient:
                raise
            return False

    places = WatchScope([], options.namespaces).watched_namespaces(_PEERINGS)
    urls = [(_PEERINGS if place else _CLUSTER_PEERINGS).url(place, _DEFAULT) for place in places]
    return any([await retry_transient("look for kopf's peering", partial(exists, url)) for url in urls])


def _program(registry: OperatorRegistry, settings: OperatorSettings) -> Iterator[str]:
    """Only what reads the same in every process."""
    for each in declared(registry):
        wanted = (*each.filter.labels.items(), *each.filter.annotations.items())
        yield f"{each.kind} {each.id} {each.selector} {[pair for pair in wanted if not callable(pair[1])]}"
    watching = settings.watching
    for selectors in (watching.label_selectors, watching.field_selectors, watching.shard_selectors):
        yield from map(str, selectors.values())
