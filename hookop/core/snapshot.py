"""One frozen state of an object, and what each handler's scope holds in it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from hookop.core.annotations import Identity, read_field_seqs, read_seq
from hookop.core.baseline import Baseline, digest
from hookop.core.documents import Object, Path, annotations_of
from hookop.core.essence import field_key, scope
from hookop.core.managers import foreign_annotations, own_finalizers
from hookop.core.pause import pauses
from hookop.core.redaction import redacted_paths, secret_paths
from hookop.core.steady import status_digest, steady


class View(Struct, frozen=True):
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
        self.paused = pauses(self.annotations.get(self.keys.paused))
        self.redact = redacted_paths(body, redact)
        self._views: dict[Path, View] = {}

    def view(self, path: Path = (), handler_id: str = "") -> View:
        if view := self._views.get(path):
            return view
        if path == ("status",):
            return self._view(path, _without_results_of(handler_id, scope(self.body, path)))
        view = self._views[path] = self._view(path, scope(self.body, path))
        return view

    @cached_property
    def status_digest(self) -> str:
        return status_digest(self.body)

    @cached_property
    def foreign(self) -> dict[str, str]:
        """The bookkeeping annotations that someone other than the loop wrote last, each with who."""
        return foreign_annotations(self.body, self.identity)

    def base(self, view: View) -> Baseline:
        whole = Baseline(view.value)
        return whole.hiding(self.uid, secret_paths(view.value, view.path, self.redact)) if self.redact else whole

    def with_body(self, body: Object) -> "Snapshot":
        return Snapshot(body, self.identity, self.redact)

    def _view(self, path: Path, value: Any) -> View:
        seq = self._field_seqs.get(field_key(path), 0) if path else self.seq
        return View(path, seq, digest(self.uid, steady(self.body, path, value)), value)

    @cached_property
    def _field_seqs(self) -> dict[str, int]:
        return read_field_seqs(self.annotations.get(self.keys.field_seqs))


def _without_results_of(handler_id: str, status: Any) -> Any:
    """A handler on the whole status must not be woken by its own result."""
    if not isinstance(status, dict):
        return status
    others = {k: v for k, v in status.items() if k != handler_id and not k.startswith(f"{handler_id}/")}
    return others or None
