"""Where kopf keeps each handler's progress during a cycle. Operators configure and subclass these."""

import abc
import copy
import json
from collections.abc import Collection, Iterator
from typing import Any, TypedDict, cast

from hookop.compat.annotations import PREFIX, Cleaning, Prefixed, marker
from hookop.compat.live_progress import live_record
from hookop.compat.paths import FieldOfStorage, FieldSpec, named, put, put_annotations, without
from hookop.core.documents import Object, annotations_of, lookup


class ProgressRecord(TypedDict, total=False):
    started: str | None
    stopped: str | None
    delayed: str | None
    purpose: str | None
    retries: int | None
    success: bool | None
    failure: bool | None
    message: str | None
    subrefs: Collection[str] | None


class ProgressStorage(Cleaning, abc.ABC):
    """hookop fetches records at the takeover and purges them after it. A handler that fetches gets hookop's."""

    @abc.abstractmethod
    def fetch(self, *, key: str, body: Object) -> ProgressRecord | None: ...

    @abc.abstractmethod
    def store(self, *, key: str, record: ProgressRecord, body: Object, patch: Object) -> None: ...

    @abc.abstractmethod
    def purge(self, *, key: str, body: Object, patch: Object) -> None: ...

    @abc.abstractmethod
    def touch(self, *, body: Object, patch: Object, value: str | None) -> None: ...

    def clear(self, *, essence: Object) -> Object:
        """The essence without what this storage keeps in it."""
        return copy.deepcopy(essence)

    def flush(self) -> None:
        """For subclasses that buffer."""


class AnnotationsProgressStorage(Prefixed, ProgressStorage):
    def __init__(
        self, *, prefix: str = PREFIX, verbose: bool = False, touch_key: str = "touch-dummy", v1: bool = True
    ) -> None:
        self.prefix, self.verbose, self.touch_key, self.v1 = prefix, verbose, touch_key, v1

    def fetch(self, *, key: str, body: Object) -> ProgressRecord | None:
        return cast(ProgressRecord | None, live_record(key, body) or json.loads(self._read(key, body) or "null"))

    def store(self, *, key: str, record: ProgressRecord, body: Object, patch: Object) -> None:
        self._write(key, json.dumps(record), body, patch)

    def purge(self, *, key: str, body: Object, patch: Object) -> None:
        self._write(key, None, body, patch)

    def touch(self, *, body: Object, patch: Object, value: str | None) -> None:
        self._write(self.touch_key, value, body, patch)

    def _write(self, key: str, text: str | None, body: Object, patch: Object) -> None:
        if stale := [name for name in self.make_keys(key, body=body) if annotations_of(body).get(name) != text]:
            put_annotations(patch, dict.fromkeys(stale, text) | marker(self.prefix))


class StatusProgressStorage(ProgressStorage):
    field, touch_field = FieldOfStorage(), FieldOfStorage()

    def __init__(
        self,
        *,
        name: str = "kopf",
        field: FieldSpec = "status.{name}.progress",
        touch_field: FieldSpec = "status.{name}.dummy",
    ) -> None:
        self.field, self.touch_field = named(field, name), named(touch_field, name)

    def fetch(self, *, key: str, body: Object) -> ProgressRecord | None:
        return cast(ProgressRecord | None, live_record(key, body) or lookup(body, (*self.field, key)))

    def store(self, *, key: str, record: ProgressRecord, body: Object, patch: Object) -> None:
        put(patch, (*self.field, key), record)

    def purge(self, *, key: str, body: Object, patch: Object) -> None:
        if lookup(body, (*self.field, key)) is not None:
            put(patch, (*self.field, key), None)

    def touch(self, *, body: Object, patch: Object, value: str | None) -> None:
        if lookup(body, self.touch_field) != value:
            put(patch, self.touch_field, value)

    def clear(self, *, essence: Object) -> Object:
        return dict(without(essence, self.field))


class NoWriteStatusProgressStorage(StatusProgressStorage):
    """It is only read and purged."""

    def store(self, **_: Any) -> None:
        pass

    def touch(self, **_: Any) -> None:
        pass


class MultiProgressStorage(ProgressStorage):
    """Read from the first that has it, and written to all."""

    def __init__(self, storages: Collection[ProgressStorage]) -> None:
        self.storages = storages

    def fetch(self, *, key: str, body: Object) -> ProgressRecord | None:
        found = (storage.fetch(key=key, body=body) for storage in self.storages)
        return next((record for record in found if record is not None), None)

    def store(self, *, key: str, record: ProgressRecord, body: Object, patch: Object) -> None:
        self._each("store", key=key, record=record, body=body, patch=patch)

    def purge(self, *, key: str, body: Object, patch: Object) -> None:
        self._each("purge", key=key, body=body, patch=patch)

    def touch(self, *, body: Object, patch: Object, value: str | None) -> None:
        self._each("touch", body=body, patch=patch, value=value)

    def clear(self, *, essence: Object) -> Object:
        for storage in self.storages:
            essence = storage.clear(essence=essence)
        return essence

    def _each(self, method: str, **arguments: Any) -> None:
        for storage in self.storages:
            getattr(storage, method)(**arguments)


class SmartProgressStorage(MultiProgressStorage):
    """kopf's default: annotations, and the status in which its early versions kept progress."""

    def __init__(self, *, prefix: str = PREFIX, **options: Any) -> None:
        in_status = {key: options.pop(key) for key in ("name", "field", "touch_field") if key in options}
        super().__init__(
            [AnnotationsProgressStorage(prefix=prefix, **options), NoWriteStatusProgressStorage(**in_status)]
        )


def flattened(*storages: object) -> Iterator[object]:
    """Storages of either sort, and those that they combine."""
    for storage in storages:
        yield storage
        yield from flattened(*getattr(storage, "storages", ()))
