"""What the manager knows of each piece of an operator."""

from collections.abc import Callable, Iterable

from hookop.core.resources import Resource
from hookop.kube.access import Permission

Which = Callable[[Resource, str | None, str], bool]
"""Some objects, told by their kind, namespace and name."""


def everything(resource: Resource, namespace: str | None, name: str) -> bool:
    return True


def nothing(resource: Resource, namespace: str | None, name: str) -> bool:
    return False


class Part:
    """Complete when it is made. These methods are called in this order, each on the parts in theirs."""

    needs_leader = True
    """False to `run` on a standby too."""

    def permissions(self) -> Iterable[Permission]:
        """Those without which the operator should not start."""
        return ()

    async def prepare(self) -> None:
        """On every replica, before the election."""

    async def run(self) -> None:
        """Its own work, until it is cancelled. If this raises, the operator stops."""

    def take_up(self) -> None:
        """At any time after it is made: the catalog and the informers have gained a kind. It must not raise."""

    async def hand_over(self, which: Which) -> None:
        """Take no more work on these objects, and return when what is under way is done."""

    def is_busy(self, which: Which) -> bool:
        """Whether it is doing anything for these objects."""
        return False

    def unstored(self) -> Iterable[tuple[Resource, str | None, str]]:
        """The objects for which it has something to store. Handing one over now would have work done twice."""
        return ()

    def resume(self, kept: Which) -> None:
        """The hand-over has ended. It has failed for the objects that are `kept`, on which work goes on."""

    async def drain(self) -> None:
        """At a clean stop."""
        await self.hand_over(everything)

    def abort(self) -> None:
        """At any stop, as `run` is cancelled: end whatever is left."""
