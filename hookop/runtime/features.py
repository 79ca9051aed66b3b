"""How what goes beyond create, update, delete and resume handlers joins an operator's life."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from hookop.controller.controller import Controller
from hookop.controller.scope import WatchScope
from hookop.controller.store import ObjectCache
from hookop.core.annotations import Identity
from hookop.handlers.arguments import Environment
from hookop.handlers.catalog import Catalog
from hookop.handlers.observer import Observer
from hookop.handlers.registry import OperatorRegistry
from hookop.kube.access import Permission
from hookop.kube.client import Client
from hookop.kube.credentials import Login
from hookop.options import Options
from hookop.protocol import Reconcile
from hookop.reconciler.reconciler import Reconciler
from hookop.server.state import ServerState


@dataclass
class Parts:
    """An operator's parts, which appear in this order as it starts."""

    registry: OperatorRegistry
    options: Options
    environment: Environment
    login: Login
    cache: ObjectCache = field(default_factory=ObjectCache)
    observer: Observer = field(default_factory=Observer)
    # From `connected` on:
    identity: Identity = field(init=False)
    client: Client = field(init=False)
    state: ServerState = field(init=False)
    # From `resolved` on:
    catalog: Catalog = field(init=False)
    coverage: WatchScope = field(init=False)
    # From `wrap` on, and only on the replica that reconciles:
    reconciler: Reconciler = field(init=False)
    # From `reconciling` on:
    controller: Controller = field(init=False)


class Feature:
    """Its methods are called in the order in which they stand here."""

    def __init__(self, parts: Parts) -> None:
        self.parts = parts

    async def configured(self) -> None:
        """The startup handlers have run; nothing is connected yet."""

    def connected(self) -> contextlib.AbstractAsyncContextManager[object]:
        """Entered before the server starts, and left after it has stopped."""
        return contextlib.nullcontext()

    async def resolved(self) -> None:
        """Every kind that a handler names is served."""

    def permissions(self) -> Iterable[Permission]:
        """Those without which the operator should not start."""
        return ()

    def wrap(self, reconcile: Reconcile) -> Reconcile:
        return reconcile

    def reconciling(self) -> contextlib.AbstractAsyncContextManager[object]:
        """Entered before the loop starts, and left after it has stopped."""
        return contextlib.nullcontext()

    async def draining(self) -> None:
        """Wind down, within the shutdown's grace period; the loop still stores what is left."""
