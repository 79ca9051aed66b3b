"""Whether a child is as it was applied, and what stands in the way of its repair.

Values cannot tell, as the server defaults and respells them. But whoever changes or removes a field takes it out of
the applier's managedFields. Only what those leave open is read from the values: order, and some empty lists.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from hookop.children.owned import applied_fields, applier, mark_of, origin_of
from hookop.core.annotations import Identity
from hookop.core.documents import Object, controller_of, lookup
from hookop.core.patches import Operation, pointer

# Stands for any index in the path of a field.
_ITEM = "*"
# What others keep here may be their data, so it is never removed.
_NEVER_CLEARED = ("metadata", "data", "binaryData")


def is_as_applied(child: Object, manifest: Object, identity: Identity) -> bool:
    """Whether this manifest was the last applied, and nobody has touched its fields since."""
    if origin_of(child, identity) != origin_of(manifest, identity):
        return False
    return not any(_Field.root(child, manifest, identity).losses())


def our_part(child: Object, identity: Identity) -> object:
    """All of a child by which `is_as_applied` and its parent's claim on it are decided."""
    metadata, ours = child["metadata"], applied_fields(child, identity)
    standing = metadata["uid"], metadata.get("deletionTimestamp"), controller_of(child), mark_of(child, identity)
    whole = {path for each in _others_fields(child, identity) for path, keys in _lists(each, child) if not keys}
    return *standing, origin_of(child, identity), ours, list(_lists(ours, child)), whole


def clearing(child: Object, manifest: Object, identity: Identity, refused: Iterable[str]) -> list[Operation]:
    """A JSON patch that removes what others have put in place of the manifest's fields, and puts those back.

    An apply removes nothing of others', so it is refused where the two cannot stand side by side, as with `value` and
    `valueFrom`. `refused` has the fields that the API server named then; only the nearest map or list is cleared.
    """
    holders = [each for each in _Field.root(child, manifest, identity).losses() if each.path and each.live]
    operations: dict[tuple[str | int, ...], Operation] = {}
    for field in refused:
        names = tuple(re.sub(r"\[\d+\]", f".{_ITEM}", field).split("."))
        near = [each for each in holders if each.path[0] not in _NEVER_CLEARED and each.is_beside(names)]
        depth = max((len(each.path) for each in near), default=0)
        for holder in (each for each in near if len(each.path) == depth):
            operations |= holder.cleared(names[depth:])
    return [operations[path] for path in sorted(operations, key=len, reverse=True)]


