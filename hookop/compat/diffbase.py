"""Where kopf keeps the state of an object that it last handled. Operators configure and subclass these."""

import abc
import copy
import json
from collections.abc import Collection, Iterable
from typing import Any

from hookop.compat.annotations import PREFIX, Cleaning, Prefixed, marker
from hookop.compat.paths import FieldOfStorage, FieldSpec, named, put, put_annotations, without
from hookop.core import essence as essences
from hookop.core.documents import Object, lookup, replaced


class DiffBaseStorage(Cleaning, abc.ABC):
    ignored_fields: Collection[FieldSpec] = ()

    def __init__(self, ignored_fields: Iterable[FieldSpec] | None = None) -> None:
        self.ignored_fields = list(ignored_fields or ())

    def build(self, *, body: Object, extra_fields: Iterable[FieldSpec] | None = None) -> Object:
        """The essence as kopf has it: with the fields that handlers watch, and without the ignored ones."""
        watched = {path: essences.scope(body, path) for path in map(essences.parse_field, extra_fields or ())}
        built = replaced(essences.essence(body), {path: v for path, v in watched.items() if path and v is not None})
        for field in self.ignored_fields:
            built = without(built, essences.parse_field(field))
        return copy.deepcopy(dict(built))

    @abc.abstractmethod
    def fetch(self, *, body: Object) -> Object | None: ...

    @abc.abstractmethod
    def store(self, *, body: Object, patch: Object, essence: Object) -> None: ...


class AnnotationsDiffBaseStorage(Prefixed, DiffBaseStorage):
    def __init__(
        self,
        *,
        prefix: str = PREFIX,
        key: str = "last-handled-configuration",
        ignored_fields: Iterable[FieldSpec] | None = None,
        v1: bool = True,
    ) -> None:
        super().__init__(ignored_fields)
        self.prefix, self.key, self.v1 = prefix, key, v1

    def fetch(self, *, body: Object) -> Object | None:
        return _decoded(self._read(self.key, body))

    def store(self, *, body: Object, patch: Object, essence: Object) -> None:
        keys = self.make_keys(self.key, body=body)
        put_annotations(patch, dict.fromkeys(keys, _encoded(essence) + "\n") | marker(self.prefix))


class StatusDiffBaseStorage(DiffBaseStorage):
    field = FieldOfStorage()

    def __init__(
        self,
        *,
        name: str = "kopf",
        field: FieldSpec = "status.{name}.last-handled-configuration",
        ignored_fields: Iterable[FieldSpec] | None = None,
    ) -> None:
        super().__init__(ignored_fields)
        self.field = named(field, name)

    def build(self, *, body: Object, extra_fields: Iterable[FieldSpec] | None = None) -> Object:
        return dict(without(super().build(body=body, extra_fields=extra_fields), self.field))

    def fetch(self, *, body: Object) -> Object | None:
        return _decoded(lookup(body, self.field))

    def store(self, *, body: Object, patch: Object, essence: Object) -> None:
        put(patch, self.field, _encoded(essence))


class MultiDiffBaseStorage(DiffBaseStorage):
    """Read from the first that has it, and written to all."""

    def __init__(self, storages: Collection[DiffBaseStorage]) -> None:
        super().__init__()
        self.storages = storages

    def build(self, *, body: Object, extra_fields: Iterable[FieldSpec] | None = None) -> Object:
        fields = list(extra_fields or ())
        built = super().build(body=body, extra_fields=fields)
        for storage in self.storages:
            built = storage.build(body=type(body)(built), extra_fields=fields)
        return built

    def fetch(self, *, body: Object) -> Object | None:
        found = (storage.fetch(body=body) for storage in self.storages)
        return next((essence for essence in found if essence is not None), None)

    def store(self, *, body: Object, patch: Object, essence: Object) -> None:
        for storage in self.storages:
            storage.store(body=body, patch=patch, essence=essence)


def _encoded(essence: Object) -> str:
    return json.dumps(essence, separators=(",", ":"))


def _decoded(text: Any) -> Object | None:
    essence = None if text is None else json.loads(text)
    if essence is not None and not isinstance(essence, dict):
        raise ValueError("the last handled state is not a JSON object")
    return essence
