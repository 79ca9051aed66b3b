"""What a watch loop calls: `POST /reconcile`, `POST /customize` and `GET /watches`."""

from collections.abc import Coroutine
from typing import Any, TypeVar

from fastapi import APIRouter, Depends, HTTPException, Request, Response

from hookop.core.conditions import set_by
from hookop.core.documents import Object
from hookop.protocol import (
    LOOP_LEVEL,
    CustomizeReply,
    CustomizeRequest,
    LoopOrders,
    ReconcileReply,
    ReconcileRequest,
    WatchPlan,
    ungrouped,
)
from hookop.reconciler.reconciler import UnknownKindError
from hookop.remote.metacontroller import MetacontrollerAdapter
from hookop.remote.serve import ServeMiddleware
from hookop.server.auth import watch_loop
from hookop.server.requests import check_object, json_response, read_model
from hookop.server.state import ServerState, State

T = TypeVar("T")

router = APIRouter(tags=["reconcile"], dependencies=[Depends(watch_loop)])

_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The body is not JSON."},
    401: {"description": "No token, or one that is not known."},
    403: {"description": "The caller may not post to this path."},
    413: {"description": "The body is larger than 32 MiB."},
    422: {
        "description": "The body is not a request of this protocol, or the server or the loop cannot handle its kind."
    },
    503: {"description": "This replica is not the one that reconciles, or access cannot be reviewed."},
}


def _takes(schema: dict[str, Any]) -> dict[str, Any]:
    """Declared by hand, as FastAPI would read a body of any size before it checks the caller."""
    definitions = schema.pop("$defs", {})

    def inline(node: Any) -> Any:
        if isinstance(node, list):
            return [inline(item) for item in node]
        if not isinstance(node, dict):
            return node
        return (
            inline(definitions[node["$ref"].rpartition("/")[2]])
            if "$ref" in node
            else {k: inline(v) for k, v in node.items()}
        )

    return {"requestBody": {"required": True, "content": {"application/json": {"schema": inline(schema)}}}}


@router.post(
    "/reconcile",
    summary="Run the handlers that are behind",
    response_model=ReconcileReply,
    responses=_REFUSALS | {409: {"description": "The caller follows the watch plan of another process."}},
    openapi_extra=_takes(ReconcileRequest.model_json_schema()),
)
async def reconcile(request: Request, state: State) -> Response:
    """Metacontroller's sync and finalize hook. A call starts the object's pass or joins it, and answers within a
    few seconds with the progress so far. A handler's failure is a 200 too: it is progress to store."""
    parsed = await read_model(request, ReconcileRequest)
    check_object(parsed.object, "object", required=("uid", "name"))
    for where, groups in (("attachments", parsed.attachments), ("related", parsed.related)):
        for body in ungrouped(groups):
            _check_attached(body, f"{where}[]")
    adapter, serve = _leading(state, MetacontrollerAdapter), state.replica.find(ServeMiddleware)
    if parsed.hookop and parsed.hookop.instance not in (None, serve and serve.plan.instance):
        # What the caller leaves out of its request could be taken for what does not exist.
        raise HTTPException(409, "This is not the process whose watch plan you follow: GET /watches again.")
    is_older = parsed.hookop is not None and parsed.hookop.level < LOOP_LEVEL
    try:
        reply = await _answer(state, "/reconcile", request, adapter(parsed))
    except UnknownKindError as error:
        raise HTTPException(422, f"object: {error}.") from None
    if is_older and _needs_this_release(reply.orders):
        raise HTTPException(422, "WHEN_READY and patch.conditions need a `hookop watch` as new as this server.")
    return json_response(reply.to_wire())


@router.post(
    "/customize",
    summary="Name the objects that a parent reads",
    response_model=CustomizeReply,
    responses=_REFUSALS,
    openapi_extra=_takes(CustomizeRequest.model_json_schema()),
)
async def customize(request: Request, state: State) -> Response:
    """Metacontroller's customize hook. What it names comes as `related` in each call to `/reconcile`."""
    parsed = await read_model(request, CustomizeRequest)
    check_object(parsed.parent, "parent", required=("uid", "name"))
    adapter = _leading(state, MetacontrollerAdapter)
    return json_response((await _answer(state, "/customize", request, adapter.customize(parsed))).to_wire())


@router.get(
    "/watches",
    summary="What `hookop watch` should watch",
    response_model=WatchPlan,
    responses={code: _REFUSALS[code] for code in (401, 403, 503)},
)
async def watches(state: State) -> Response:
    """Only the replica of `hookop serve` that reconciles has a plan."""
    serve = _leading(state, ServeMiddleware, "This is not the replica of `hookop serve` that reconciles.")
    return json_response(serve.plan.to_wire())


def _answer(state: ServerState, route: str, request: Request, work: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
    tracer = state.context.executor.tracer
    return state.on_operator_loop(tracer.served(route, request.headers, work) if tracer else work)


def _needs_this_release(orders: LoopOrders) -> bool:
    patches = (orders.patch or {}, *({"status": change.status} for change in orders.changes))
    return orders.waiting is not None or any(map(set_by, patches))


def _check_attached(body: Object, where: str) -> None:
    check_object(body, where, required=("uid", "name"))
    if not all(isinstance(body.get(key), str) for key in ("apiVersion", "kind")):
        raise HTTPException(422, f"{where} needs an apiVersion and a kind.")


def _leading(state: ServerState, kind: type[T], why: str = "This replica is not reconciling.") -> T:
    if state.replica.share.is_sharded:
        raise HTTPException(409, "This operator runs with --shards, so only its own loops reconcile.")
    part = state.replica.find(kind)
    if part and state.replica.leading and state.context.informers.synced.is_set():
        return part
    # A Service picks a replica for each connection, so the next try must make a new one.
    raise HTTPException(503, why, {"Retry-After": "1", "Connection": "close"})
