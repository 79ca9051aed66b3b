"""How the children fared: whoever writes them adds that to the sync annotation in the reconciler's reply."""

from collections.abc import Iterable, Mapping

from hookop.core.annotations import Identity
from hookop.core.churn import UNRECORDED
from hookop.core.copying import replace
from hookop.core.documents import Object, annotations_of
from hookop.core.picks import Pick
from hookop.core.progress import State
from hookop.core.steady import status_digest
from hookop.core.sync_status import SyncStatus, abridged
from hookop.protocol import ReconcileReply


class ChildNotes:
    def __init__(self, identity: Identity, parent: Object, reply: ReconcileReply) -> None:
        self._key, self._reply = identity.keys(parent).sync, reply
        self._stored = annotations_of(parent).get(self._key)
        self.status = SyncStatus.parse(reply.annotations.get(self._key, self._stored)) if reply.orders.synced else None
        """None unless the sync handlers have answered."""

    def write(
        self, awaited: Iterable[str], unapplied: tuple[str, ...] = (), children: Mapping[Pick, str] | None = None
    ) -> None:
        """`children`: as they now are, if that is not how the sync handlers were shown them."""
        assert self.status
        status = replace(self.status, unapplied=unapplied, awaited=abridged(awaited))
        if self.status.awaited != status.awaited or self.status.unapplied != unapplied:
            self._reply.orders.health = None  # it was foretold from the notes as they were
        if unapplied:  # it is not converged whatever they are, and a fight over one must not cost a write each time
            children = stored.children if (stored := SyncStatus.parse(self._stored)) else {}
        if children is not None and status.api_version:
            status = replace(status, children=children)
        self._reply.annotations[self._key] = str(status)
        if self._reply.annotations[self._key] == self._stored:
            del self._reply.annotations[self._key]

    def is_outdated_by(self, patched: Object) -> bool:
        """Whether the handlers' own patch has changed the status that they read."""
        assert self.status
        return self.status.status not in (None, UNRECORDED, status_digest(patched))

    def leave_to_next_round(self) -> None:
        """Spare a write that is outdated already, where the stamp or a note shows the handlers behind."""
        assert self.status
        stored = SyncStatus.parse(self._stored)
        succeeded = all(each.state is State.SUCCEEDED for each in self.status.handlers.values())
        if succeeded and stored and (stored.seq != self.status.seq or stored.awaited):
            self._reply.annotations.pop(self._key, None)
