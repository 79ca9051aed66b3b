"""What `on.sync` declares, and the checks on what its functions return."""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hookop.children.owned import CHILD_VERBS, RELATED_VERBS, OwnedKinds, is_of, title_under
from hookop.core.documents import Object
from hookop.core.resources import Resource, Selector
from hookop.errors import DeclarationError, PermanentError
from hookop.handlers.catalog import Catalog
from hookop.handlers.declarations import Declaration, suggestion
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.registry import OperatorRegistry, declared
from hookop.handlers.related import Picker
from hookop.handlers.signatures import describe
from hookop.protocol import Strategy

# The server's own, which a manifest has only if it was copied from a live object.
_SERVER_METADATA = frozenset(
    {"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"}
    | {"managedFields", "selfLink"}
)


def declared_children(declaration: Declaration) -> dict[str, Strategy]:
    given = declaration.children or ()
    if isinstance(given, str) or not isinstance(given, Iterable) or not all(isinstance(word, str) for word in given):
        raise _wrong(declaration, "children= takes a list of kinds, as in ['configmaps', 'deployments.apps']")
    strategies = given if isinstance(given, Mapping) else dict.fromkeys(given, Strategy.IN_PLACE)
    known = [each.value for each in Strategy]
    for word, name in strategies.items():
        if name not in known:
            hint = suggestion(str(name), known)
            raise _wrong(declaration, f"{name!r} is no update strategy for {word}: use {', '.join(known)}.{hint}")
    return {word: Strategy(name) for word, name in strategies.items()}


@dataclass(frozen=True, slots=True, eq=False)
class SyncHandler:
    """A declaration on one kind, with its kinds by the words that it used for them."""

    declaration: Declaration
    children: Mapping[str, tuple[Resource, Strategy]]
    lacks: Sequence[str] = field(default=(), kw_only=True)
    """The words for child kinds that are not served. It is not called while there are any."""

    @classmethod
    def of(cls, declaration: Declaration, parent: Resource, picker: Picker) -> "SyncHandler":
        declared = declared_children(declaration)
        children = {word: (kind, declared[word]) for word in declared if (kind := picker.find(word, declaration))}
        for kind, _ in children.values():
            if parent.namespaced and not kind.namespaced:
                raise _wrong(declaration, f"{parent} are namespaced, so they cannot own {kind}, which are not")
        return cls(declaration, children, lacks=[word for word in declared if word not in children])

    @property
    def id(self) -> str:
        return self.declaration.id

    def kind_of(self, child: Object) -> Resource | None:
        return next((kind for kind, _ in self.children.values() if is_of(kind, child)), None)

    def checked(self, manifest: object, parent: Object) -> Object:
        """The manifest as it is to be applied. Raises PermanentError for one that cannot be a child."""
        metadata = manifest.get("metadata") if isinstance(manifest, dict) else None
        if not isinstance(manifest, dict) or not isinstance(metadata, dict):
            raise PermanentError("each manifest must be a mapping with metadata")
        names = (manifest.get("apiVersion"), manifest.get("kind"), metadata.get("name"))
        if not all(isinstance(name, str) and name for name in names) or metadata["name"] in (".", ".."):
            raise PermanentError(f"each manifest needs an apiVersion, a kind and a metadata.name; one has {names}")
        title = title_under(parent, manifest)
        if (kind := self.kind_of(manifest)) is None:
            declared = ", ".join(f"{k.kind} of {k.api_version}" for k, _ in self.children.values()) or "nothing"
            raise PermanentError(
                f"{title} of {manifest['apiVersion']} is not among its children=, which has {declared}"
            )
        kept = {key: value for key, value in metadata.items() if key not in _SERVER_METADATA and value is not None}
        for key, shape in (("labels", dict), ("annotations", dict), ("ownerReferences", list), ("namespace", str)):
            if not isinstance(kept.get(key, shape()), shape):
                raise PermanentError(f"{title}: metadata.{key} must be a {shape.__name__}")
        home = parent["metadata"].get("namespace")
        namespace = kept.pop("namespace", None) or home
        if home and namespace != home:
            raise PermanentError(f"{title} is in another namespace than its parent, which cannot own it there")
        if kind.namespaced and not namespace:
            raise PermanentError(f"{title} needs a metadata.namespace, as its parent has none")
        uid = parent["metadata"]["uid"]
        owners = [o for o in kept.pop("ownerReferences", ()) if not isinstance(o, dict) or o.get("uid") != uid]
        kept |= ({"namespace": namespace} if kind.namespaced else {}) | ({"ownerReferences": owners} if owners else {})
        content = {key: value for key, value in manifest.items() if key != "status"} | {"metadata": kept}
        return without_string_data(content, title) if kind.name == "secrets" else content


