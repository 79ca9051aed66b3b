"""Finding the cluster and the credentials for it, as kubectl and pods do."""

import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from hookop.errors import OperatorError
from hookop.kube._kubernetes_asyncio import Configuration, load_incluster_config, load_kube_config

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
