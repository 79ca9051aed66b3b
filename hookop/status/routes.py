"""`/v1/objects`. All state is the API server's, triggers and pauses too, so any replica can answer."""

import contextlib
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import ConfigDict, Field

from hookop.core.pause import MAX_REASON, signed
from hookop.core.status import ObjectState
from hookop.errors import RequestError
from hookop.kube.access import Permission
from hookop.kube.errors import ApiError
from hookop.protocol import Model
from hookop.server.auth import Authenticated, Caller
from hookop.server.budget import Claim
from hookop.server.errors import refusals
from hookop.server.requests import read_model
from hookop.server.state import ServerState, State
from hookop.status.fetcher import NAMESPACE, Fetcher
from hookop.status.history import RunHistory
from hookop.status.inspector import Inspector
from hookop.status.pausing import set_pause
from hookop.status.reports import ChildReport, ObjectDetail, ObjectPage, ObjectReport, TriggerReport
from hookop.status.visibility import Cursor, covers, inspectors, sources

M = TypeVar("M", bound=Model)

router = APIRouter(prefix="/v1/objects", tags=["objects"], responses=refusals(401, 403, 404, 422, 503))

# Objects are read in pieces, as decoding one holds up admission; and a filter that finds nothing gives up in time.
_PIECE, _MAX_PIECES = 100, 50
MAX_WAIT_SECONDS = 300

RESOURCE = "`plural.group`, or any name for the kind that kubectl takes."


class Trigger(Model):
    model_config = ConfigDict(extra="forbid")

    handlers: list[str] = Field(default_factory=list, max_length=1000, examples=[[]])
    """Ids of the handlers to run. An empty list means the update and sync handlers, and any that has failed."""


class Pause(Model):
    model_config = ConfigDict(extra="forbid")

    reason: str = Field(default="", max_length=MAX_REASON, examples=["restoring last night's dump"])
    """Shown, after the caller's name, to all who may read the object."""


class Target:
    """The object that a path names."""

    def __init__(self, state: ServerState, caller: Caller, resource: str, namespace: str, name: str) -> None:
        self._state, self._caller, self.name = state, caller, name
        self._word, self.namespace = resource, None if namespace == "-" else namespace

    async def allowed_to(self, verb: str) -> Inspector:
        """Access comes before existence, so that a 404 tells nothing to those who may not know."""
        [inspector] = inspectors(self._state, self._caller, self._word, with_lines=verb == "get")
        resource = inspector.resource
        if resource.namespaced and not self.namespace:
            raise RequestError(422, f"{resource} are namespaced: put the namespace in place of '-'.")
        if not resource.namespaced:
            self.namespace = None  # as with kubectl, and a Role there must not grant anything
        await self._caller.require(Permission(verb, resource.group, resource.plural, self.namespace, self.name))
        if not covers(self._state, self.namespace):
            raise RequestError(404, f"This operator does not watch the namespace {self.namespace!r}.")
        return inspector


async def _target(
    state: State,
    caller: Authenticated,
    resource: Annotated[str, Path(description=RESOURCE, examples=["databases.example.com"])],
    namespace: Annotated[
        str, Path(description="`-` for a cluster-scoped object.", pattern=f"^(-|{NAMESPACE})$", examples=["default"])
    ],
    name: Annotated[str, Path(description="The object's name.", max_length=253, examples=["orders"])],
) -> Target:
    return Target(state, caller, resource, namespace, name)


Named = Annotated[Target, Depends(_target)]


@router.get("", summary="List objects", response_model=ObjectPage, responses=refusals(410))
async def list_objects(
    server: State,
    caller: Authenticated,
    resource: Annotated[str | None, Query(description=RESOURCE)] = None,
    namespace: Annotated[str | None, Query(description="Only this one.", pattern=f"^{NAMESPACE}$")] = None,
    states: Annotated[list[ObjectState] | None, Query(alias="state", description="Only those in these states.")] = None,
    limit: Annotated[int, Query(ge=1, le=500, description="The most that a page holds.")] = 100,
    token: Annotated[str | None, Query(alias="continue", description="From the page before.")] = None,
) -> Response:
    """Those that the caller may `list`, by resource, namespace and name."""
    kinds, start = inspectors(server, caller, resource), Cursor.parse(token)
    if resource and not kinds[0].resource.namespaced:
        namespace = None  # as with kubectl
    if not covers(server, namespace):
        raise RequestError(404, f"This operator does not watch the namespace {namespace!r}.")
    items: list[ObjectReport] = []
    pieces, fetchers = 0, {kind.resource: kind.fetcher() for kind in kinds}
    async with contextlib.aclosing(sources(server, caller, kinds, namespace, start)) as allowed:
        async for inspector, within in allowed:
            beginning = Cursor(inspector.resource.name, within or "")
            at: Cursor | None = start if start[:2] == beginning[:2] else beginning
            while at:
                if len(items) >= limit or pieces >= _MAX_PIECES:
                    return _json(ObjectPage(items=items, continue_=str(at)))
                size = min(_PIECE, limit - len(items))
                reports, more = await _piece(inspector, at, size, fetchers[inspector.resource])
                items += [r for r in reports if (not states or r.state in states) and covers(server, r.namespace)]
                at, pieces = at._replace(token=more) if more else None, pieces + 1
    if kinds and not pieces and not token:
        where = f"in namespace {namespace}" if namespace else "cluster-wide, nor in a namespace that has any"
        names = ", ".join(inspector.resource.name for inspector in kinds)
        raise RequestError(403, f"{caller.user.get('username')} may not list {names} {where}.")
    return _json(ObjectPage(items=items))