def needs(registry: OperatorRegistry) -> Iterator[tuple[Selector, tuple[str, ...]]]:
    """Each child kind and related kind with its verbs. It takes no cluster, and checks the declarations."""
    for declaration in declared(registry):
        yield from ((Selector.parse(word), CHILD_VERBS) for word in declared_children(declaration))
        yield from ((Selector.parse(word), RELATED_VERBS) for word in declaration.related)


def sync_handlers(catalog: Catalog, picker: Picker) -> dict[Resource, list[SyncHandler]]:
    return {
        handlers.resource: [SyncHandler.of(declaration, handlers.resource, picker) for declaration in declarations]
        for handlers in catalog
        if (declarations := handlers.of(HandlerKind.SYNC))
    }


def named_kinds(registry: OperatorRegistry) -> Iterator[tuple[Selector, str]]:
    """Each kind that a handler is for, owns or reads, with the handler's id. No wildcards."""
    for each in declared(registry):
        words = (*declared_children(each), *each.related)
        named = (each.selector, *map(Selector.parse, words))
        yield from ((selector, each.id) for selector in named if selector and selector.specific)


def missing_kinds(registry: OperatorRegistry, served: Sequence[Resource]) -> list[Selector]:
    """Of all that handlers name, own or read."""
    # One resource at a time, so that an ambiguous name is reported later, with its handler.
    needed = [kind for kind, _ in needs(registry) if not any(kind.select([resource]) for resource in served)]
    return [*Catalog.of(registry, served).missing, *needed]


def owned_kinds(catalog: Catalog, picker: Picker) -> dict[Resource, OwnedKinds]:
    """For each kind whose handlers own or read others."""
    syncing, found = sync_handlers(catalog, picker), {}
    for handlers in catalog:
        parent = handlers.resource
        related = [picker.find(word, each) for each in handlers.declarations for word in each.related]
        if related or parent in syncing:
            found[parent] = _owned_by(parent, syncing.get(parent, ()), list(dict.fromkeys(filter(None, related))))
    return found


def _owned_by(parent: Resource, handlers: Sequence[SyncHandler], related: Sequence[Resource]) -> OwnedKinds:
    children: dict[Resource, Strategy] = {}
    for place, handler in enumerate(handlers):
        if any(other.id == handler.id for other in handlers[:place]):
            raise _wrong(handler.declaration, f"another sync handler of {parent} has the id {handler.id!r}")
        for kind, strategy in handler.children.values():
            if children.setdefault(kind, strategy) is not strategy:
                raise _wrong(handler.declaration, f"{parent} already update their {kind} by {children[kind]}")
    reads_children = any(each.declaration.signature.asks_for(["children"]) for each in handlers)
    return OwnedKinds(parent, children, related, reads_children)


def without_string_data(secret: Object, title: str) -> Object:
    """The server stores only `data`, so drift in what was applied as `stringData` would go unseen."""
    texts, data = secret.pop("stringData", None) or {}, secret.get("data") or {}
    if not (isinstance(texts, dict) and isinstance(data, dict) and all(isinstance(v, str) for v in texts.values())):
        raise PermanentError(f"{title}: data and stringData must map keys to strings")
    encoded = {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
    return secret | {"data": data | encoded} if encoded else secret


def _wrong(declaration: Declaration, problem: str) -> DeclarationError:
    return DeclarationError(f"{describe(declaration.signature.fn)}: {problem}")
