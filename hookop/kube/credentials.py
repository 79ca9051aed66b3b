"""Finding the cluster and the credentials for it: as kubectl and pods do, or from `on.login` handlers."""

import asyncio
import base64
import math
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

from hookop.errors import OperatorError
from hookop.kube._kubernetes_asyncio import (
    Configuration,
    load_incluster_config,
    load_kube_config,
    load_kube_config_from_dict,
)
from hookop.kube.connection_info import ConnectionInfo

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# As often as client-go looks at a token file, which the kubelet replaces well before it expires.
_REREAD_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Credentials:
    configuration: Configuration
    namespace: str
    """The pod's own namespace, or that of the kubeconfig's context."""
    renew_at: float

    @property
    def server(self) -> str:
        return str(self.configuration.host)

    @property
    def authorization(self) -> str | None:
        token = self.configuration.api_key.get("BearerToken")
        return token.strip() if token else None


Login = Callable[[], Awaitable[Credentials]]


@dataclass(frozen=True, slots=True)
class DefaultLogin:
    """A kubeconfig if one is named, else the pod's service account, else ~/.kube/config."""

    kubeconfig: str | None = None
    context: str | None = None

    async def __call__(self) -> Credentials:
        named = self.kubeconfig or os.environ.get("KUBECONFIG")
        if not named and not self.context and "KUBERNETES_SERVICE_HOST" in os.environ:
            return _from_service_account()
        return await _from_kubeconfig(named or "~/.kube/config", self.context)


def _from_service_account() -> Credentials:
    configuration = Configuration()
    try:
        load_incluster_config(configuration, try_refresh_token=False)
        namespace = (_SERVICE_ACCOUNT / "namespace").read_text().strip()
    except Exception as error:
        raise OperatorError(f"Cannot use the pod's service account: {error}") from None
    return Credentials(configuration, namespace, time.time() + _REREAD_SECONDS)


async def _from_kubeconfig(paths: str, context: str | None) -> Credentials:
    if not any(os.path.isfile(os.path.expanduser(path)) for path in paths.split(os.pathsep)):  # noqa: ASYNC240
        raise OperatorError(
            f"There is no kubeconfig at {paths}. Set KUBECONFIG, or try `hookop dev`, which brings its own cluster."
        )
    configuration = Configuration()
    try:
        loader = await load_kube_config(paths, context, configuration)
    except Exception as error:  # the loader lets YAML, key and process errors through
        # A YAML error quotes the offending line, which may hold a token.
        problem = getattr(error, "problem", None) or str(error) or type(error).__name__
        raise OperatorError(f"Cannot use the kubeconfig {paths}: {problem}") from None
    namespace = (loader.current_context or {}).get("context", {}).get("namespace") or "default"
    now, expiry = time.time(), getattr(loader, "exec_plugin_expiry", None)
    lifetime = max(1.0, (expiry.timestamp() - now) * 0.8) if expiry else _REREAD_SECONDS
    return Credentials(configuration, namespace, now + lifetime)


class HandlerLogin:
    """A Login for clients on any event loop. The handlers run on the one on which this is made."""

    def __init__(self, ask: Callable[[], Awaitable[ConnectionInfo]]) -> None:
        self._ask = ask
        self._loop, self._asking = asyncio.get_running_loop(), asyncio.Lock()
        self._latest: Credentials | None = None
        self._given_to: set[asyncio.AbstractEventLoop] = set()

    async def __call__(self) -> Credentials:
        work = self._credentials(asyncio.get_running_loop())
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _credentials(self, asker: asyncio.AbstractEventLoop) -> Credentials:
        async with self._asking:
            # Whoever has had these already was refused with them. The others share one login.
            if self._latest is None or asker in self._given_to or time.time() >= self._latest.renew_at:
                self._latest, self._given_to = await credentials_of(await self._ask()), set()
            self._given_to.add(asker)
            return self._latest


async def credentials_of(info: ConnectionInfo) -> Credentials:
    cluster = {
        "server": info.server.rstrip("/"),
        "insecure-skip-tls-verify": bool(info.insecure),
        **_pem("certificate-authority", info.ca_path, info.ca_data),
    }
    user = _pem("client-certificate", info.certificate_path, info.certificate_data)
    user |= _pem("client-key", info.private_key_path, info.private_key_data)
    # By way of a kubeconfig, whose loader keeps the private files that the ssl module needs.
    kubeconfig = {
        "clusters": [{"name": "login", "cluster": cluster}],
        "users": [{"name": "login", "user": user}],
        "contexts": [{"name": "login", "context": {"cluster": "login", "user": "login"}}],
    }
    configuration = Configuration()
    try:
        await load_kube_config_from_dict(kubeconfig, "login", configuration)
    except Exception as error:
        raise OperatorError(f"Cannot use the login handler's ConnectionInfo: {error}") from None
    configuration.proxy = info.proxy_url
    if authorization := _authorization(info):
        configuration.api_key["BearerToken"] = authorization
    return Credentials(configuration, info.default_namespace or "default", _renew_at(info))


def _pem(key: str, path: str | os.PathLike[str] | None, data: str | bytes | None) -> dict[str, str]:
    if data:
        content = data.encode() if isinstance(data, str) else data
        return {f"{key}-data": (base64.b64encode(content) if b"-----BEGIN" in content else content).decode()}
    return {key: os.path.abspath(path)} if path else {}


def _authorization(info: ConnectionInfo) -> str | None:
    if info.token or info.scheme:
        return f"{info.scheme or 'Bearer'} {info.token or ''}"
    if info.username:
        return "Basic " + base64.b64encode(f"{info.username}:{info.password or ''}".encode()).decode()
    return None


def _renew_at(info: ConnectionInfo) -> float:
    if info.expiration is None:
        return math.inf
    now, expiry = time.time(), info.expiration.replace(tzinfo=info.expiration.tzinfo or UTC).timestamp()
    return now + max(1.0, (expiry - now) * 0.8)
