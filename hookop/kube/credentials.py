"""Logging in, and again as credentials expire. One login serves all of an operator's clients, and one cluster."""

import asyncio
import os
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import ContextVar

from hookop.core.copying import replace
from hookop.errors import OperatorError
from hookop.kube.connection import Credentials, CredentialsError
from hookop.kube.connection_info import ConnectionInfo
from hookop.kube.kubeconfig import Context, load_context
from hookop.kube.sign_in import from_connection_info, from_context, from_service_account
from hookop.logs import log

Login = Callable[[], Awaitable[Credentials]]

# A kubeconfig in base64 is longer.
_LONGEST_PATH = 300

_handlers_defaults: ContextVar[dict[str | None, "DefaultLogin"]] = ContextVar("default logins")


class _Latest:
    """The credentials that the clients share. Each client has an event loop of its own, and is known by it."""

    def __init__(self) -> None:
        self._credentials: Credentials | None = None
        self._given_to: set[asyncio.AbstractEventLoop] = set()

    def unless_spent(self, asker: asyncio.AbstractEventLoop) -> Credentials | None:
        """Whoever has had them already, and asks again, was refused with them."""
        if self._credentials is None or asker in self._given_to or time.time() >= self._credentials.renew_at:
            return None
        self._given_to.add(asker)
        return self._credentials

    def renewed(self, credentials: Credentials, asker: asyncio.AbstractEventLoop) -> Credentials:
        """The server and the namespace stay those of the first login."""
        first = self._credentials or credentials
        if credentials.server != first.server:
            raise OperatorError(
                f"The login is now for {credentials.server}, but this operator stays with {first.server} "
                "until it is restarted."
            )
        self._credentials, self._given_to = replace(credentials, namespace=first.namespace), {asker}
        return self._credentials


class DefaultLogin:
    """A kubeconfig if one is named, else the pod's service account, else ~/.kube/config. It serves any event loop."""

    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self.kubeconfig, self.context = kubeconfig or os.environ.get("KUBECONFIG") or None, context
        self.in_pod = not self.kubeconfig and not context and "KUBERNETES_SERVICE_HOST" in os.environ
        self._paths = self.kubeconfig or "~/.kube/config"
        self._files = [os.path.abspath(os.path.expanduser(path)) for path in self._paths.split(os.pathsep) if path]
        if not self._paths.isprintable() or any(len(path) > _LONGEST_PATH for path in self._paths.split(os.pathsep)):
            self._paths = "<no path, but perhaps a kubeconfig's content>"  # a common slip in CI, and it holds a token
        self._chosen: Context | None = None
        self._latest, self._lock = _Latest(), threading.Lock()
        self._said: set[str] = set()

    async def __call__(self) -> Credentials:
        asker, result = asyncio.get_running_loop(), Future[Credentials]()
        result.set_running_or_notify_cancel()

        def log_in() -> None:
            try:
                with self._lock:
                    result.set_result(self._latest.unless_spent(asker) or self._latest.renewed(self.read(), asker))
            except Exception as error:
                result.set_exception(error)

        # Not in the loop's pool, which handlers can fill, and which would wait at exit for a plugin that prompts.
        threading.Thread(target=log_in, name="hookop-login", daemon=True).start()
        return await asyncio.wrap_future(result)

    def read(self) -> Credentials:
        """Fresh credentials for the cluster of the first call. It blocks while a plugin runs."""
        try:
            return from_service_account() if self.in_pod else from_context(self._context(), self._remark)
        except CredentialsError as error:
            source = "the pod's service account" if self.in_pod else f"the kubeconfig {self._paths}"
            raise OperatorError(f"Cannot use {source}: {error}") from None

    def chosen_context(self) -> Context:
        """The kubeconfig's context that this login stays with."""
        return self._chosen or load_context(self._files, self.context)

    def _context(self) -> Context:
        if (chosen := self._chosen) is None:
            if not any(map(os.path.exists, self._files)):
                raise OperatorError(
                    f"There is no kubeconfig at {self._paths}. "
                    "Set KUBECONFIG, or try `hookop dev`, which brings its own cluster."
                )
            chosen = load_context(self._files, self.context)
        else:
            chosen = self._reread(chosen)
        for remark in chosen.remarks:
            self._remark(remark)
        self._chosen = chosen
        return chosen

    def _reread(self, chosen: Context) -> Context:
        """Only the user's fields are taken anew, and only while they are surely meant for the same cluster."""
        try:
            now = load_context(self._files, chosen.name)
        except CredentialsError as error:
            problem = str(error)
        else:
            if (_destination(now), now.user.name) == (_destination(chosen), chosen.user.name):
                return replace(now, namespace=chosen.namespace)
            problem = f"the context {chosen.name!r} has another cluster or user now"
        self._remark(f"{problem}; staying with {chosen.cluster.fields.get('server')} as before")
        return chosen

    def _remark(self, remark: str) -> None:
        if remark not in self._said:
            self._said.add(remark)
            log.warning("In the kubeconfig %s, %s", self._paths, remark)


class HandlerLogin:
    """A Login for clients on any event loop. The handlers run on the one on which this is made."""

    def __init__(self, ask: Callable[[], Awaitable[ConnectionInfo]]) -> None:
        self._ask = ask
        self._loop, self._asking = asyncio.get_running_loop(), asyncio.Lock()
        self._latest = _Latest()
        self._defaults: dict[str | None, DefaultLogin] = {}

    async def __call__(self) -> Credentials:
        work = self._credentials(asyncio.get_running_loop())
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _credentials(self, asker: asyncio.AbstractEventLoop) -> Credentials:
        _handlers_defaults.set(self._defaults)
        async with self._asking:
            return self._latest.unless_spent(asker) or self._latest.renewed(credentials_of(await self._ask()), asker)


def default_login(kubeconfig: str | None = None) -> DefaultLogin:
    """In a login handler, the same one at each call, so that it stays with its first context."""
    return _handlers_defaults.get({}).setdefault(kubeconfig, DefaultLogin(kubeconfig))


def credentials_of(info: ConnectionInfo) -> Credentials:
    """Those that a login handler's answer stands for."""
    try:
        return from_connection_info(info)
    except CredentialsError as error:
        raise OperatorError(f"Cannot use the login handler's ConnectionInfo: {error}") from None


def _destination(context: Context) -> dict[str, object]:
    """Tools keep notes such as the time of the last start in `extensions`."""
    return {key: value for key, value in context.cluster.fields.items() if key != "extensions"}
