"""Raw JSON over aiohttp: a client library's models cost nine times the CPU."""

import asyncio
import contextlib
import inspect
import math
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import lru_cache, partial
from typing import Any, Self

import aiohttp
import orjson
from msgspec import Struct

from hookop import floors
from hookop.core.documents import Object, decode
from hookop.errors import OperatorError
from hookop.kube.connection import Credentials, CredentialsError, Tls
from hookop.kube.credentials import Login
from hookop.kube.errors import ApiError, KubeError, SilenceError, UnreachableError
from hookop.kube.throttle import Throttle
from hookop.logs import log
from hookop.tracer import Tracer

JSON = "application/json"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

Query = Mapping[str, str | int]
_Request = Callable[[], Awaitable[aiohttp.ClientResponse]]

# However many requests are refused at once, an exec plugin runs no more often than this.
_MIN_LOGIN_INTERVAL = 1.0
# Credentials are renewed before they expire, so requests go on with the old ones while a slow login runs.
_LOGIN_PATIENCE = 1.0
_READ_BUFFER = 2**21
# Each field that a schema drops gets a Warning header, up to 4 kB of them. Later releases of aiohttp stop at 128.
_HEADERS: dict[str, Any] = (
    {"max_headers": 1024} if "max_headers" in inspect.signature(aiohttp.ClientSession).parameters else {}
)
# The API server reads an apply body as YAML, which changes or refuses these characters unless they are escaped.
_UNSAFE_IN_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_USER_IN_URL = re.compile(r"(?<=://)[^/\s]*@")
_NO_ANSWER = (aiohttp.ClientError, TimeoutError, OSError, orjson.JSONDecodeError)
_GO_ESCAPES = [(each.encode(), b"\\u%04x" % ord(each)) for each in "<>&\u2028\u2029"]


