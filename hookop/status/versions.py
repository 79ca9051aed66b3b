"""At which version the operator reads an object. Its digests say nothing about another."""

import contextlib

from hookop.core import storage
from hookop.core.annotations import Identity
from hookop.core.documents import Object, lookup
from hookop.core.snapshot import Snapshot
from hookop.core.sync_status import SyncStatus


def operators_version(body: Object, identity: Identity) -> str | None:
    """None where nothing on the object tells."""
    snapshot = Snapshot(body, identity)
    if (synced := SyncStatus.on(snapshot)) and synced.api_version:
        return synced.api_version
    with contextlib.suppress(storage.UnreadableProgressError):
        if (stored := storage.load_own(snapshot.progress_text, snapshot.uid)) and stored.progress.api_version:
            return stored.progress.api_version
    # An earlier release did not record it, but the API server notes at which version each field was written.
    paths = [
        ("fieldsV1", "f:metadata", "f:annotations", f"f:{key}") for key in (snapshot.keys.progress, snapshot.keys.sync)
    ]
    entries = body["metadata"].get("managedFields") or ()
    writers = [entry for entry in entries if any(lookup(entry, path) is not None for path in paths)]
    last: Object = max(
        writers, key=lambda each: (each.get("manager") == identity.manager, each.get("time", "")), default={}
    )
    version: str | None = last.get("apiVersion")
    return version
