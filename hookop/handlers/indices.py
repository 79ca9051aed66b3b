"""What `on.index` functions build. Written on the operator's event loop; handlers' threads may read it."""

from collections.abc import Collection, Hashable, ItemsView, Iterator, Mapping, ValuesView
from enum import Enum, auto
from typing import Any, TypeVar

from hookop.handlers.reads import Read, note

K = TypeVar("K")
V = TypeVar("V")


class _Whole(Enum):
    """What is read of an index other than one key."""

    KEYS = auto()
    VALUES = auto()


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
        note((id(self), key))
        return self._stores[key]

    def __len__(self) -> int:
        note((id(self), _Whole.KEYS))
        return len(self._stores)

    def __iter__(self) -> Iterator[K]:
        note((id(self), _Whole.KEYS))
        return iter(self._stores.copy())

    def items(self) -> ItemsView[K, Store[V]]:
        """The keys and stores as they are now."""
        return self._whole().items()

    def values(self) -> ValuesView[Store[V]]:
        """The stores as they are now."""
        return self._whole().values()

    def __repr__(self) -> str:
        return repr(self._whole())

    def _whole(self) -> dict[K, Store[V]]:
        note((id(self), _Whole.VALUES))
        return self._stores.copy()


def put(index: Index[Any, Any], source: Hashable, entries: Mapping[Any, Any]) -> list[Read]:
    """Replace all that one object contributes, and return what now reads differently.

    No reader ever meets an empty store under a key.
    """
    changed: list[Hashable] = []
    for key, value in entries.items():
        store = index._stores.get(key) or Store()
        if source not in store._values or _differs(store._values[source], value):
            changed += [key] if store else [key, _Whole.KEYS]
        store._values[source] = value
        index._stores[key] = store
    for key in index._keys.pop(source, ()):
        if key not in entries:
            changed.append(key)
            if len(index._stores[key]) == 1:
                changed.append(_Whole.KEYS)
                del index._stores[key]
            else:
                del index._stores[key]._values[source]
    if entries:
        index._keys[source] = tuple(entries)
    return [(id(index), each) for each in (*changed, _Whole.VALUES) if changed]


def _differs(old: Any, new: Any) -> bool:
    try:
        return bool(old != new)
    except Exception:  # a user's value, such as an array, need not be comparable
        return True