class Response(Struct, frozen=True):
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
        *,
        on_warnings: Callable[[str, list[str], Any], None] = lambda path, headers, answer: None,
        check_write: Callable[[], None] = lambda: None,
        tracer: Tracer | None = None,
    ) -> None:
        """`on_response` is told of each request. The status is None where no answer came.

        `on_warnings` is told of the `Warning` headers of each request that succeeds, but for dry runs.
        `check_write` is called just before each write is sent, and may raise KubeError.
        """
        self.login, self._on_response, self._on_warnings = login, on_response, on_warnings
        self._check_write, self.tracer = check_write, tracer
        self._connect_timeout, self.request_timeout = connect_timeout, request_timeout
        self._throttle = Throttle()
        self._renewal: asyncio.Task[None] | None = None
        self._renewal_began = self._logged_in_at = -math.inf
        self._tls: Tls | None = None
        self._login_problem: str | None = None
        self.credentials: Credentials

    async def __aenter__(self) -> Self:
        self._adopt(await self.login())
        # No limit on connections: watches would use it up, and the queue bounds the rest.
        connector = aiohttp.TCPConnector(limit=0)
        self._session = aiohttp.ClientSession(connector=connector, read_bufsize=_READ_BUFFER, **_HEADERS)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._throttle.close()
        if self._renewal:
            self._renewal.cancel()
        await self._session.close()

    async def get(self, path: str, query: Query | None = None, *, accept: str = JSON) -> Any:
        return (await self.send("GET", path, query=query, accept=accept)).body

    async def get_bytes(self, path: str, query: Query, accept: str, most: float) -> bytes | None:
        """The answer as it came; or None, with the rest unread, once it is longer than `most` bytes."""
        limit = _limit(self.request_timeout, self._connect_timeout)
        async with self._open(path, query, accept, limit) as response:
            self._warnings(path, query, response)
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
        """One request. Raises ApiError or UnreachableError. A 401 is tried again with fresh credentials, and a 429 in
        its turn. A request with a `timeout` of its own, such as a Lease's renewal, never waits for a turn.
        """
        limit = _limit(timeout or self.request_timeout, self._connect_timeout)
        headers = {"Accept": accept, "Content-Type": content_type}
        data = None if body is None else orjson.dumps(body)
        if data and content_type == JSON_PATCH:
            data = _spelled_as_in_go(data)
        elif data and content_type == APPLY_PATCH:
            data = _UNSAFE_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()
        server, urgent = self.credentials.server, timeout is not None
        try:
            async with await self.respond(method, path, query, headers, data, limit, urgent=urgent) as response:
                answer = decode(await response.read())
                return Response(answer, self._warnings(path, query, response, answer))
        except _NO_ANSWER as error:
            raise _unreachable(server, limit, error) from None

    @contextlib.asynccontextmanager
    async def watch(
        self, path: str, query: Query, silence: float, decode: Callable[[bytes], Object] = decode
    ) -> AsyncIterator[AsyncIterator[Object]]:
        """Open a watch, whose events may be of any size. `silence` seconds without a byte raise SilenceError."""
        limit = aiohttp.ClientTimeout(total=None, sock_connect=self._connect_timeout, sock_read=silence)
        async with self._open(path, {**query, "watch": "true"}, JSON, limit) as response:
            self._warnings(path, query, response)
            yield _events(response, decode)

    def _warnings(
        self, path: str, query: Query | None, response: aiohttp.ClientResponse, answer: Any = None
    ) -> list[str]:
        headers: list[str] = response.headers.getall("Warning", [])
        if headers and "dryRun" not in (query or ()):
            self._on_warnings(path, headers, answer)
        return headers

    @contextlib.asynccontextmanager
    async def _open(
        self, path: str, query: Query, accept: str, limit: aiohttp.ClientTimeout
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        server = self.credentials.server
        try:
            async with await self.respond("GET", path, query, {"Accept": accept}, None, limit) as response:
                yield response
        except _NO_ANSWER as error:
            raise _unreachable(server, limit, error) from None

    async def respond(
        self,
        method: str,
        path: str,
        query: Query | None,
        headers: dict[str, str],
        data: bytes | str | None,
        limit: aiohttp.ClientTimeout,
        *,
        urgent: bool = False,
    ) -> aiohttp.ClientResponse:
        """A successful response, for the caller to read and release. Raises ApiError, or what aiohttp does."""
        server, headers = self.credentials.server, {"User-Agent": "hookop", **headers}

        async def request() -> aiohttp.ClientResponse:
            if method != "GET":
                self._check_write()
            credentials = self.credentials
            authorization = [("Authorization", credentials.authorization)] if credentials.authorization else []
            try:
                response = await self._session.request(
                    method,
                    server + path,
                    params=query,
                    headers=[*headers.items(), *authorization, *credentials.headers],
                    data=data,
                    timeout=limit,
                    ssl=self._ssl,
                    proxy=credentials.proxy,
                    allow_redirects=False,
                    **self._server_name,
                )
            except (aiohttp.ClientError, TimeoutError, OSError):
                self._on_response(server, method, None)
                raise
            self._on_response(server, method, response.status)
            if response.status >= 300:
                async with response:
                    raise await _api_error(response)
            return response

        attempt = request if urgent else partial(self._in_turn, request)
        sent = self._signed_in(attempt, limit.total or self.request_timeout)
        return await (self.tracer.request(method, server, path, headers, sent) if self.tracer else sent)

    async def _in_turn(self, request: _Request) -> aiohttp.ClientResponse:
        """While the API server is overloaded, wait and try again for as long as one request may take."""
        throttle, deadline = self._throttle, time.monotonic() + self.request_timeout
        while True:
            if not await throttle.acquire(deadline - time.monotonic()):
                status = {"reason": "TooManyRequests", "message": "not sent, as the API server is rejecting requests"}
                raise ApiError(429, status, 1)
            alone = throttle.limit == 1
            try:
                return await request()
            except ApiError as error:
                if not error.overloaded:
                    raise
                throttle.rejected(wait := error.retry_after or 1, alone=alone)
                if time.monotonic() + wait >= deadline:
                    raise
            finally:
                throttle.release()
            await asyncio.sleep(wait)

    async def _signed_in(self, request: _Request, patience: float) -> aiohttp.ClientResponse:
        if time.time() >= self.credentials.renew_at:
            await self._renew(_LOGIN_PATIENCE)
        used = self.credentials
        try:
            return await request()
        except ApiError as error:
            if error.code == 401 and self.credentials is used:
                await self._renew(patience)
            if error.code != 401 or self.credentials is used:
                raise
        return await request()

    async def _renew(self, patience: float) -> None:
        """Log in again, or join the login that is under way, and wait until it has run for `patience` seconds."""
        if self._renewal is None or self._renewal.done():
            if time.monotonic() - self._logged_in_at < _MIN_LOGIN_INTERVAL:
                return
            self._renewal, self._renewal_began = asyncio.create_task(self._log_in_again()), time.monotonic()
        await asyncio.wait([self._renewal], timeout=max(0, self._renewal_began + patience - time.monotonic()))

    async def _log_in_again(self) -> None:
        try:
            self._adopt(await self.login())
            self._login_problem = None
        except Exception as error:
            self._logged_in_at = time.monotonic()
            if str(error) != self._login_problem:
                self._login_problem = str(error)
                log.warning("Keeping the old credentials: %s", error)

    def _adopt(self, credentials: Credentials) -> None:
        if credentials.tls != self._tls:
            if name := credentials.tls.server_name:
                floors.require("aiohttp", "A kubeconfig's tls-server-name", "3.9")
            try:
                # aiohttp pools connections by context, so open watches go on and new requests connect anew.
                self._ssl, self._tls = credentials.tls.context(), credentials.tls
            except CredentialsError as error:
                raise OperatorError(f"Cannot load the certificates for {credentials.server}: {error}") from None
            self._server_name: dict[str, Any] = {"server_hostname": name} if name else {}
        self.credentials, self._logged_in_at = credentials, time.monotonic()


def timestamp(moment: float) -> str:
    """As Kubernetes spells a time."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


@lru_cache(maxsize=16)
def _limit(total: float, connect: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=total, sock_connect=connect)


def _unreachable(server: str, limit: aiohttp.ClientTimeout, error: Exception) -> KubeError:
    if _is_silence(error):
        return SilenceError(f"{server} sent nothing for {limit.sock_read:g}s")
    problem = str(error) or ("no answer in time" if isinstance(error, TimeoutError) else type(error).__name__)
    return UnreachableError(f"{server}: {_USER_IN_URL.sub('', problem)}")  # a proxy's password


def _is_silence(error: Exception) -> bool:
    if hasattr(aiohttp, "SocketTimeoutError"):
        return isinstance(error, aiohttp.SocketTimeoutError)
    return isinstance(error, aiohttp.ServerTimeoutError) and "reading" in str(error)  # before aiohttp 3.10


def _spelled_as_in_go(encoded: bytes) -> bytes:
    """The API server evaluates a `test` of a string on the JSON text, and Go escapes these characters."""
    for character, escaped in _GO_ESCAPES:
        encoded = encoded.replace(character, escaped)
    return encoded


async def _events(response: aiohttp.ClientResponse, decode: Callable[[bytes], Object]) -> AsyncIterator[Object]:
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
