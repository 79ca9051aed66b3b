"""kopf's ready-made logins. All read what kubectl or a pod would, whichever client library they are named after."""

import asyncio
import functools
import importlib.util
import math
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import IO, Any

import hookop
from hookop.compat.notices import no_effect_once
from hookop.errors import OperatorError
from hookop.kube.connection import Pem
from hookop.kube.credentials import DefaultLogin, default_login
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
    return _connection(default_login(paths)) if any(map(os.path.exists, paths.split(os.pathsep))) else None


def login_with_service_account(**_: Any) -> ConnectionInfo | None:
    return _connection(login) if (login := default_login()).in_pod else None


def login_via_pykube(**_: Any) -> ConnectionInfo:
    return _connection(default_login())


def login_via_client(**_: Any) -> ConnectionInfo:
    # On another thread, as an async login handler calls this on the running loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, _with_clients(default_login())).result()


async def login_via_async_client(**_: Any) -> ConnectionInfo:
    return await _with_clients(default_login())


async def configure_clients(login: DefaultLogin) -> None:
    """kopf's login configures the official client as a side effect, and operators' own calls rely on that."""
    for library in ("kubernetes", "kubernetes_asyncio"):
        if library not in sys.modules and not importlib.util.find_spec(library):
            continue
        try:
            config = importlib.import_module(f"{library}.config")
            loading = config.load_incluster_config() if login.in_pod else _load_context(config, login)
            if asyncio.iscoroutine(loading):
                await loading
        except Exception as error:  # hookop's own login reports what is wrong with the credentials
            log.warning("Cannot configure the %s package for handlers: %s", library, type(error).__name__)


def _load_context(config: Any, login: DefaultLogin) -> Any:
    """The libraries get the one context as hookop read it. They merge files otherwise, and may pick another cluster."""
    context = login.chosen_context()
    if "as" in context.user.fields:
        log.warning("Handlers' own clients do not impersonate: their library ignores the kubeconfig's `as`")
    if "auth-provider" in context.user.fields:  # it saves the tokens that it refreshes, so it needs the files
        return config.load_kube_config(login.kubeconfig, context.name)
    kubeconfig = {
        "clusters": [{"name": "chosen", "cluster": context.cluster.fields}],
        "users": [{"name": "chosen", "user": context.user.fields}],
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
    }
    return config.load_kube_config_from_dict(kubeconfig, "chosen")


async def _with_clients(login: DefaultLogin) -> ConnectionInfo:
    found = await asyncio.to_thread(_connection, login)
    await configure_clients(login)
    return found


def _connection(login: DefaultLogin) -> ConnectionInfo:
    try:
        found = login.read()
    except OperatorError as error:
        raise LoginError(str(error)) from None
    scheme, _, token = (found.authorization or "").partition(" ")
    return ConnectionInfo(
        server=found.server,
        ca_path=_path(found.tls.authority),
        insecure=found.tls.insecure,
        tls_server_name=found.tls.server_name,
        scheme=scheme or None,
        token=token or None,
        certificate_path=_path(found.tls.certificate),
        private_key_path=_path(found.tls.key),
        proxy_url=found.proxy,
        headers=found.headers,
        default_namespace=found.namespace,
        expiration=datetime.fromtimestamp(found.renew_at, UTC) if found.renew_at < math.inf else None,
    )


def _path(pem: Pem | None) -> str | None:
    """Operators hand these on to clients of their own, which take files."""
    return None if pem is None else pem.path or _private_file(pem.content).name


@functools.cache
def _private_file(content: bytes) -> IO[bytes]:
    file = tempfile.NamedTemporaryFile(buffering=0)  # noqa: SIM115 - it goes when the process ends
    file.write(content)
    return file
