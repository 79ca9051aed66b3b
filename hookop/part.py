"""What the manager knows of each piece of an operator."""

from collections.abc import Iterable

from hookop.kube.access import Permission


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

    async def drain(self) -> None:
        """At a clean stop: take no more work, and return when what is under way is done."""

    def abort(self) -> None:
        """At any stop, as `run` is cancelled: end whatever is left."""
