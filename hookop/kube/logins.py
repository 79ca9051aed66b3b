"""Credentials from what an `on.login` handler returned."""

import asyncio
import base64
import math
import os
import time
from collections.abc import Awaitable, Callable
from datetime import UTC

from hookop.errors import OperatorError
from hookop.kube._kubernetes_asyncio import Configuration, load_kube_config_from_dict
from hookop.kube.connection_info import ConnectionInfo
from hookop.kube.credentials import Credentials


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
