"""What the parts of an operator are made from, and how far a process has come with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from hookop.controller.informers import Informers, Stores
from hookop.controller.pauses import Pauses
from hookop.controller.scope import WatchScope
from hookop.controller.share import Share
from hookop.controller.store import Key, Store
from hookop.controller.workqueue import WorkQueue
from hookop.core.annotations import Identity
from hookop.core.resources import Resource
from hookop.handlers.catalog import Catalog
from hookop.handlers.execution import Executor
from hookop.handlers.related import Picker
from hookop.kube.client import Client
from hookop.part import Part

T = TypeVar("T")


class OutdatedAssemblyError(Exception):
    """Raised by a part's `run` to have the parts that need a leader made anew. The Lease is kept."""


@dataclass(frozen=True, slots=True)
class Context:
    """What the parts share, once the kinds are known."""

    identity: Identity
    client: Client
    catalog: Catalog
    scope: WatchScope
    executor: Executor
    informers: Informers
    queue: WorkQueue[Key]
    picker: Picker = field(default_factory=Picker)
    pauses: Pauses = field(default_factory=Pauses)


@dataclass(frozen=True, slots=True)
class Assembly:
    context: Context
    lease: str
    """The name of the Lease that a replica must hold to run the parts that need a leader."""
    parts: Sequence[Part]


@dataclass(slots=True)
class Replica:
    """The facts that change while a process lives. The manager sets them, and any thread may read them."""

    assembly: Assembly | None = None
    leading: bool = False
    """It reconciles: every object, or those of its shards."""
    share: Share = field(default_factory=Share)

    @property
    def context(self) -> Context | None:
        return assembly.context if (assembly := self.assembly) else None

    def find(self, kind: type[T]) -> T | None:
        parts = assembly.parts if (assembly := self.assembly) else ()
        return next((part for part in parts if isinstance(part, kind)), None)

    def stores(self) -> Mapping[Resource, Store]:
        return context.informers.stores() if (context := self.context) else {}

    def cached(self) -> Mapping[Resource, Stores]:
        return context.informers.cached() if (context := self.context) else {}
