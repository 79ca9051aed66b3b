"""When the answer to a pass's last write shows that another call would find nothing to do."""

from hookop.core.documents import Object
from hookop.core.snapshot import Snapshot
from hookop.reconciler.passes import Pass

# What the API server itself changes in a write.
_MOVING = {"resourceVersion": None, "managedFields": None, "generation": None}


def is_as_left(done: Pass, written: Object) -> bool:
    """Whether nothing has changed since the pass began but progress, and status by the pass's own results."""
    began = done.snapshot
    if began.keys.running in began.annotations:  # a later call takes the note away
        return False
    return _rest(written, began, written.get("status")) == _rest(began.body, began, done.patched.get("status"))


def _rest(body: Object, began: Snapshot, status: object) -> Object:
    metadata = body["metadata"]
    annotations = (metadata.get("annotations") or {}) | {began.keys.progress: None}
    return body | {"status": status, "metadata": metadata | _MOVING | {"annotations": annotations}}
