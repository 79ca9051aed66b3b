"""The latest known state of every watched object."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from hookop.core.documents import Object, encode_cut, version_of
from hookop.core.resources import Resource


class Key(NamedTuple):
    resource: Resource
    namespace: str | None
    name: str

    @classmethod
    def of(cls, resource: Resource, body: Object) -> "Key":
        return cls(resource, body["metadata"].get("namespace"), body["metadata"]["name"])

    @property
    def url(self) -> str:
        return self.resource.url(self.namespace, self.name)


@dataclass(slots=True)
class Entry:
    """Kept as JSON: a fraction of the memory of dicts, and each reader gets a copy of its own."""

    uid: str
    version: int
    encoded: bytes
    ahead: bool = False
    """It came from a reply to our own request, so the watch may still bring older states."""

    @classmethod
    def of(cls, body: Object, *, ahead: bool = False) -> "Entry":
        # Copied, because the codec's buffer is larger than its content.
        return cls(body["metadata"]["uid"], version_of(body), bytes(memoryview(encode_cut(body))), ahead)

    @property
    def body(self) -> Object:
        body: Object = orjson.loads(self.encoded)
        return body


class ObjectCache:
    """Written on the operator's event loop; handlers' threads may read it."""

    def __init__(self) -> None:
        self._entries: dict[Resource, dict[tuple[str | None, str], Entry]] = {}

    @property
    def resources(self) -> Collection[Resource]:
        return list(self._entries)

    def track(self, resource: Resource) -> None:
        self._entries.setdefault(resource, {})

    def get(self, key: Key) -> Entry | None:
        return self._entries[key.resource].get(key[1:])

    def entries(self, resource: Resource, namespace: str | None = None) -> Iterator[tuple[Key, Entry]]:
        for (within, name), entry in self._entries[resource].copy().items():
            if namespace is None or namespace == within:
                yield Key(resource, within, name), entry

    def read(self, resource: Resource, namespace: str | None, name: str) -> Object | None:
        entry = self.get(Key(resource, namespace, name))
        return entry.body if entry else None

    def read_all(self, resource: Resource, namespace: str | None) -> Iterator[Object]:
        return (entry.body for _, entry in self.entries(resource, namespace))

    def watched(self, key: Key, entry: Entry) -> bool:
        """Take a state from a watch or a list. Returns whether it is news."""
        known = self.get(key)
        if known and known.uid == entry.uid and entry.version:
            if known.version == entry.version:
                known.ahead = False
                return False
            if known.ahead and known.version > entry.version:
                return False
        self._entries[key.resource][key[1:]] = entry
        return True

    def fetched(self, key: Key, body: Object, based_on: Entry | None) -> None:
        """Take a state from a reply. Only the watch brings objects in and takes them out."""
        known, entry = self.get(key), Entry.of(body, ahead=True)
        if known and known.uid == entry.uid and (known is based_on or entry.version > known.version):
            self._entries[key.resource][key[1:]] = entry

    def remove(self, key: Key) -> None:
        self._entries[key.resource].pop(key[1:], None)
