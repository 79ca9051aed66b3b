"""What the rest of hookop knows of tracing. While it is off there is no Tracer, and so nothing to call."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, Protocol, TypeVar

from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot

T = TypeVar("T")


class Turn(Protocol):
    def fail(self, error: BaseException) -> None: ...

    def end(self, *, continued: bool) -> None:
        """If it is `continued`, the object's next turn belongs to the same trace."""


class Tracer(Protocol):
    def turn(self, resource: Resource, namespace: str | None, name: str) -> Turn:
        """What the calling task does from here on is a part of it."""

    async def run_pass(self, resource: Resource, snapshot: Snapshot, run: Callable[[], Awaitable[None]]) -> None: ...

    def attempt(self, call: Any, make: Callable[[], Awaitable[Any]]) -> Coroutine[Any, Any, Any]:
        """Takes a Call and gives its Outcome, which this layer cannot name."""

    async def request(self, method: str, server: str, path: str, headers: dict[str, str], sent: Awaitable[T]) -> T:
        """Adds to `headers` before it awaits the response."""

    async def served(self, route: str, headers: Mapping[str, str], answer: Awaitable[T]) -> T:
        """A watch loop's POST, in the trace that its headers name."""