@dataclass(slots=True)
class _Field:
    """One place in a manifest, in the child, and in the managedFields of hookop and of others."""

    path: tuple[str | int, ...]
    wanted: Any
    live: Any
    ours: Object | None
    others: Sequence[Object]
    verbatim: bool
    """The kind is a custom one, whose empty and false values are stored. Built-in kinds leave them out."""

    @classmethod
    def root(cls, child: Object, manifest: Object, identity: Identity) -> "_Field":
        metadata = {key: manifest["metadata"].get(key) for key in ("labels", "annotations", "finalizers")}
        content = {key: value for key, value in manifest.items() if key not in ("apiVersion", "kind")}
        group = child["apiVersion"].rpartition("/")[0]
        custom = "." in group and not group.endswith(".k8s.io")
        ours, others = applied_fields(child, identity) or None, _others_fields(child, identity)
        return cls((), content | {"metadata": metadata}, child, ours, others, custom)

    def losses(self) -> Iterator["_Field"]:
        """Each map or list, from this one down, that has lost one of the manifest's entries or their order."""
        if not isinstance(self.wanted, dict | list) or self._is_ours_whole():
            return
        parts = self._parts()
        places = [part.path[-1] for part in parts if isinstance(self.wanted, list) and isinstance(part.wanted, dict)]
        if places != sorted(places) or any(part._is_lost() for part in parts):
            yield self
        for part in parts:
            yield from part.losses()

    def is_beside(self, names: Sequence[str]) -> bool:
        """Whether they name this map or list, one of its entries, or a field of one of its items."""
        own, reach = [_ITEM if isinstance(key, int) else key for key in self.path], 1 + isinstance(self.wanted, list)
        return list(names[: len(own)]) == own and len(names) - len(own) <= reach

    def cleared(self, named: Sequence[str]) -> dict[tuple[str | int, ...], Operation]:
        """Of others' entries in a map, it removes the one that is `named`, or else all."""

        def operation(op: str, *keys: str, **value: Any) -> dict[tuple[str | int, ...], Operation]:
            return {(*self.path, *keys): {"op": op, "path": pointer((*map(str, self.path), *keys)), **value}}

        if not (isinstance(self.wanted, dict) and isinstance(self.live, dict)):
            return operation("replace", value=self.wanted)
        extra = [key for key in self.live if self.wanted.get(key) is None]
        theirs = [key for key in extra if key in named] or [key for key in extra if self._others_at(f"f:{key}")]
        operations: dict[tuple[str | int, ...], Operation] = {}
        for key in theirs:
            operations |= operation("remove", key)
        for part in self._parts() if theirs else ():
            if part._is_lost() and not isinstance(part.live, dict | list):
                operations |= operation("add", str(part.path[-1]), value=part.wanted)
        return operations

    def _is_ours_whole(self) -> bool:
        """A map of a custom kind also reads so once it has lost its last entry."""
        if self.ours != {} or not isinstance(self.wanted, dict):
            return self.ours == {}
        named = [key for key, value in self.wanted.items() if value is not None]
        gone = self.verbatim and any(lookup(self.live, (key,)) is None for key in named)
        return not gone and not any(self._others_at(f"f:{key}") for key in named)

    def _is_lost(self) -> bool:
        if self.ours is not None:
            return False
        if self.wanted == {} or not isinstance(self.wanted, dict | list):
            return True
        # An empty list that is merged by key is not recorded, nor is a map that holds nothing else.
        if self.live is None:
            return self.verbatim or self._has_content(self.wanted)
        return self._has_content(self.wanted) or bool(self.live and self.others and not any(self.others))

    @classmethod
    def _has_content(cls, value: Any) -> bool:
        return (
            any(map(cls._has_content, value.values())) if value and isinstance(value, dict) else value not in (None, [])
        )

    def _parts(self) -> list["_Field"]:
        """Less the plain values that are still ours, which are nearly all."""

        def part(at: str | int, wanted: Any, live: Any, key: str) -> _Field:
            return _Field(
                (*self.path, at), wanted, live, (self.ours or {}).get(key), self._others_at(key), self.verbatim
            )

        if isinstance(self.wanted, dict):
            return [
                part(key, value, lookup(self.live, (key,)), f"f:{key}")
                for key, value in self.wanted.items()
                if isinstance(value, dict | list) or not (value is None or f"f:{key}" in (self.ours or ()))
            ]
        live, keys = self.live if isinstance(self.live, list) else [], _keys(self.ours or {})
        named_as = {at: key for key, at in _places(keys, self.wanted).items()}
        places = _places(keys, live)
        found = ((item, key := named_as.get(at, ""), places.get(key)) for at, item in enumerate(self.wanted))
        return [
            part(len(live), item, None, "") if at is None else part(at, item, live[at], key) for item, key, at in found
        ]

    def _others_at(self, key: str) -> list[Object]:
        return [fields[key] for fields in self.others if key in fields]


def _others_fields(child: Object, identity: Identity) -> list[Object]:
    return [
        each.get("fieldsV1") or {}
        for each in child["metadata"].get("managedFields") or ()
        if (each.get("manager"), each.get("operation")) != (applier(identity), "Apply")
        and each.get("subresource") != "status"
    ]


def _keys(fields: Object) -> dict[str, Any]:
    """Those of a list's items, each with what it says of its item."""
    return {key: orjson.loads(key[2:]) for key in fields if key[:2] in ("k:", "v:")}


def _places(keys: dict[str, Any], items: Sequence[Any]) -> dict[str, int]:
    """Each key's item. One that leaves a part to a default, as a port its protocol, gets a key that no other fits."""
    places: dict[str, int] = {}
    left = dict(enumerate(items))
    for exact in (True, False):
        for key, said in keys.items():
            if key not in places and (at := next((n for n in left if _fits(said, left[n], exact)), None)) is not None:
                places[key] = at
                del left[at]
    return places


def _fits(said: Any, item: Any, exact: bool) -> bool:
    if isinstance(said, dict) and isinstance(item, dict):
        return all(item.get(name) == part or (not exact and item.get(name) is None) for name, part in said.items())
    return bool(said == item)


def _lists(fields: Object, live: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Each list that these managedFields reach, with their keys in the order of its items."""
    if isinstance(live, list):
        places = _places(_keys(fields), live)
        yield path, sorted(places, key=places.__getitem__)
        for key, at in places.items():
            yield from _lists(fields[key], live[at], (*path, key))
    elif isinstance(live, dict):
        for key, inner in fields.items():
            yield from _lists(inner, live.get(key[2:]), (*path, key))
