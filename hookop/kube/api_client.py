"""A kubernetes-asyncio ApiClient that sends through hookop's own connection, and so shares its login and its limits.

Import this only when a handler asks for it: the library doubles an operator's memory.
"""

import copy
import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import aiohttp
import orjson
from kubernetes_asyncio.client import ApiClient, ApiException, Configuration
from kubernetes_asyncio.client.rest import RESTClientObject

from hookop.kube.client import Client
from hookop.kube.errors import ApiError

__all__ = ["ApiClient", "api_client"]

Around = Callable[[str, str], AbstractContextManager[object]]
"""Is entered for each request, with its method and path. It may refuse it, or reword its ApiError."""
_Timeout = aiohttp.ClientTimeout | float | tuple[float, float]


def api_client(client: Client, field_manager: str, around: Around, *, dry_run: bool) -> ApiClient:
    """It costs no connection and needs no closing. Call this on the client's event loop."""
    api = copy.copy(_template(client.credentials.server))
    api.default_headers = {"User-Agent": field_manager}  # the API server's default for a write's manager
    api.rest_client = _Rest(_Session(client, around, dry_run))
    return api


@functools.cache
def _template(server: str) -> ApiClient:
    """A new one loads the system's certificates, which is too slow for each call."""
    api = ApiClient(Configuration(host=server))
    api.rest_client.pool_manager.detach()
    return api


@dataclass
class _Session:
    """As much of an aiohttp session as the library uses."""

    client: Client
    around: Around
    dry_run: bool

    async def request(
        self, method: str, url: str, timeout: _Timeout, headers: dict[str, str], data: Any = None
    ) -> aiohttp.ClientResponse:
        if not url.startswith(f"{(server := self.client.credentials.server)}/"):
            raise ValueError(f"client.api sends requests only to {server}")
        path, query = url.removeprefix(server), None
        if self.dry_run and method not in ("GET", "HEAD", "OPTIONS"):
            query = {"dryRun": "All"}
            if method == "DELETE" and data:  # the API server reads no query beside a body
                data = orjson.dumps(orjson.loads(data) | {"dryRun": ["All"]})
        try:
            with self.around(method, path):
                return await self.client.respond(method, path, query, headers, data, _limit(timeout))
        except ApiError as error:
            raise _as_in_the_library(error) from None

    async def close(self) -> None:
        """The connections are the operator's."""


class _Rest(RESTClientObject):
    def __init__(self, session: _Session) -> None:
        self._timeout = session.client.request_timeout
        vars(self).update(pool_manager=session, proxy=None, proxy_headers=None, server_hostname=None)

    async def request(self, *arguments: Any, **options: Any) -> Any:
        if options.get("_preload_content", True):  # a watch or a followed log has no end
            options["_request_timeout"] = options.get("_request_timeout") or self._timeout
        return await super().request(*arguments, **options)


def _limit(timeout: _Timeout) -> aiohttp.ClientTimeout:
    """Older releases of the library pass on `_request_timeout` as it was given."""
    if isinstance(timeout, tuple):
        return aiohttp.ClientTimeout(connect=timeout[0], sock_read=timeout[1])
    return timeout if isinstance(timeout, aiohttp.ClientTimeout) else aiohttp.ClientTimeout(total=timeout)


def _as_in_the_library(error: ApiError) -> ApiException:
    status = {"code": error.code, "reason": error.reason, "message": error.message, "details": error.details}
    raised = ApiException(error.code, error.reason)
    body = orjson.dumps({"kind": "Status", "apiVersion": "v1", "status": "Failure", **status})
    wait = {"Retry-After": f"{error.retry_after:g}"} if error.retry_after else {}
    vars(raised).update(body=body, headers={"Content-Type": "application/json", **wait})
    return raised
