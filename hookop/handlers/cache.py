"""The `cache` argument: every watched object, with no request to the API server."""

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from hookop.core.documents import Object
from hookop.core.resources import Resource, Selector
from hookop.handlers.reads import Read, note
from hookop.handlers.types import Body, without_bookkeeping


class Reader(Protocol):
    @property
    def handled(self) -> bool:
        """The kind has handlers."""

    def read(self, namespace: str | None, name: str) -> Object | None: ...

    def read_all(self, namespace: str | None) -> Iterable[Object]: ...


class Cache:
    """Complete before any handler runs. It is live, so it may be ahead of a handler's own `body`.

    It holds the kinds that have handlers, related kinds, and children. Of a kind that is watched only for children,
    it holds only this operator's children.
    """

    def __init__(self, source: Callable[[], Mapping[Resource, Reader]]) -> None:
        self._source = source

    def get(self, resource: str | Resource, name: str, namespace: str | None = None) -> Body | None:
        """A copy of one object, or None. `resource` is one word, such as "databases.example.com"."""
        kind = self._resolve(resource)
        if kind.namespaced and namespace is None:
            raise ValueError(f"{kind} are namespaced: give the namespace of {name!r}")
        within = namespace if kind.namespaced else None
        note((kind, within, name))
        found = self._source()[kind].read(within, name)
        return None if found is None else Body(without_bookkeeping(found))

    def list(self, resource: str | Resource, namespace: str | None = None) -> list[Body]:
        """Copies of all objects of a kind, in one namespace or in all."""
        kind = self._resolve(resource)
        within = namespace if kind.namespaced else None
        note((kind, within))
        found = self._source()[kind].read_all(within)
        return [Body(without_bookkeeping(body)) for body in found]

    def _resolve(self, resource: str | Resource) -> Resource:
        watched = self._source()
        selector = Selector.parse(resource if isinstance(resource, str) else resource.name)
        # "services" stays the kind that has handlers, also where the core kind is among its children.
        found = selector.among(kind for kind in watched if watched[kind].handled) or selector.among(watched)
        if found is None:
            names = ", ".join(sorted(kind.name for kind in watched)) or "nothing yet"
            raise LookupError(f"{resource} is not in the cache, which holds the kinds that are watched: {names}")
        return found


def reads_of(resource: Resource, namespace: str | None, name: str) -> tuple[Read, ...]:
    """Those that a change to this object bears on."""
    return (resource, namespace, name), (resource, namespace), (resource, None)
