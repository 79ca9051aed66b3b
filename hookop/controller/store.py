"""The latest known state of the objects of one kind."""

import zlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import orjson

from hookop.core.documents import Object, controller_of, encode_cut, version_of
from hookop.core.resources import Resource
from hookop.protocol import RelatedRule

# So many of a store's objects, those that changed last, are not packed: work on them is likely under way.
UNPACKED = 500
# Packing more would hold up the event loop for over a millisecond, and what is larger is mostly base64.
_MAX_PACKED_BYTES = 64 * 1024
_OPEN_BRACE = ord("{")
# What most objects have in them, as zlib's preset dictionary. It bears only on their size.
_USUAL = (
    rb'{"apiVersion":"v1","kind":"","metadata":{"annotations":{"hookop.dev/progress":"{\"v\":1,\"uid\":\"\",'
    rb"\"writes\":1,\"apiVersion\":\"/v1\",\"created\":true,\"handlers\":{\"\":{\"seq\":1,\"digest\":\"\","
    rb'\"state\":\"succeeded\",\"ended\":1,\"base\":\"\"}},\"bases\":{\"\":{\"value\":{\"spec\":{\"}}}}}",'
    rb'"hookop.dev/seq":"1"},"creationTimestamp":"20","finalizers":["hookop.dev/"],"generation":1,"labels":{"app.'
    rb'kubernetes.io/name":""},"ownerReferences":[{"blockOwnerDeletion":true,"controller":true,"managedFields":[{'
    rb'"apiVersion":"/v1","fieldsType":"FieldsV1","fieldsV1":{"f:spec":{".":{},"f:status":{}}},"manager":"kubectl",'
    rb'"operation":"Apply","subresource":"status"},{"fieldsV1":{"f:metadata":{"f:annotations":{"f:hookop.dev/progress"'
    rb':{}}}},"manager":"hookop-default","operation":"Update","time":"20Z"}],"name":"","namespace":"default",'
    rb'"resourceVersion":"","uid":""},"spec":{"status":{"conditions":[{"lastTransitionTime":"20","message":"",'
    rb'"observedGeneration":1,"reason":"","status":"True","type":"Ready"}]}}'
)


@lru_cache(maxsize=4096)
def _shared(namespace: str | None) -> str | None:
    """One string for all keys in a namespace. Python 3.12 would never free one that is interned."""
    return namespace


class Key(NamedTuple):
    resource: Resource
    namespace: str | None
    name: str

    @classmethod
    def of(cls, resource: Resource, body: Object) -> "Key":
        return cls(resource, _shared(body["metadata"].get("namespace")), body["metadata"]["name"])

    @property
    def url(self) -> str:
        return self.resource.url(self.namespace, self.name)


@dataclass(slots=True, eq=False)
class Entry:
    """Kept as JSON: a fraction of the memory of dicts, and each reader gets a copy of its own."""

    uid: str
    version: int
    terminating: bool
    _text: bytes
    """JSON, or that in zlib's format, which starts with no brace. One field, as other threads may read it."""
    ahead: bool = False
    """It came from the reply to our own request, so the watch may still bring older states."""
    _metadata: Object | None = None

    @classmethod
    def of(cls, body: Object, *, ahead: bool = False) -> "Entry":
        metadata, encoded = body["metadata"], bytes(memoryview(encode_cut(body)))  # the codec's buffer is larger
        return cls(metadata["uid"], version_of(body), bool(metadata.get("deletionTimestamp")), encoded, ahead)

    @property
    def encoded(self) -> bytes:
        text = self._text
        return text if text[0] == _OPEN_BRACE else zlib.decompressobj(zdict=_USUAL).decompress(text)

    def pack(self) -> None:
        """Take about a third of the memory. Reading it then takes twice as long."""
        text = self._text
        if text[0] == _OPEN_BRACE and len(text) <= _MAX_PACKED_BYTES:
            packer = zlib.compressobj(1, zdict=_USUAL)
            self._text = min(text, packer.compress(text) + packer.flush(), key=len)

    @property
    def body(self) -> Object:
        body: Object = orjson.loads(self.encoded)
        body["metadata"]["uid"] = self.uid  # so all that is kept by uid shares one string
        return body

    def reads_as(self, other: "Entry") -> bool:
        """One version can read in two ways: a CRD's defaults, pruning and conversion apply as an object is read."""
        if self.version != other.version:
            return False
        return self is other or self.encoded == other.encoded or self.body == other.body

    @property
    def metadata(self) -> Object:
        """As much as selects it, and its `owner`. It is kept once asked for, so that a search decodes nothing."""
        if self._metadata is None:
            body = self.body
            self._metadata = {key: body["metadata"].get(key) for key in ("namespace", "name", "labels")}
            self._metadata["owner"] = controller_of(body)
        return self._metadata


