"""Raw JSON over kubernetes-asyncio's transport: its models cost nine times the CPU."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import orjson

from hookop.core.documents import Object, decode
from hookop.errors import OperatorError
from hookop.kube._kubernetes_asyncio import RESTClientObject
from hookop.kube.credentials import Credentials, Login
from hookop.kube.errors import ApiError, SilenceError, UnreachableError
from hookop.logs import log

JSON = "application/json"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

Query = Mapping[str, str | int]

# However many requests are refused at once, an exec plugin runs no more often than this.
_MIN_LOGIN_INTERVAL = 1.0


@dataclass(frozen=True, slots=True)
class Response:
    body: Any
    warnings: list[str]


class Client:
    """Belongs to the event loop that entered it."""

    def __init__(
        self,
        login: Login,
        connect_timeout: float = 10,
        request_timeout: float = 30,
        on_response: Callable[[str, str, int | None], None] = lambda server, method, code: None,
    ) -> None:
        """`on_response` is told of each request. The status is None where no answer came."""
        self.login, self._on_response = login, on_response
        self._connect_timeout, self._request_timeout = connect_timeout, request_timeout
        self._logging_in = asyncio.Lock()
        self._transports: list[RESTClientObject] = []
        self._logged_in_at = 0.0
        self._transport_key: object = None
        self.credentials: Credentials

    async def __aenter__(self) -> Self:
        self._adopt(await self.login())
        return self

    async def __aexit__(self, *_: object) -> None:
        for transport in self._transports:
            await transport.close()

    async def get(self, path: str, query: Query | None = None, *, accept: str = JSON) -> Any:
        return (await self.send("GET", path, query=query, accept=accept)).body

    async def get_bytes(self, path: str, query: Query, accept: str, most: float) -> bytes | None:
        """The answer as it came; or None, with the rest unread, once it is longer than `most` bytes."""
        limit = aiohttp.ClientTimeout(total=self._request_timeout, sock_connect=self._connect_timeout)
        async with self._open("GET", path, query, {"Accept": accept}, None, limit) as response:
            chunks, size = [], 0
            async for chunk in response.content.iter_any():
                if (size := size + len(chunk)) > most:
                    return None
                chunks.append(chunk)
            return b"".join(chunks)

    async def find(self, path: str) -> Object | None:
        """The object, or None where there is none."""
        try:
            found: Object = await self.get(path)
        except ApiError as error:
            if error.code != 404:
                raise
            return None
        return found

    async def post(self, path: str, body: Any, query: Query | None = None) -> Any:
        return (await self.send("POST", path, body, query)).body

    async def put(self, path: str, body: Any, query: Query | None = None) -> Any:
        return (await self.send("PUT", path, body, query)).body

    async def patch(self, path: str, body: Any, query: Query | None = None, *, kind: str = JSON_PATCH) -> Any:
        return (await self.send("PATCH", path, body, query, content_type=kind)).body

    async def delete(self, path: str, options: Any = None) -> Any:
        return (await self.send("DELETE", path, options)).body

    async def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: Query | None = None,
        *,
        content_type: str = JSON,
        accept: str = JSON,
        timeout: float | None = None,
    ) -> Response:
        """One request. Raises ApiError or UnreachableError; only a 401 is tried again, with fresh credentials."""
        limit = aiohttp.ClientTimeout(total=timeout or self._request_timeout, sock_connect=self._connect_timeout)
        headers = {"Accept": accept, "Content-Type": content_type}
        data = None if body is None else orjson.dumps(body)
        if data and content_type == JSON_PATCH:
            data = _spelled_as_in_go(data)
        async with self._open(method, path, query, headers, data, limit) as response:
            return Response(decode(await response.read()), response.headers.getall("Warning", []))

    @contextlib.asynccontextmanager
    async def watch(self, path: str, query: Query, silence: float) -> AsyncIterator[AsyncIterator[Object]]:
        """Open a watch, whose events may be of any size. `silence` seconds without a byte raise SilenceError."""
        limit = aiohttp.ClientTimeout(total=None, sock_connect=self._connect_timeout, sock_read=silence)
        async with self._open("GET", path, {**query, "watch": "true"}, {"Accept": JSON}, None, limit) as response:
            yield _events(response)

    @contextlib.asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Query | None,
        headers: dict[str, str],
        data: bytes | None,
        limit: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async def request() -> aiohttp.ClientResponse:
            transport, authorization = self._transports[-1], self.credentials.authorization
            response: aiohttp.ClientResponse = await transport.pool_manager.request(
                method,
                self.credentials.server + path,
                params=query,
                headers={
                    **headers,
                    "User-Agent": "hookop",
                    **({"Authorization": authorization} if authorization else {}),
                },
                data=data,
                timeout=limit,
                proxy=transport.proxy,
                server_hostname=transport.server_hostname,
                allow_redirects=False,
            )
            return response

        if time.time() >= self.credentials.renew_at:
            await self._renew(self.credentials)
        response = None
        try:
            used = self.credentials
            response = await request()
            if response.status == 401 and await self._renew(used):
                response.release()
                response = await request()
            self._on_response(self.credentials.server, method, response.status)
            async with response:
                if response.status >= 300:
                    raise await _api_error(response)
                yield response
        except (aiohttp.ClientError, TimeoutError, OSError, orjson.JSONDecodeError) as error:
            if response is None:
                self._on_response(self.credentials.server, method, None)
            if isinstance(error, aiohttp.SocketTimeoutError):
                raise SilenceError(f"{self.credentials.server} sent nothing for {limit.sock_read:g}s") from None
            problem = str(error) or ("no answer in time" if isinstance(error, TimeoutError) else type(error).__name__)
            raise UnreachableError(f"{self.credentials.server}: {problem}") from None

    async def _renew(self, used: Credentials) -> bool:
        """Log in again, unless another request just has. Returns whether there are new credentials."""
        async with self._logging_in:
            if self.credentials is used and time.monotonic() - self._logged_in_at >= _MIN_LOGIN_INTERVAL:
                try:
                    self._adopt(await self.login())
                except OperatorError as error:
                    self._logged_in_at = time.monotonic()
                    log.warning("Keeping the old credentials: %s", error)
            return self.credentials is not used

    def _adopt(self, credentials: Credentials) -> None:
        config = credentials.configuration
        # Looked up once here. Left to aiohttp, it costs a trip to a thread for every request.
        config.proxy = config.proxy or (_proxy_from_environment(credentials.server) if config.trust_env else None)
        config.trust_env = False
        files = (config.ssl_ca_cert, config.cert_file, config.key_file)
        try:
            key = (config.proxy, config.tls_server_name, config.verify_ssl, *map(_contents, files))
            if key != self._transport_key:
                # No limit on connections: watches would use it up, and the queue bounds the rest.
                # The old transport stays open for the watches that are on it.
                self._transports.append(RESTClientObject(config, maxsize=0))
        except OSError as error:
            raise OperatorError(f"Cannot load the certificates for {credentials.server}: {error}") from None
        self.credentials, self._transport_key, self._logged_in_at = credentials, key, time.monotonic()


def timestamp(moment: float) -> str:
    """As Kubernetes spells a time."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def _spelled_as_in_go(encoded: bytes) -> bytes:
    """The API server evaluates a `test` of a string on the JSON text, and Go escapes these characters."""
    for character in "<>&\u2028\u2029":
        encoded = encoded.replace(character.encode(), b"\\u%04x" % ord(character))
    return encoded


def _proxy_from_environment(server: str) -> str | None:
    url = urlsplit(server)
    if url.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.netloc):  # as in client-go
        return None
    return getproxies().get(url.scheme)


def _contents(path: str | None) -> int | None:
    if path is None:
        return None
    with open(path, "rb") as file:
        return hash(file.read())


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[Object]:
    partial: list[bytes] = []
    async for chunk in response.content.iter_any():
        *lines, rest = chunk.split(b"\n")
        for line in lines:
            if whole := b"".join([*partial, line]):
                yield decode(whole)
            partial = []
        partial.append(rest)


async def _api_error(response: aiohttp.ClientResponse) -> ApiError:
    content = await response.read()
    try:
        status = decode(content)
    except orjson.JSONDecodeError:
        status = {"message": content[:200].decode(errors="replace").strip()}
    retry_after = response.headers.get("Retry-After", "")
    return ApiError(response.status, status, float(retry_after) if retry_after.isdecimal() else None)
