"""What the executor and the reconciler tell whoever keeps metrics, events or a history."""

from dataclasses import dataclass

from hookop.core.documents import Object
from hookop.core.progress import Attempts, Progress
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Attempt:
    """One finished call of a handler."""

    resource: Resource
    body: Object
    handler_id: str
    reason: str
    seq: int
    seconds: float
    outcome: Attempts
    recurring: bool


class Observer:
    """Called on the operator's event loop: it must neither block nor raise."""

    def attempted(self, attempt: Attempt) -> None:
        pass

    def inspected(self, resource: Resource, snapshot: Snapshot, stored: Progress | None) -> None:
        """An object has come in with this progress stored on it."""

    def unreadable(self, resource: Resource, body: Object, problem: str) -> None:
        """An object cannot be handled until someone acts. Told once for each problem."""

    def forgotten(self, uid: str) -> None:
        pass
