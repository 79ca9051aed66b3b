"""A reconciler in another process, reached over HTTPS with a token."""

import asyncio
import re
import ssl
from pathlib import Path
from typing import Self, TypeVar

import httpx
import orjson
from pydantic import ValidationError

from hookop.core.documents import encode_cut
from hookop.errors import OperatorError
from hookop.protocol import (
    LOOP_LEVEL,
    CustomizeReply,
    CustomizeRequest,
    Message,
    NoReplyError,
    ReconcileReply,
    ReconcileRequest,
    WatchPlan,
)
from hookop.tracer import Tracer

M = TypeVar("M", bound=Message)

# Behind a Service each new connection may reach a replica that does not lead. With three, eight tries find
# the leader 24 times in 25, and the connection is then kept.
_TRIES_FOR_THE_LEADER = 8
# No server's word keeps an object waiting longer than this.
_MAX_RETRY_AFTER = 60
_MAX_DETAIL = 300


class RemoteReconciler:
    """A context manager that implements `Reconcile`. Every failure is a NoReplyError."""

    def __init__(self, url: str, token_file: Path, ca_file: Path | None, timeout: float) -> None:
        if not re.fullmatch(r"https://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[^?#\s]*)?", url, re.ASCII):
            raise OperatorError(f"--reconcile-url takes a base URL such as https://host:9443, not {url!r}.")
        if not token_file.is_file():
            raise OperatorError(f"--reconcile-token-file: there is no file {token_file}.")
        if not timeout > 0:
            raise OperatorError("--reconcile-timeout takes a number of seconds above zero.")
        self.url = url.rstrip("/").removesuffix("/reconcile")
        self._token_file, self._ca_file, self._timeout = token_file, ca_file, timeout
        self._clients: list[httpx.AsyncClient] = []
        self._trusted: str | None = None
        self.instance: str | None = None
        """Of the plan that the loop follows."""
        self.tracer: Tracer | None = None
        self.doubted = asyncio.Event()
        """Set when the server turns out to be another than that plan's author."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for client in self._clients:
            await client.aclose()

    async def __call__(self, request: ReconcileRequest, /) -> ReconcileReply:
        request.report.instance, request.report.level = self.instance, LOOP_LEVEL
        reply = await self._ask("/reconcile", request, ReconcileReply)
        if reply.hookop is None:
            raise NoReplyError(f"{self.url}/reconcile does not answer as `hookop serve` does")
        return reply

    async def customize(self, request: CustomizeRequest, /) -> CustomizeReply:
        return await self._ask("/customize", request, CustomizeReply)

    async def plan(self) -> WatchPlan:
        self._renew_trust()
        return await self._ask("/watches", None, WatchPlan)

    async def _ask(self, path: str, message: Message | None, expected: type[M]) -> M:
        url, content = self.url + path, encode_cut(message.to_wire()) if message else None
        for _ in range(_TRIES_FOR_THE_LEADER):
            headers: dict[str, str] = {}
            sent = self._send(url, content, headers)
            traced = self.tracer.request("POST", self.url, path, headers, sent) if self.tracer and content else sent
            response = await traced
            if (response.status_code, response.headers.get("connection")) != (503, "close"):
                break
        if response.status_code == 409:
            self.doubted.set()
        if response.status_code != 200:
            raise _refusal(url, response)
        try:
            return expected.model_validate(orjson.loads(response.content))
        except (orjson.JSONDecodeError, ValidationError):  # their text would quote the reply, Secrets included
            raise NoReplyError(f"{url} does not answer as `hookop serve` does") from None

    async def _send(self, url: str, content: bytes | None, headers: dict[str, str]) -> httpx.Response:
        if not self._clients:
            self._renew_trust()
        token = _read(self._token_file, "token").strip()  # each time, so that it can be rotated
        if not (token.isascii() and token.isprintable() and token):
            raise NoReplyError(f"{self._token_file} does not hold a token: it must be one line of ASCII")
        headers = headers | {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        try:
            async with asyncio.timeout(self._timeout):  # httpx's own limits are for each read
                return await self._clients[-1].request(
                    "POST" if content else "GET", url, content=content, headers=headers
                )
        except (TimeoutError, httpx.TimeoutException):
            raise NoReplyError(f"{url} did not answer within {self._timeout:g}s") from None
        except (httpx.HTTPError, ssl.SSLError) as error:
            hint = "; check --reconcile-ca-file" if "CERTIFICATE_VERIFY_FAILED" in str(error) else ""
            raise NoReplyError(f"{url}: {str(error) or type(error).__name__}{hint}") from None

    def _renew_trust(self) -> None:
        trusted = _read(self._ca_file, "CA") if self._ca_file else None
        if self._clients and trusted == self._trusted:
            return
        try:
            # With an empty text Python would trust the system's authorities instead.
            context = ssl.create_default_context(cadata=None if trusted is None else trusted or "-")
        except (ssl.SSLError, TypeError, ValueError):
            raise NoReplyError(f"{self._ca_file} holds no PEM certificate") from None
        # The queue bounds the connections. The old client stays open for the calls that are on it.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=60)
        self._clients.append(httpx.AsyncClient(verify=context, limits=limits, timeout=None, trust_env=False))
        self._trusted = trusted


def _read(path: Path, what: str) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError as error:
        raise NoReplyError(f"Cannot read the {what}: {error}") from None


def _refusal(url: str, response: httpx.Response) -> NoReplyError:
    try:
        detail = str(orjson.loads(response.content)["detail"])[:_MAX_DETAIL]
    except (ValueError, TypeError, LookupError):
        detail = response.reason_phrase
    wait = response.headers.get("retry-after", "")
    retry_after = min(float(wait), _MAX_RETRY_AFTER) if wait.isascii() and wait.isdigit() else None
    return NoReplyError(f"{url} answered {response.status_code}: {detail}", retry_after)
