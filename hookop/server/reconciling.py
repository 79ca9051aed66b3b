"""`POST /reconcile`."""

from typing import Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from pydantic import ValidationError

from hookop.reconcile.reconciler import UnknownKindError
from hookop.server.auth import watch_loop
from hookop.server.bodies import check_object, json_response, read_json
from hookop.server.state import State
from hookop.wire import ReconcileReply, ReconcileRequest

router = APIRouter(tags=["reconcile"], dependencies=[Depends(watch_loop)])

_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The body is not JSON."},
    401: {"description": "No token, or one that is not known."},
    403: {"description": "The caller may not post to this path."},
    413: {"description": "The body is larger than 32 MiB."},
    422: {"description": "The body is not a request of this protocol, or no handler is declared for its kind."},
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
    responses=_REFUSALS,
    openapi_extra=_takes(ReconcileRequest.model_json_schema()),
)
async def reconcile(request: Request, state: State) -> Response:
    """Metacontroller's sync and finalize hook. A call starts the object's pass or joins it, and answers within a
    few seconds with the progress so far. A handler's failure is a 200 too: it is progress to store."""
    try:
        parsed = ReconcileRequest.model_validate(await read_json(request))
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        raise HTTPException(422, f"{'.'.join(map(str, problem['loc'])) or 'The body'}: {problem['msg']}.") from None
    check_object(parsed.object, "object", required=("uid", "name"))
    if state.reconcile is None:
        raise HTTPException(503, "This replica is not reconciling.", {"Retry-After": "1"})
    try:
        reply = await state.on_operator_loop(state.reconcile(parsed))
    except UnknownKindError as error:
        raise HTTPException(422, f"object: {error}.") from None
    return json_response(reply.to_wire())
