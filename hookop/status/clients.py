"""Where the command line gets its answers: from the API server, or from an operator's REST routes."""

import contextlib
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from hookop.core.annotations import Identity
from hookop.core.copying import replace
from hookop.core.pause import signed
from hookop.core.resources import MUTATING, AmbiguousResourceError, Resource, Selector
from hookop.core.status import ObjectState
from hookop.errors import OperatorError, RequestError
from hookop.kube.client import Client
from hookop.kube.credentials import Login
from hookop.kube.discovery import discover
from hookop.kube.errors import ApiError, KubeError
from hookop.status.follower import HEARTBEAT_SECONDS, Feed, Follower
from hookop.status.inspector import Inspector
from hookop.status.pausing import set_pause, whoami
from hookop.status.reports import ObjectDetail, ObjectPage, ObjectReport, TriggerReport, WatchEvent

M = TypeVar("M", bound=BaseModel)

_PAGE_SIZE = 500
_REQUEST_SECONDS = 30
SILENCE_SECONDS = 3 * HEARTBEAT_SECONDS


class Address(NamedTuple):
    kind: str
    namespace: str | None
    name: str


class NoStreamError(Exception):
    pass


class Source(Protocol):
    """Every failure is a RequestError; with status 503, another try may help."""

    @property
    def namespace(self) -> str:
        """The one to use where none is named."""

    async def get(self, address: Address, wait: float = 0) -> ObjectReport: ...

    async def trigger(self, address: Address, ids: Sequence[str]) -> TriggerReport: ...

    async def pause(self, address: Address, reason: str) -> ObjectReport: ...

    async def unpause(self, address: Address) -> ObjectReport: ...

    async def every(self, kind: str | None, namespace: str | None) -> list[ObjectReport]: ...

    def follow(self, kind: str | None, namespace: str | None, name: str | None) -> AsyncGenerator[WatchEvent]:
        """Raises NoStreamError where only asking again and again will do."""


class FromCluster:
    def __init__(self, client: Client, identity: Identity, served: list[Resource]) -> None:
        self._client, self._identity, self._served = client, identity, served
        self.namespace = client.credentials.namespace
        self._who: str | None = None

    @classmethod
    @contextlib.asynccontextmanager
    async def opened(cls, login: Login, identity: Identity) -> AsyncIterator[Source]:
        async with Client(login) as client:
            with _as_refusals():
                served = await discover(client)
            yield cls(client, identity, served)

    async def get(self, address: Address, wait: float = 0) -> ObjectReport:
        with _as_refusals():
            inspector = replace(self._inspector(address.kind), with_lines=True)
            return await inspector.get(address.namespace, address.name, wait)

    async def trigger(self, address: Address, ids: Sequence[str]) -> TriggerReport:
        with _as_refusals():
            return await self._inspector(address.kind).trigger(address.namespace, address.name, ids)

    async def pause(self, address: Address, reason: str) -> ObjectReport:
        with _as_refusals():
            if self._who is None:
                self._who = await whoami(self._client)
            text = signed(self._who, reason)
            return await set_pause(self._inspector(address.kind), address.namespace, address.name, text)

    async def unpause(self, address: Address) -> ObjectReport:
        with _as_refusals():
            return await set_pause(self._inspector(address.kind), address.namespace, address.name, None)

    async def every(self, kind: str | None, namespace: str | None) -> list[ObjectReport]:
        with _as_refusals():
            if kind is not None:
                return await _all(self._inspector(kind), namespace)
            found: list[ObjectReport] = []
            for resource in await self._likely_kinds():
                with _unless_refused():
                    reports = await _all(self._of(resource), namespace)
                    found += reports if any(each.state is not ObjectState.UNHANDLED for each in reports) else []
            return found

    async def follow(self, kind: str | None, namespace: str | None, name: str | None) -> AsyncGenerator[WatchEvent]:
        with _as_refusals():
            kinds = [self._inspector(kind)] if kind else list(map(self._of, await self._likely_kinds()))
            feeds = [Feed(replace(each, with_lines=bool(name)), namespace, name, optional=not kind) for each in kinds]
            handled: set[str] = set()
            held: dict[str, dict[str, WatchEvent]] = {}  # by kind, until one of its objects has been handled
            try:
                async with contextlib.aclosing(Follower(feeds).events()) as events:
                    async for event in events:
                        if (report := event.object) and report.resource not in handled:
                            earlier = held.setdefault(report.resource, {})
                            earlier.pop(report.uid, None)
                            if not kind and report.state is ObjectState.UNHANDLED:
                                earlier |= {report.uid: event} if event.type == "object" else {}
                                continue
                            handled.add(report.resource)
                            for each in held.pop(report.resource).values():
                                yield each
                        yield event
            except ApiError as error:
                if name and error.code == 403:  # it takes `list`, where a look at one object takes only `get`
                    raise NoStreamError from None
                raise

    async def _likely_kinds(self) -> list[Resource]:
        """Those of the operator's webhook, or else every custom resource."""
        listable = [resource for resource in self._served if resource.preferred and "list" in resource.verbs]
        with _unless_refused():
            hooked = {
                (group, plural)
                for webhook in (await self._client.get(MUTATING.url(name=self._identity.manager))).get("webhooks", ())
                for rule in webhook.get("rules", ())
                for group in rule["apiGroups"]
                for plural in rule["resources"]
            }
            return [resource for resource in listable if (resource.group, resource.plural) in hooked]
        return [resource for resource in listable if not resource.built_in]

    def _inspector(self, kind: str) -> Inspector:
        try:
            found = Selector.parse(kind).select(self._served) if kind.partition(".")[0] else []
        except AmbiguousResourceError as error:
            raise RequestError(422, f"{error}.") from None
        if not found:
            raise RequestError(404, f"The cluster serves no {kind!r}.")
        return self._of(found[0])

    def _of(self, resource: Resource) -> Inspector:
        return Inspector(self._client, self._identity, resource, served=self._served)


