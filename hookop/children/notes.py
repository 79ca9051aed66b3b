"""How the children fared: whoever writes them adds that to the sync annotation in the reconciler's reply."""

from collections.abc import Iterable
from dataclasses import replace

from hookop.core.annotations import Identity
from hookop.core.documents import Object, annotations_of
from hookop.core.sync_status import SyncStatus, abridged
from hookop.protocol import ReconcileReply


class ChildNotes:
    def __init__(self, identity: Identity, parent: Object, reply: ReconcileReply) -> None:
        self._key, self._reply = identity.keys(parent).sync, reply
        self._stored = annotations_of(parent).get(self._key)
        self.status = SyncStatus.parse(reply.annotations.get(self._key, self._stored)) if reply.orders.synced else None
        """None unless the sync handlers have answered."""

    def write(self, awaited: Iterable[str], unapplied: tuple[str, ...] = ()) -> None:
        assert self.status
        self._reply.annotations[self._key] = str(replace(self.status, unapplied=unapplied, awaited=abridged(awaited)))
        if self._reply.annotations[self._key] == self._stored:
            del self._reply.annotations[self._key]
