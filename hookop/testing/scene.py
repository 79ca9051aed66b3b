"""All that one call without a cluster is about: the object, its kind, and the other objects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hookop.children.declarations import declared_children
from hookop.core.annotations import Identity
from hookop.core.documents import Object, Path, merged
from hookop.core.resources import Resource, Selector
from hookop.core.stamp import stamp
from hookop.handlers import registry as registries
from hookop.handlers.arguments import copy_of
from hookop.handlers.declarations import Declaration
from hookop.handlers.ownership import append_owner_reference
from hookop.handlers.registry import OperatorRegistry
from hookop.handlers.related import Picker
from hookop.handlers.signatures import name_of
from hookop.models.definition import Definition
from hookop.models.kind import Kind, definition_of
from hookop.testing import bodies
from hookop.testing.call_options import CallOptions
from hookop.testing.kinds import Kinds
from hookop.testing.lookup import reasons_of

IDENTITY = Identity()


@dataclass(frozen=True, slots=True)
class Stored:
    """The objects of one kind, as `cache` reads them."""

    handled: bool
    bodies: Sequence[Object]

    def read(self, namespace: str | None, name: str) -> Object | None:
        return next((each for each in self.read_all(namespace) if each["metadata"]["name"] == name), None)

    def read_all(self, namespace: str | None) -> list[Object]:
        return [copy_of(each) for each in self.bodies if namespace in (None, each["metadata"].get("namespace"))]


class Scene:
    def __init__(
        self, registry: OperatorRegistry, declarations: Sequence[Declaration], reason: str, options: CallOptions
    ) -> None:
        self._registry, self.kinds = registry, Kinds(_definitions(registry, declarations, options))
        given = bodies.described(options)
        namespace = given["metadata"].get("namespace", "default")
        objects = bodies.manifests(options.get("objects") or (), "objects=", self.kinds.served)
        children = bodies.manifests(options.get("children") or (), "children=", self.kinds.served)
        for each in (*objects, *children):
            self.kinds.of(each, namespaced=bool(namespace or each["metadata"].get("namespace")))
        wanted = [each for each in declarations if reason in reasons_of(each)]
        self.resource = resource = self._resource(wanted, given, options.get("resource"), bool(namespace))
        self.declarations = [each for each in declarations if each.selector and each.selector.select([resource])]
        """The function's for this kind, whatever their reason."""
        self.wanted = [each for each in wanted if each in self.declarations]
        if not self.wanted:
            handled = ", ".join(dict.fromkeys(str(each.selector) for each in wanted))
            raise TypeError(f"{name_of(wanted[0].signature.fn)} handles {handled}, not {resource.kind}.")
        self.definition = self.kinds.definition(resource)
        for key in ("spec", "old"):
            bodies.check_version(options.get(key), f"{key}=", resource, self.definition)

        home = (namespace or "default") if resource.namespaced else "default"
        self.body, self.old = bodies.stored(given, resource, self.definition, home), None
        if (old := options.get("old")) is not None:
            self.old = bodies.stored(bodies.earlier(self.body, old), resource, self.definition, home)
            if "generation" not in given["metadata"]:
                self.body["metadata"]["generation"] += self.old.get("spec") != self.body.get("spec")
        self.children = [self._stored(each, home) for each in children]
        if self.children:
            append_owner_reference(self.children, self.body)
        others = [*(self._stored(each, home) for each in objects), *self.children]
        self.objects = list({each["metadata"]["uid"]: each for each in (*others, self.body)}.values())
        """All that there are, the object itself included."""
        for declaration in self.declarations:
            self._others_of(declaration)  # so that they are served
        self.picker = Picker(self.kinds.served)

    def of(self, resource: Resource) -> list[Object]:
        return [each for each in self.objects if (each["apiVersion"], each["kind"]) == _typed(resource)]

    def selected_by(self, selector: Selector) -> list[Resource]:
        return [self.kinds.named(selector)] if selector.specific else selector.select(self.kinds.served)

    def cached(self) -> dict[Resource, Stored]:
        """As in the operator, only the kinds that it watches."""
        declared = registries.declared(self._registry)
        watching = [each.selector for each in declared if each.selector and each.traits.watched]
        handled = [kind for selector in watching for kind in self.selected_by(selector)]
        others = [kind for each in declared for kind in self._others_of(each)]
        return {kind: Stored(kind in handled, self.of(kind)) for kind in (*handled, *others)}

    def stamped(self, fields: Iterable[Path] = ()) -> tuple[Object, Object]:
        """The object before and after the change, as the webhook numbers them. With no `old` they are the same."""
        fields = list(fields)

        def admitted(old: Object | None, new: Object) -> Object:
            found: Object = merged(new, {"metadata": {"annotations": stamp(IDENTITY, fields, old, new).annotations}})
            return found

        before = admitted(None, self.old or self.body)
        return before, admitted(before, self.body)

    def _others_of(self, declaration: Declaration) -> list[Resource]:
        return [self.kinds.named(Selector.parse(w)) for w in (*declaration.related, *declared_children(declaration))]

    def _stored(self, manifest: Object, namespace: str) -> Object:
        kind = self.kinds.of(manifest, namespaced=True)
        return bodies.stored(manifest, kind, self.kinds.definition(kind), namespace)

    def _resource(self, wanted: Sequence[Declaration], body: Object, word: str | None, namespaced: bool) -> Resource:
        selectors = list(dict.fromkeys(each.selector for each in wanted if each.selector))
        if body.get("apiVersion") and body.get("kind"):
            found = self.kinds.of(body, namespaced=namespaced)
            return self.kinds.rename(found, selectors[0]) if len(selectors) == 1 else found
        named = [self.kinds.named(each, namespaced=namespaced) for each in selectors if each.specific]
        if word:
            return Selector.parse(word).among(named) or self.kinds.named(Selector.parse(word), namespaced=namespaced)
        if len(set(named)) != 1 or len(named) < len(selectors):
            raise TypeError(
                f"{name_of(wanted[0].signature.fn)} handles more than one kind: {', '.join(map(str, selectors))}. "
                "Name the object's with resource=."
            )
        return named[0]


def _typed(resource: Resource) -> tuple[str, str]:
    return resource.api_version, resource.kind


def _definitions(registry: OperatorRegistry, own: Sequence[Declaration], options: CallOptions) -> list[Definition]:
    """The later of two with one name counts: the registry may hold several operators that the tests have imported."""
    named = [each.defined for each in registries.declared(registry)]
    words = [word for each in own for word in (*each.related, *declared_children(each), each.defined)]
    kinds = (*registries.kinds(registry), *named, *words, options.get("resource"))
    return [definition_of(each) for each in kinds if isinstance(each, Kind)]
