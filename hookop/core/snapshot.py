"""One frozen state of an object, and what each handler's scope holds in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hookop.core.annotations import Identity, read_field_seqs, read_seq
from hookop.core.baseline import Baseline, digest
from hookop.core.documents import Object, Path, annotations_of, merged
from hookop.core.essence import field_key, scope
from hookop.core.managers import foreign_annotations, own_finalizers
from hookop.core.redaction import redacted_paths, secret_paths

CONDITION = "Reconciled"
"""The type of the condition in which hookop repeats its verdict."""

# Each annotation raises their generation, hookop's own too, and their controller then says that it has seen that.
_RESTLESS_KINDS = (("apps/v1", "Deployment"),)
_GENERATIONS = (("metadata", "generation"), ("status", "observedGeneration"))


@dataclass(frozen=True, slots=True)
class View:
    """One scope in one snapshot."""

    path: Path
    seq: int
    digest: str
    value: Any


class Snapshot:
    def __init__(self, body: Object, identity: Identity, redact: Sequence[Path] = ()) -> None:
        metadata = body["metadata"]
        self.body = body
        self.identity = identity
        self.keys = identity.keys(body)
        self.annotations = annotations_of(body)
        self.uid: str = metadata["uid"]
        self.seq = read_seq(self.annotations.get(self.keys.seq))
        self.terminating = bool(metadata.get("deletionTimestamp"))
        self.has_finalizer = self.keys.finalizer in (metadata.get("finalizers") or ())
        if self.terminating and not self.has_finalizer:  # it is too late to swap one of an earlier name
            self.has_finalizer = bool(own_finalizers(body, identity))
        self.progress_text = self.annotations.get(self.keys.progress)
        self.redact = redacted_paths(body, redact)
        self._restless = (body.get("apiVersion"), body.get("kind")) in _RESTLESS_KINDS
        self._views: dict[Path, View] = {}

    def view(self, path: Path = (), handler_id: str = "") -> View:
        if path == ("status",):
            return self._view(path, _without_results_of(handler_id, scope(self.body, path)))
        if path not in self._views:
            self._views[path] = self._view(path, scope(self.body, path))
        return self._views[path]

    @cached_property
    def status_digest(self) -> str:
        """Of what a filter can read beyond the essence, less what hookop's bookkeeping changes."""
        status = self.body.get("status")
        if isinstance(status, dict) and isinstance(conditions := status.get("conditions"), list):
            others = [each for each in conditions if not (isinstance(each, dict) and each.get("type") == CONDITION)]
            status = merged(status, {"conditions": others or None})
        status = self._steady(("status",), status) if self._restless else status
        return digest(self.uid, [status or None, self.body["metadata"].get("ownerReferences")])

    @cached_property
    def foreign(self) -> dict[str, str]:
        """The bookkeeping annotations that someone other than the loop wrote last, each with who."""
        return foreign_annotations(self.body, self.identity)

    def base(self, view: View) -> Baseline:
        return Baseline(view.value).hiding(self.uid, secret_paths(view.value, view.path, self.redact))

    def with_body(self, body: Object) -> "Snapshot":
        return Snapshot(body, self.identity, self.redact)

    def _view(self, path: Path, value: Any) -> View:
        seq = self._field_seqs.get(field_key(path), 0) if path else self.seq
        return View(path, seq, digest(self.uid, self._steady(path, value) if self._restless else value), value)

    def _steady(self, path: Path, value: Any) -> Any:
        """What stands for a value in its digest, so that hookop's own writes are no change."""
        if path in _GENERATIONS:
            return scope(self.body, ())
        if path == ("status",) and isinstance(value, dict):
            return {key: inner for key, inner in value.items() if key != "observedGeneration"} or None
        return value

    @cached_property
    def _field_seqs(self) -> dict[str, int]:
        return read_field_seqs(self.annotations.get(self.keys.field_seqs))


def _without_results_of(handler_id: str, status: Any) -> Any:
    """A handler on the whole status must not be woken by its own result."""
    if not isinstance(status, dict):
        return status
    others = {k: v for k, v in status.items() if k != handler_id and not k.startswith(f"{handler_id}/")}
    return others or None
