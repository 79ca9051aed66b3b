"""What a user's function went by when it gave an answer that is stored, so that a reader can tell if it still holds."""

from msgspec import Struct

from hookop.core.churn import UNRECORDED
from hookop.core.snapshot import Snapshot


class Basis(Struct, frozen=True):
    digest: str
    """Of the essence."""
    seq: int = 0
    """Zero where there was none, or it was not recorded."""
    status: str | None = None
    """The snapshot's `status_digest`, if it read more than the essence."""
    outside: tuple[str, ...] = ()
    """The arguments that it read and that the object does not hold: indices and `cache`."""

    def holds(self, snapshot: Snapshot) -> bool:
        same = self.digest == snapshot.view().digest and self.seq in (0, snapshot.seq)
        return same and (self.status in (None, UNRECORDED) or self.status == snapshot.status_digest)

    @property
    def provisional(self) -> bool:
        """The answer may change with no edit."""
        return bool(self.status or self.outside)
