"""`GET /v1/watch`: objects' states as they change, a line of JSON each."""

import contextlib
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import StreamingResponse

from hookop.controller.store import Key
from hookop.core.documents import Object
from hookop.core.resources import Resource
from hookop.errors import RequestError
from hookop.kube.errors import KubeError
from hookop.server.auth import Authenticated, Caller, Token, authenticated
from hookop.server.errors import refusals
from hookop.server.state import ServerState, State
from hookop.status.fetcher import NAME, NAMESPACE
from hookop.status.follower import Feed, Follower
from hookop.status.inspector import Inspector
from hookop.status.reports import ObjectReport, WatchEvent
from hookop.status.routes import RESOURCE, Target, detailed
from hookop.status.visibility import covers, inspectors, may_list

router = APIRouter(tags=["objects"])

MEDIA_TYPE = "application/x-ndjson"
# Each keeps a watch on the API server, and about a kilobyte for each object.
MAX_STREAMS, MAX_STREAMS_EACH = 32, 8
# So that a proxy passes each line on as it comes.
_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_ACCESS_SECONDS = 5.0
# FastAPI would give them the stream's media type.
_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {
        "description": each["description"],
        "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}},
    }
    for status, each in refusals(401, 403, 404, 422, 503).items()
}


class Streams:
    """Those that are open, by who has asked."""

    def __init__(self) -> None:
        self._open: Counter[str] = Counter()

    def check_room(self, user: str) -> None:
        if self._open.total() >= MAX_STREAMS or self._open[user] >= MAX_STREAMS_EACH:
            raise RequestError(503, f"Too many streams are open: {MAX_STREAMS_EACH} for a user, {MAX_STREAMS} in all.")

    @contextlib.contextmanager
    def place(self, user: str) -> Iterator[None]:
        self.check_room(user)
        self._open[user] += 1
        try:
            yield
        finally:
            self._open -= Counter([user])


class Lines(StreamingResponse):
    media_type = MEDIA_TYPE


@router.get(
    "/v1/watch",
    summary="Follow objects",
    response_class=Lines,
    responses={200: {"description": "One event a line.", "model": WatchEvent}, **_REFUSALS},
)
async def watch_objects(
    request: Request,
    server: State,
    token: Token,
    caller: Authenticated,
    resource: Annotated[str | None, Query(description=RESOURCE)] = None,
    namespace: Annotated[str | None, Query(description="Only this one.", pattern=f"^{NAMESPACE}$")] = None,
    name: Annotated[
        str | None, Query(description="Only this object, in full. It needs `resource`.", max_length=253)
    ] = None,
    seconds: Annotated[float, Query(gt=0, le=86_400, description="End the stream after this long.")] = 3600,
) -> Lines:
    """The objects that the caller may `list`, or by `name` one that it may `get`; then `synced`; then each change.

    A heartbeat comes every two seconds, so silence means that the stream is dead.
    """
    stream = _Stream(request, server, token, caller, resource, namespace, name)
    feeds = await stream.feeds()
    server.service(Streams).check_room(stream.user)
    return Lines(stream.lines(feeds, time.monotonic() + seconds), headers=_HEADERS)


