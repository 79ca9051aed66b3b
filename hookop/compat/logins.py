"""kopf's ready-made logins. All read what kubectl or a pod would, whichever client library they are named after."""

import asyncio
import importlib.util
import os
import sys
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import hookop
from hookop.compat.notices import no_effect_once
from hookop.errors import OperatorError
from hookop.kube.credentials import DefaultLogin
from hookop.logs import log


class LoginError(hookop.PermanentError):
    pass


@dataclass(frozen=True, kw_only=True)
class ConnectionInfo(hookop.ConnectionInfo):
    trust_env: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.trust_env:
            no_effect_once("ConnectionInfo(trust_env=False)", "HTTPS_PROXY always applies; see NO_PROXY")


class AiohttpSession:
    def __init__(self, **_: Any) -> None:
        raise LoginError("hookop cannot use an aiohttp session of yours: return a ConnectionInfo")


def login_with_kubeconfig(**_: Any) -> ConnectionInfo | None:
    paths = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    return _blocking(_connection(paths)) if any(map(os.path.exists, paths.split(os.pathsep))) else None


def login_with_service_account(**_: Any) -> ConnectionInfo | None:
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not os.environ.get("KUBECONFIG")
    return _blocking(_connection()) if in_pod else None


def login_via_pykube(**_: Any) -> ConnectionInfo:
    return _blocking(_connection())


def login_via_client(**_: Any) -> ConnectionInfo:
    return _blocking(login_via_async_client())


async def login_via_async_client(**_: Any) -> ConnectionInfo:
    await configure_clients(DefaultLogin())
    return await _connection()


async def configure_clients(login: DefaultLogin) -> None:
    """kopf's login configures the official client as a side effect, and operators' own calls rely on that."""
    named = login.kubeconfig or os.environ.get("KUBECONFIG")
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not named and not login.context
    for library in ("kubernetes", "kubernetes_asyncio"):
        if library not in sys.modules and not importlib.util.find_spec(library):
            continue
        try:
            config = importlib.import_module(f"{library}.config")
            loading = config.load_incluster_config() if in_pod else config.load_kube_config(named, login.context)
            if asyncio.iscoroutine(loading):
                await loading
        except Exception as error:  # hookop's own login reports what is wrong with the credentials
            log.warning("Cannot configure the %s package for handlers: %s", library, type(error).__name__)


async def _connection(kubeconfig: str | None = None) -> ConnectionInfo:
    try:
        found = await DefaultLogin(kubeconfig)()
    except OperatorError as error:
        raise LoginError(str(error)) from None
    configuration = found.configuration
    scheme, _, token = (found.authorization or "").partition(" ")
    return ConnectionInfo(
        server=found.server,
        ca_path=configuration.ssl_ca_cert,
        insecure=not configuration.verify_ssl,
        scheme=scheme or None,
        token=token or None,
        certificate_path=configuration.cert_file,
        private_key_path=configuration.key_file,
        proxy_url=configuration.proxy,
        default_namespace=found.namespace,
        expiration=datetime.fromtimestamp(found.renew_at, UTC) if token else None,
    )


def _blocking(work: Coroutine[Any, Any, ConnectionInfo]) -> ConnectionInfo:
    # On another thread, as an async login handler calls these on the running loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()
