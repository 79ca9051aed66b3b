"""The RBAC rules that an operator's handlers need; the chart adds those that every operator does."""

from collections.abc import Iterator, Sequence

from hookop.children.declarations import needs
from hookop.core.documents import Object
from hookop.core.resources import CRDS, AmbiguousResourceError, Resource, Selector
from hookop.core.usual import USUAL
from hookop.errors import OperatorError
from hookop.handlers.declarations import Declaration
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.needs import EVERY_NAMESPACE, VERBS
from hookop.handlers.registry import OperatorRegistry, declared, definitions, needed

_WATCHED = ""
_USUAL = {each.plural: each for each in USUAL}


class Rules:
    """`served` is what the cluster serves, or None where there is none to ask."""

    def __init__(self, registry: OperatorRegistry, served: Sequence[Resource] | None) -> None:
        self._served = served
        self._defined = [each.resource(version) for each in definitions(registry) for version in each.models]
        self._own = definitions(registry, handled=True)
        self._verbs: dict[tuple[str, str, str], set[str]] = {}
        """By where they are granted, group and resource."""
        self.assumed: dict[str, None] = {}
        """The kinds that were taken as they are spelt."""
        for declaration in declared(registry):
            if declaration.selector and declaration.traits.watched:
                for resource in self._kinds(declaration.selector):
                    self._handled(resource, declaration)
        for selector, verbs in needs(registry):
            for resource in self._kinds(selector):
                self._allow(resource, verbs)
        for need in needed(registry):
            resource = need.kind_among(self._defined) or need.kind_among(served or ()) or self._kinds(need.selector)[0]
            self._allow(resource, need.verbs, f"/{need.subresource}" if need.subresource else "", need.namespace)

    def values(self) -> Object:
        values: Object = {"rules": list(self._rules(_WATCHED)), "clusterRules": list(self._rules(EVERY_NAMESPACE))}
        for converts, verbs in ((False, ["get"]), (True, ["get", "patch"])):  # to compare, and to keep the webhook
            if names := [each.name for each in self._own if each.needs_conversion is converts]:
                rule = {"apiGroups": [CRDS.group], "resources": [CRDS.plural], "resourceNames": names, "verbs": verbs}
                values["clusterRules"].append(rule)
        if others := sorted({where for where, _, _ in self._verbs} - {_WATCHED, EVERY_NAMESPACE}):
            values["namespaceRules"] = {namespace: list(self._rules(namespace)) for namespace in others}
        return values

    def _handled(self, resource: Resource, handler: Declaration) -> None:
        self._allow(resource, ["list", "watch"])
        if handler.traits.written or (handler.kind is HandlerKind.EVENT and "patch" in handler.signature.required):
            self._allow(resource, ["get", "patch"])
            if "status" in resource.subresources:
                self._allow(resource, ["patch"], "/status")
        if handler.kind is HandlerKind.SYNC:  # for blockOwnerDeletion on its children
            self._allow(resource, ["update"], "/finalizers")
        if not resource.namespaced:  # its Events go to the namespace `default`
            self._allow(Resource("", "v1", "events", namespaced=False), ["create", "patch"])

    def _allow(
        self, resource: Resource, verbs: Sequence[str], subresource: str = "", namespace: str | None = None
    ) -> None:
        key = (
            (namespace or _WATCHED) if resource.namespaced else EVERY_NAMESPACE,
            resource.group,
            resource.plural + subresource,
        )
        self._verbs.setdefault(key, set()).update(verbs)

    def _rules(self, where: str) -> Iterator[Object]:
        alike: dict[tuple[str, frozenset[str]], list[str]] = {}
        for (scope, group, plural), verbs in sorted(self._verbs.items()):
            if scope == where:
                alike.setdefault((group, frozenset(verbs)), []).append(plural)
        for (group, allowed), plurals in alike.items():
            yield {"apiGroups": [group], "resources": plurals, "verbs": sorted(allowed, key=VERBS.index)}

    def _kinds(self, selector: Selector) -> list[Resource]:
        try:
            served = [each for each in self._served or () if each.name not in {own.name for own in self._defined}]
            found = selector.select([*served, *self._defined])
        except AmbiguousResourceError as error:
            raise OperatorError(f"{error}.") from None
        if (found and selector.specific) or (self._served is not None and not selector.specific):
            return found
        if (resource := _as_spelt(selector)) is None:
            lack = "There is no cluster to ask" if self._served is None else "The cluster serves no such kind"
            raise OperatorError(
                f"Cannot tell which kind {selector} is. {lack}: use a cluster that has its CRD, "
                "or name it by group and plural, as in ('example.com', 'v1', 'databases')."
            )
        self.assumed[resource.name] = None
        return [resource]


def _as_spelt(selector: Selector) -> Resource | None:
    word = selector.any_name
    plural = selector.plural or (word if isinstance(word, str) and word.islower() and word.endswith("s") else "")
    usual = _USUAL.get(plural)
    group = usual.group if usual and selector.group is None else selector.group
    if not plural or group is None:
        return None
    namespaced = usual.namespaced if usual and group == usual.group else True
    return Resource(group, selector.version or "", plural, namespaced=namespaced, subresources=frozenset({"status"}))
