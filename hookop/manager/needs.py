"""The check of what `hookop.needs` declares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hookop.controller.scope import WatchScope
from hookop.core.copying import replace
from hookop.core.resources import Resource
from hookop.handlers.needs import EVERY_NAMESPACE
from hookop.handlers.registry import OperatorRegistry, needed
from hookop.kube.access import Permission
from hookop.part import Part


@dataclass(frozen=True)
class Needs(Part):
    registry: OperatorRegistry
    served: Sequence[Resource]
    scope: WatchScope

    def permissions(self) -> Iterator[Permission]:
        for need in needed(self.registry):
            if not (kind := need.kind_among(self.served)):
                continue  # checked when it comes
            if need.namespace and kind.namespaced:
                namespace = None if need.namespace == EVERY_NAMESPACE else need.namespace
                wanted = [Permission(verb, kind.group, kind.plural, namespace) for verb in need.verbs]
            elif kind.namespaced and self.scope.has_globs:
                wanted = []  # Roles may grant it, in namespaces that are yet to come
            else:
                wanted = list(self.scope.needed_on(kind, need.verbs))
            yield from (replace(each, subresource=need.subresource) for each in wanted)
