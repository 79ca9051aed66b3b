"""The stamp: which annotations and finalizers an object should have after one admitted write."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from hookop.core import storage
from hookop.core.annotations import (
    MAX_ANNOTATION_BYTES,
    Identity,
    Keys,
    annotation_bytes,
    read_field_seqs,
    read_seq,
    write_field_seqs,
)
from hookop.core.documents import Object, Path, annotations_of, encode
from hookop.core.essence import field_key, scope
from hookop.core.managers import foreign_annotations, reassigned
from hookop.core.patches import Operation, pointer


@dataclass(slots=True)
class Stamp:
    annotations: dict[str, str | None] = field(default_factory=dict)
    """Only those that differ from the new object's; None removes."""
    finalizer: str | None = None
    status: Object | None = None
    managed_fields: list[Object] | None = None
    warnings: list[str] = field(default_factory=list)

    def operations(self, new: Object) -> list[Operation]:
        """The stamp as a JSON patch to the new object."""
        metadata = new["metadata"]
        result: list[Operation] = []
        if self.annotations and metadata.get("annotations") is None:
            result.append({"op": "add", "path": "/metadata/annotations", "value": {}})
        for key, value in self.annotations.items():
            path = pointer(("metadata", "annotations", key))
            result.append(
                {"op": "remove", "path": path} if value is None else {"op": "add", "path": path, "value": value}
            )
        if self.finalizer and metadata.get("finalizers"):
            result.append({"op": "add", "path": "/metadata/finalizers/-", "value": self.finalizer})
        elif self.finalizer:
            result.append({"op": "add", "path": "/metadata/finalizers", "value": [self.finalizer]})
        if self.status is not None:
            result.append({"op": "add", "path": "/status", "value": self.status})
        if self.managed_fields is not None:
            result.append({"op": "add", "path": "/metadata/managedFields", "value": self.managed_fields})
        return result


def stamp(
    identity: Identity, fields: Iterable[Path], old: Object | None, new: Object, *, writes_status: bool = False
) -> Stamp:
    """Stamp a creation (`old` is None) or an update. All comes from `old`, so no client can forge it.

    `writes_status`: the kind has no status subresource, so this write can take handlers' results away.
    """
    keys = identity.keys(new)
    before, after = annotations_of(old) if old else {}, annotations_of(new)
    result = Stamp()
    doubted, blamed = foreign_annotations(old, identity) if old else {}, foreign_annotations(new, identity)
    restored: dict[str, str | None] = dict.fromkeys((keys.progress, keys.rerun, keys.sync, keys.writer))
    if old:
        restored = _restored(keys, old, after, blamed.keys() - doubted.keys(), result)
    if old and writes_status:
        _keep_results(keys, old, new, result, rolled_back=bool(restored))
    stamped = new if result.status is None else new | {"status": result.status}

    def moved(path: Path) -> bool:
        # Compared as JSON, because in Python True == 1.
        return encode(scope(old, path) if old else None) != encode(scope(stamped, path))

    seq = read_seq(before.get(keys.seq)) + moved(())
    field_seqs = read_field_seqs(before.get(keys.field_seqs))
    for path in filter(moved, fields):
        field_seqs[field_key(path)] = field_seqs.get(field_key(path), 0) + 1
    wanted = {keys.seq: str(seq) if seq else None, keys.field_seqs: write_field_seqs(field_seqs)}
    wanted |= restored
    if old:
        _keep_finalizer(keys, old, new, result)

    result.annotations = {key: value for key, value in wanted.items() if after.get(key) != value}
    _make_room(keys, after, result)
    # The API server has already given the client all that it tried to change, but what the stamp sets is not theirs.
    kept = [key for key in keys.state if wanted.get(key) and wanted[key] == result.annotations.get(key, after.get(key))]
    to_nobody = [key for key in kept if key in blamed and key not in doubted]
    to_another = [key for key in kept if key in doubted and key not in after]  # dropping it must not clear the doubt
    if to_nobody or to_another:
        result.managed_fields = reassigned(new, to_nobody=to_nobody, to_another=to_another)
    return result


def _restored(keys: Keys, old: Object, after: dict[str, str], taken: set[str], result: Stamp) -> dict[str, str | None]:
    """The annotations that this write has dropped or rolled back. It has `taken` some from the loop."""
    before, restored = annotations_of(old), _lost_progress(keys, old, after, result)
    # Metacontroller's writes come here too. They may remove the sync annotation, but leave the others as they are.
    from_a_file = restored or taken or before.get(keys.seq) != after.get(keys.seq)
    if from_a_file and keys.sync in before and before[keys.sync] != after.get(keys.sync):
        restored[keys.sync] = before[keys.sync]
    return restored


def _keep_results(keys: Keys, old: Object, new: Object, result: Stamp, *, rolled_back: bool) -> None:
    """Progress says that handlers have run, so their results must stay with it."""
    before, after, annotations = old.get("status"), new.get("status"), annotations_of(old)
    if not isinstance(before, dict) or before == after or annotations.keys().isdisjoint((keys.progress, keys.sync)):
        return
    if after is None:
        result.status = before
    elif rolled_back and isinstance(after, dict):
        ids = storage.own_ids(annotations.get(keys.progress), old["metadata"].get("uid", ""))
        results = {key: value for key, value in before.items() if key in ids or key.partition("/")[0] in ids}
        result.status = kept if (kept := before | after | results) != after else None
    if result.status is not None:
        result.warnings.append("hookop put back the handlers' results in status, which this write would have lost")


def _lost_progress(keys: Keys, old: Object, after: dict[str, str], result: Stamp) -> dict[str, str | None]:
    before, uid = annotations_of(old), old["metadata"].get("uid", "")
    if before.get(keys.progress) == after.get(keys.progress):
        return {}
    try:
        kept = storage.own_writes(before.get(keys.progress), uid)
    except storage.UnreadableProgressError:
        return {}  # removing it is the way out
    if kept is None:
        return {}
    try:
        offered = storage.own_writes(after.get(keys.progress), uid)
    except storage.NewerProgressError:
        return {}  # a newer replica wrote it
    except storage.UnreadableProgressError:
        offered = None
    if offered is not None and offered > kept:
        return {}
    result.warnings.append(f"hookop put back the annotation {keys.progress}, which this write would have lost")
    return {keys.progress: before[keys.progress], keys.rerun: after.get(keys.rerun, before.get(keys.rerun))}


def _keep_finalizer(keys: Keys, old: Object, new: Object, result: Stamp) -> None:
    had = keys.finalizer in (old["metadata"].get("finalizers") or ())
    has = keys.finalizer in (new["metadata"].get("finalizers") or ())
    # The API server refuses a new finalizer on a terminating object, and removing it there is deliberate.
    if had and not has and not old["metadata"].get("deletionTimestamp"):
        result.finalizer = keys.finalizer
        result.warnings.append(f"hookop put back the finalizer {keys.finalizer}; `hookop release` removes it")


def _make_room(keys: Keys, after: dict[str, str], result: Stamp) -> None:
    """A stamp never makes a user's write too large: it gives up its parts, the largest first."""
    for key in (keys.progress, keys.sync, keys.rerun, keys.field_seqs, keys.seq):
        stamped = {name: value for name, value in (after | result.annotations).items() if value is not None}
        if annotation_bytes(stamped) <= MAX_ANNOTATION_BYTES:
            return
        if result.annotations.get(key) is not None:
            del result.annotations[key]
            result.warnings = [warning for warning in result.warnings if key not in warning]
            result.warnings.append(f"hookop could not write {key}: the annotations are full")
