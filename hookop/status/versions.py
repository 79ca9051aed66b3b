"""At which version the operator reads an object. Its digests say nothing about another."""

import contextlib

from hookop.core import storage
from hookop.core.annotations import Identity
from hookop.core.documents import Object
from hookop.core.managers import version_written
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
    return version_written(body, identity, [snapshot.keys.progress, snapshot.keys.sync])