class _Stream:
    def __init__(
        self,
        request: Request,
        server: ServerState,
        token: str,
        caller: Caller,
        word: str | None,
        namespace: str | None,
        name: str | None,
    ) -> None:
        self._request, self._server, self._token, self._caller = request, server, token, caller
        self._word, self._namespace, self._name = word, namespace, name
        self.user = str(caller.user.get("username"))
        self._was = server.replica.assembly, server.replica.leading
        self._shards = server.replica.share.working
        self._kinds = server.context.catalog.kinds
        self._allowed: dict[tuple[Resource, str | None], bool] = {}

    async def feeds(self) -> list[Feed]:
        """Raises for what the caller may not follow."""
        server, caller, namespace = self._server, self._caller, self._namespace
        if self._name is not None:
            if not (self._word and NAME.fullmatch(self._name)):
                raise RequestError(422, "name: give an object's name, and its resource too.")
            target = Target(server, caller, self._word, namespace or "-", self._name)
            inspector = await target.allowed_to("get")
            return [Feed(inspector, target.namespace, self._name)]
        kinds = inspectors(server, caller, self._word)
        if self._word and not kinds[0].resource.namespaced:
            namespace = None  # as with kubectl
        if not covers(server, namespace):
            raise RequestError(404, f"This operator does not watch the namespace {namespace!r}.")
        if namespace:
            kinds = [
                each for each in kinds if each.resource.namespaced and await may_list(caller, each.resource, namespace)
            ]
            if not kinds:
                raise RequestError(
                    403, f"{self.user} may not list {self._word or 'any of its kinds'} in namespace {namespace}."
                )
        watched = server.context.scope.watched_namespaces
        return [
            Feed(each, within, optional=True)
            for each in kinds
            for within in ([namespace] if namespace else watched(each.resource))
        ]

    async def lines(self, feeds: list[Feed], deadline: float) -> AsyncIterator[bytes]:
        visible = None if self._name else self._is_visible
        follower = Follower(feeds, visible=visible, describe=self._describe, leading=self._server.replica.leading)
        try:
            with self._server.service(Streams).place(self.user):
                async with contextlib.aclosing(self._events(follower, deadline)) as events:
                    async for event in events:
                        yield _line(event)
        except (RequestError, HTTPException) as refusal:
            yield _line(follower.sign("end", str(getattr(refusal, "detail", refusal))))
        except KubeError:
            yield _line(follower.sign("end", "The operator cannot list the objects from the API server."))

    async def _events(self, follower: Follower, deadline: float) -> AsyncGenerator[WatchEvent]:
        checked_at = time.monotonic()
        async with contextlib.aclosing(follower.events()) as events:
            async for event in events:
                yield event
                if event.object is None and (reason := self._why_end(deadline)):
                    break
                if time.monotonic() > checked_at + _ACCESS_SECONDS:
                    checked_at = time.monotonic()
                    if reason := await self._access_has_changed():
                        break
        yield follower.sign("end", reason)

    def _why_end(self, deadline: float) -> str | None:
        if self._server.closing.is_set():
            return "The operator is stopping."
        if self._was != (self._server.replica.assembly, self._server.replica.leading):
            return "This replica has started or stopped reconciling."
        if self._shards != self._server.replica.share.working:
            return "This replica has taken or handed over a shard."
        if self._word is None and self._kinds != self._server.context.catalog.kinds:
            return "The operator has taken up another kind."
        return "Its time is up." if time.monotonic() >= deadline else None

    async def _access_has_changed(self) -> str | None:
        """Raises where the token or the right to follow this at all has gone."""
        await authenticated(self._request, self._token)
        await self.feeds()
        for (resource, namespace), allowed in list(self._allowed.items()):
            if await may_list(self._caller, resource, namespace) != allowed:
                return "What the caller may list has changed."
        return None

    async def _is_visible(self, key: Key) -> bool:
        if (where := (key.resource, key.namespace)) not in self._allowed:
            self._allowed[where] = await may_list(self._caller, *where)
        return self._allowed[where] and covers(self._server, key.namespace)

    async def _describe(self, inspector: Inspector, body: Object, report: ObjectReport) -> ObjectReport:
        return detailed(self._server, report, await inspector.fetcher(listing=False).children(body))


def _line(event: WatchEvent) -> bytes:
    unset = {name for name in WatchEvent.model_fields if getattr(event, name) is None}
    fields = event.model_dump(mode="json", by_alias=True, exclude={*unset, "object"})
    if event.object:  # by itself, or pydantic would leave out what a subclass adds
        fields["object"] = event.object.model_dump(mode="json", by_alias=True)
    return orjson.dumps(fields) + b"\n"