@router.get("/{resource}/{namespace}/{name}", summary="Show one object")
async def get_object(
    server: State,
    target: Named,
    wait: Annotated[
        float,
        Query(
            ge=0,
            le=MAX_WAIT_SECONDS,
            description="Answer when it is converged, failed or paused, or else after this many seconds.",
        ),
    ] = 0,
    children: Annotated[bool, Query(description="Also read its children, and say whether each is ready.")] = False,
) -> ObjectDetail:
    """Each handler's state, for a caller that may `get` the object. A wait that runs out is a 200 too."""
    inspector = await target.allowed_to("get")
    report = await inspector.get(target.namespace, target.name, wait)
    parent = await inspector.read(target.namespace, target.name) if children else None
    return detailed(server, report, await inspector.fetcher(listing=False).children(parent) if parent else None)


def detailed(server: ServerState, report: ObjectReport, children: list[ChildReport] | None) -> ObjectDetail:
    history, share = server.replica.find(RunHistory), server.replica.share
    detail = ObjectDetail(**dict(report), runs=history.of(report.uid) if history else [], children=children)
    if share.is_sharded:
        resource = next(each.resource for each in server.context.catalog if each.resource.name == report.resource)
        detail.shard = share.shard_of(resource, report.namespace, report.name)
        detail.held_by = share.holders.get(detail.shard)
    return detail


@router.post(
    "/{resource}/{namespace}/{name}/reconcile",
    summary="Run handlers again",
    status_code=202,
    response_description="The object with the trigger stored on it, and which handlers will run.",
    responses=refusals(400, 409, 413),
    # Declared by hand, as FastAPI would read a body of any size before it checks the caller.
    openapi_extra={"requestBody": {"content": {"application/json": {"schema": Trigger.model_json_schema()}}}},
)
async def trigger_object(request: Request, server: State, target: Named) -> TriggerReport:
    """For a caller that may `patch` the object. The trigger is an annotation, so it outlasts a restart."""
    inspector = await target.allowed_to("patch")
    with Claim(server.budget) as claim:
        trigger = await _optional_body(request, Trigger, claim)
        return await inspector.trigger(target.namespace, target.name, trigger.handlers)


@router.post(
    "/{resource}/{namespace}/{name}/pause",
    summary="Pause an object",
    status_code=202,
    response_description="The object with the pause stored on it.",
    responses=refusals(400, 409, 413),
    openapi_extra={"requestBody": {"content": {"application/json": {"schema": Pause.model_json_schema()}}}},
)
async def pause_object(request: Request, server: State, caller: Authenticated, target: Named) -> ObjectReport:
    """For a caller that may `patch` the object. No handler starts until it is unpaused; a running one finishes."""
    inspector = await target.allowed_to("patch")
    with Claim(server.budget) as claim:
        reason = (await _optional_body(request, Pause, claim)).reason
    return await set_pause(inspector, target.namespace, target.name, signed(caller.user.get("username"), reason))


@router.post(
    "/{resource}/{namespace}/{name}/unpause",
    summary="Unpause an object",
    status_code=202,
    response_description="The object without its pause.",
    responses=refusals(409),
)
async def unpause_object(target: Named) -> ObjectReport:
    """For a caller that may `patch` the object. The handlers that are behind run, and no others."""
    return await set_pause(await target.allowed_to("patch"), target.namespace, target.name, None)


async def _optional_body(request: Request, model: type[M], claim: Claim) -> M:
    sent = "transfer-encoding" in request.headers or request.headers.get("content-length", "0") != "0"
    return await read_model(request, model, claim) if sent else model()


async def _piece(
    inspector: Inspector, at: Cursor, size: int, fetcher: Fetcher
) -> tuple[list[ObjectReport], str | None]:
    try:
        return await inspector.page(at.namespace or None, size, at.token, fetcher)
    except ApiError as error:
        if error.code == 404:  # its CRD has been uninstalled
            return [], None
        if at.token and error.code == 410:
            raise RequestError(410, "continue: the token has expired; start the list again.") from None
        if at.token and error.code == 400:
            raise RequestError(422, "continue: this is not the token of an earlier page.") from None
        raise


def _json(page: ObjectPage) -> Response:
    """FastAPI would validate every item again."""
    return Response(page.model_dump_json(by_alias=True), media_type="application/json")
