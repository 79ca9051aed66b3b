"""What the rules need to know about handlers."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from hookop.core.documents import Path
from hookop.core.picks import Pick


class Reason(StrEnum):
    """Why a change handler is called: its `reason` argument. Each equals its name in lower case."""

    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    RESUME = "resume"


class Dependencies(Struct, frozen=True, kw_only=True):
    """What a handler's options add to its scope."""

    revision: str | None = None
    after: tuple[str, ...] = ()
    waits_for: tuple[str, ...] = ()
    """Those of `after`, and all that they wait for."""
    has_related: bool = False
    every: float | None = None


class Picked(NamedTuple):
    """What a handler's `related=` makes of one snapshot."""

    digests: Mapping[Pick, str] | None
    """None where one of its functions failed, or the objects are not at hand."""
    fetched: bool = True
    reads_status: bool = False
    outside: tuple[str, ...] = ()


class Declared(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def path(self) -> Path:
        """The watched field; empty for the essence."""

    @property
    def reasons(self) -> frozenset[Reason]: ...

    @property
    def has_record(self) -> bool:
        """It is a create or an update handler."""

    @property
    def creates_only_when_set(self) -> bool:
        """`on.field`: creation concerns it only where the field is set."""

    @property
    def filters_differ(self) -> bool:
        """An object can match it for updates without matching it for creation."""

    @property
    def judges_old(self) -> bool:
        """Whether it runs can depend on a value that an unfinished attempt has left behind."""

    @property
    def names_old(self) -> bool:
        """It has `old=`, so a change that it is passed over for can be what the next one needs."""

    @property
    def guards(self) -> bool:
        """It needs the finalizer where its filters match."""

    @property
    def catches_up(self) -> bool:
        """It is owed to objects that are older than it: it is an `on.change`, has `every=`, or is waited for."""

    @property
    def precedes_updates(self) -> bool:
        """It runs at creation, and not as an `on.change`."""

    @property
    def eager(self) -> bool:
        """Its updates do not wait for creation to finish, as when creation waits for them."""

    @property
    def depends(self) -> Dependencies | None: ...

    @property
    def cleanup_depends(self) -> Dependencies | None:
        """As a delete handler."""


class Filters(Protocol):
    """The handlers' filters and the functions in their `related=`, as they judge one snapshot."""

    def select(self, handler: Any, reason: Reason, old: Any) -> bool:
        """`labels`, `annotations` and `when`. A handler that they leave out keeps its place."""

    def accept(self, handler: Any, reason: Reason, old: Any) -> bool:
        """`old`, `new` and `value`. A change that they turn down is passed over for good."""

    def follow(self, handler: Any) -> bool:
        """Whether the object concerns this handler at all, now or at its next change."""

    def read_status(self, handler: Any, reason: Reason) -> bool:
        """Whether more of the object than its essence may decide `select`."""

    def read_outside(self, handler: Any, reason: Reason) -> tuple[str, ...]:
        """The arguments that may decide `select` and that the object does not hold."""

    def need_finalizer(self, handler: Any) -> bool: ...

    def pick(self, handler: Any, reason: Reason) -> Picked: ...