class FromServer:
    namespace = "default"

    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http

    @classmethod
    @contextlib.asynccontextmanager
    async def opened(cls, url: str, token: str | None, authority: Path | None, insecure: bool) -> AsyncIterator[Source]:
        if not url.startswith("https://"):
            raise OperatorError(f"--server takes an operator's https:// URL, not {url!r}.")
        # Never the kubeconfig's token: whoever has that URL would get the keys to the cluster unasked.
        if not (token := (token or "").strip()) or not (token.isascii() and token.isprintable()):
            raise OperatorError("--server needs --token or HOOKOP_TOKEN, such as from `kubectl create token NAME`.")
        try:
            trust = not insecure and ssl.create_default_context(cafile=authority)
            http = httpx.AsyncClient(base_url=url, verify=trust, headers={"Authorization": f"Bearer {token}"})
        except OSError as error:
            raise OperatorError(f"--certificate-authority: cannot use {authority}: {error}") from None
        except httpx.InvalidURL as error:
            raise OperatorError(f"--server: {error}.") from None
        async with http:
            yield cls(http)

    async def get(self, address: Address, wait: float = 0) -> ObjectReport:
        return await self._ask(ObjectDetail, "GET", _path(address), wait, params={"wait": round(wait, 3)})

    async def trigger(self, address: Address, ids: Sequence[str]) -> TriggerReport:
        return await self._ask(TriggerReport, "POST", f"{_path(address)}/reconcile", json={"handlers": list(ids)})

    async def pause(self, address: Address, reason: str) -> ObjectReport:
        return await self._ask(ObjectReport, "POST", f"{_path(address)}/pause", json={"reason": reason})

    async def unpause(self, address: Address) -> ObjectReport:
        return await self._ask(ObjectReport, "POST", f"{_path(address)}/unpause")

    async def every(self, kind: str | None, namespace: str | None) -> list[ObjectReport]:
        found: list[ObjectReport] = []
        query = {"resource": kind, "namespace": namespace, "limit": _PAGE_SIZE}
        while True:
            page = await self._ask(ObjectPage, "GET", "/v1/objects", params={k: v for k, v in query.items() if v})
            found += page.items
            if not page.continue_:
                return found
            query["continue"] = page.continue_

    async def follow(self, kind: str | None, namespace: str | None, name: str | None) -> AsyncGenerator[WatchEvent]:
        query = {key: value for key, value in (("resource", kind), ("namespace", namespace), ("name", name)) if value}
        with self._reaching():
            async with self._http.stream("GET", "/v1/watch", params=query, timeout=SILENCE_SECONDS) as response:
                if not response.is_success:
                    if b'"Not Found"' in await response.aread():  # release 0.1.0 has no such route
                        raise NoStreamError
                    self._read(WatchEvent, response)
                rest = b""
                async for chunk in response.aiter_bytes():  # not by lines, which would also end at a U+2028
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        yield self._read(WatchEvent, httpx.Response(200, content=line))

    async def _ask(self, model: type[M], method: str, path: str, wait: float = 0, **options: Any) -> M:
        with self._reaching():
            response = await self._http.request(method, path, timeout=wait + _REQUEST_SECONDS, **options)
        return self._read(model, response)

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (httpx.HTTPError, ssl.SSLError) as error:
            hint = " Name its CA with --certificate-authority." if "CERTIFICATE_VERIFY" in str(error) else ""
            why = (
                "it does not answer"
                if isinstance(error, httpx.TimeoutException)
                else str(error) or type(error).__name__
            )
            raise RequestError(503, f"Cannot reach {self._http.base_url}: {why.removesuffix('.')}.{hint}") from None

    def _read(self, model: type[M], response: httpx.Response) -> M:
        server = self._http.base_url
        with contextlib.suppress(ValidationError, ValueError, LookupError, TypeError):
            if response.is_success:
                return model.model_validate_json(response.content)
            raise RequestError(
                503 if response.is_server_error else response.status_code, str(response.json()["detail"])
            )
        status = 503 if response.is_server_error else 400  # a proxy's, perhaps, while the operator restarts
        raise RequestError(status, f"{server} does not answer as a hookop operator (status {response.status_code}).")


async def _all(inspector: Inspector, namespace: str | None) -> list[ObjectReport]:
    fetcher = inspector.fetcher()
    found, token = await inspector.page(namespace, _PAGE_SIZE, None, fetcher)
    while token:
        more, token = await inspector.page(namespace, _PAGE_SIZE, token, fetcher)
        found += more
    return found


def _path(address: Address) -> str:
    parts = (address.kind, address.namespace or "-", address.name)
    return "/v1/objects/" + "/".join(quote(part, safe="").replace(".", "%2E") for part in parts)


@contextlib.contextmanager
def _as_refusals() -> Iterator[None]:
    try:
        yield
    except KubeError as error:
        if isinstance(error, ApiError) and not error.transient:
            raise RequestError(error.code, f"The API server answered {error}") from None
        raise RequestError(503, f"The API server fails: {error}") from None


@contextlib.contextmanager
def _unless_refused() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.code not in (403, 404):
            raise