class KeySets(dict[Hashable, set[Key]]):
    """It holds no empty set, so it shrinks as objects go."""

    def move(self, key: Key, before: Iterable[Hashable], after: Iterable[Hashable]) -> None:
        for at in before:
            self[at].discard(key)
            if not self[at]:
                del self[at]
        for at in after:
            self.setdefault(at, set()).add(key)


class Store:
    """Written by its informer, on the operator's event loop; handlers' threads may read it."""

    def __init__(self, resource: Resource) -> None:
        self._resource = resource
        self._entries: dict[tuple[str | None, str], Entry] = {}
        self._unpacked: OrderedDict[tuple[str | None, str], Entry] = OrderedDict()
        self._by_label: KeySets | None = None
        self._indexes: list[tuple[Callable[[Entry], Iterable[Hashable]], KeySets]] = []

    def __len__(self) -> int:
        return len(self._entries)

    def index(self, by: Callable[[Entry], Iterable[Hashable]]) -> KeySets:
        """A live map from each value that `by` gives to the keys of the entries that give it."""
        self._indexes.append((by, index := KeySets()))
        for key, entry in self.entries():
            index.move(key, (), by(entry))
        return index

    def unindex(self, index: KeySets) -> None:
        self._indexes = [each for each in self._indexes if each[1] is not index]

    def labelled(self, groups: Sequence[Sequence[tuple[str, str]]]) -> set[Key]:
        """The entries that have one of the labels in the group that the fewest entries have."""
        if self._by_label is None:  # only now, as it decodes every entry
            self._by_label = self.index(lambda entry: (entry.metadata["labels"] or {}).items())
        found = ([self._by_label.get(label, set()) for label in group] for group in groups)
        return set().union(*min(found, key=lambda sets: sum(map(len, sets))))

    def get(self, key: Key, uid: str | None = None) -> Entry | None:
        """With a `uid`, never a namesake."""
        entry = self._entries.get(key[1:])
        return entry if entry and uid in (None, entry.uid) else None

    def entries(self, namespace: str | None = None) -> Iterator[tuple[Key, Entry]]:
        for (within, name), entry in self._entries.copy().items():
            if namespace in (None, within):
                yield Key(self._resource, within, name), entry

    def read(self, namespace: str | None, name: str) -> Object | None:
        return entry.body if (entry := self._entries.get((namespace, name))) else None

    def read_all(self, namespace: str | None) -> Iterator[Object]:
        return (entry.body for _, entry in self.entries(namespace))

    def picked(self, rule: RelatedRule) -> Iterator[Object]:
        if rule.names is not None and (rule.namespace or not self._resource.namespaced):
            return filter(None, (self.read(rule.namespace, name) for name in rule.names))
        if rule.label_selector and (groups := rule.label_selector.required()):
            keys = sorted(self.labelled(groups), key=lambda key: (key.namespace or "", key.name))
            entries = filter(None, map(self.get, keys))
        else:
            entries = filter(None, (entry for _, entry in self.entries(rule.namespace)))
        return (entry.body for entry in entries if rule.selects(entry.metadata))

    def put(self, key: Key, entry: Entry | None) -> None:
        old = self._entries.get(at := key[1:])
        for by, index in self._indexes:
            index.move(key, by(old) if old else (), by(entry) if entry else ())
        self._unpacked.pop(at, None)
        if entry:
            if old and old.uid == entry.uid:
                entry.uid = old.uid  # the string that others have kept
            self._entries[at] = self._unpacked[at] = entry
            if len(self._unpacked) > UNPACKED:
                self._unpacked.popitem(last=False)[1].pack()
        else:
            del self._entries[at]
