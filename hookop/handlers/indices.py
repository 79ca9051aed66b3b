"""What `on.index` functions build. Written on the operator's event loop; handlers' threads may read it."""

from collections.abc import Collection, Hashable, ItemsView, Iterator, Mapping, ValuesView
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Store(Collection[V]):
    """The values under one key of an index, one from each object that has that key."""

    def __init__(self) -> None:
        self._values: dict[Hashable, V] = {}

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[V]:
        return iter(list(self._values.values()))

    def __contains__(self, value: object) -> bool:
        return value in list(self._values.values())

    def __repr__(self) -> str:
        return repr(list(self))


class Index(Mapping[K, Store[V]]):
    """A live, read-only mapping of keys to stores. Iterating is safe while it changes."""

    def __init__(self) -> None:
        self._stores: dict[K, Store[V]] = {}
        self._keys: dict[Hashable, tuple[K, ...]] = {}

    def __getitem__(self, key: K) -> Store[V]:
        return self._stores[key]

    def __len__(self) -> int:
        return len(self._stores)

    def __iter__(self) -> Iterator[K]:
        return iter(self._stores.copy())

    def items(self) -> ItemsView[K, Store[V]]:
        """The keys and stores as they are now."""
        return self._stores.copy().items()

    def values(self) -> ValuesView[Store[V]]:
        """The stores as they are now."""
        return self._stores.copy().values()

    def __repr__(self) -> str:
        return repr(self._stores.copy())


def put(index: Index[Any, Any], source: Hashable, entries: Mapping[Any, Any]) -> None:
    """Replace all that one object contributes. No reader ever meets an empty store under a key."""
    for key, value in entries.items():
        store = index._stores.get(key) or Store()
        store._values[source] = value
        index._stores[key] = store
    for key in index._keys.pop(source, ()):
        if key not in entries:
            if len(index._stores[key]) == 1:
                del index._stores[key]
            else:
                del index._stores[key]._values[source]
    if entries:
        index._keys[source] = tuple(entries)
