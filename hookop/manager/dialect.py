"""Where an operator that was written for another framework differs. `hookop.compat` has kopf's dialect."""

import concurrent.futures
import contextlib
from collections.abc import Mapping

from starlette.types import ASGIApp

from hookop.assembly import Context
from hookop.core.annotations import Identity
from hookop.core.resources import Resource
from hookop.handlers.execution import Manner
from hookop.handlers.selectors import configured
from hookop.handlers.settings import WatchingSettings
from hookop.kube.client import Client
from hookop.options import Options
from hookop.protocol import Reconcile
from hookop.telemetry.health import Health


class Dialect:
    """hookop's own, which changes nothing."""

    async def configure(self, options: Options) -> Options:
        """The startup handlers have run, and nothing has read the settings yet."""
        return options

    def connected(
        self, options: Options, client: Client, health: Health
    ) -> contextlib.AbstractAsyncContextManager[Options]:
        """Entered before the server starts, and left after it has stopped. The options that it gives are final."""
        return contextlib.nullcontext(options)

    async def lease(self, options: Options, client: Client) -> str:
        """The name of the Lease that its replicas contend for."""
        return Identity(options.name).manager

    def withdraws_webhooks(self, options: Options) -> bool:
        """Whether a clean stop takes them out of the cluster, so that writes pass while the operator is down."""
        return False

    def front(self, app: ASGIApp) -> ASGIApp:
        """What the server calls in place of the app."""
        return app

    def manner(self) -> Manner | None:
        return None

    def thread_pool(self) -> concurrent.futures.Executor | None:
        """For plain handlers, in place of hookop's."""
        return None

    def selectors(self, watching: WatchingSettings, resource: Resource) -> Mapping[str, str]:
        """The query by which the API server is to filter a kind."""
        return configured(watching, resource)

    def wrap(self, context: Context, reconciler: Reconcile) -> Reconcile:
        return reconciler

    def is_bookkeeping(self, identity: Identity, annotation: str) -> bool:
        """Whether an annotation that is not hookop's own holds state that the operator keeps."""
        return False
