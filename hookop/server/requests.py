"""Reading a request's body: bound it, then decode it."""

import asyncio
import io
from typing import Any, TypeVar

import orjson
from fastapi import HTTPException, Request, Response
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from hookop.core.documents import decode
from hookop.errors import RequestError
from hookop.server.budget import Claim

M = TypeVar("M", bound=BaseModel)

# A review holds an object twice, and JSON may spell one byte as six: 2 x 6 x etcd's 1.5 MiB, rounded up.
MAX_BODY_BYTES = 32 * 1024 * 1024
# The API server gives up on a webhook after 30 s at most, so a slower body is nobody's.
_BODY_SECONDS = 30
_CLOSE = {"Connection": "close"}


async def read_json(request: Request, claim: Claim | None) -> Any:
    """Keep the claim for as long as the document. Only a caller that may run handlers as it likes needs none."""
    body = await _read(request, claim)
    if claim:
        claim.hold_decoded(body)
    try:
        return decode(body)
    except orjson.JSONDecodeError as error:
        raise HTTPException(400, f"The body is not JSON: {error}") from None


async def _read(request: Request, claim: Claim | None) -> bytes:
    length = request.headers.get("content-length", "")
    if length.isdecimal() and int(length) > MAX_BODY_BYTES:
        raise _too_large()
    # Not a list of chunks: a client can make each one byte long.
    body = io.BytesIO()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                if (size := body.tell() + len(chunk)) > MAX_BODY_BYTES:
                    raise _too_large()
                if claim:
                    claim.hold_arrived(size)  # not what is announced, which costs the caller nothing
                body.write(chunk)
        return body.getvalue()
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "The body did not arrive.", _CLOSE) from None
    finally:
        body.close()  # a refusal's traceback may outlast the claim


def _too_large() -> HTTPException:
    return HTTPException(413, f"The body is larger than {MAX_BODY_BYTES // 2**20} MiB.", _CLOSE)


async def read_model(request: Request, model: type[M], claim: Claim | None = None) -> M:
    try:
        return model.model_validate(await read_json(request, claim))
    except ValidationError as error:
        problem = error.errors()[0]
        raise RequestError(422, f"{'.'.join(map(str, problem['loc'])) or 'The body'}: {problem['msg']}.") from None


def json_response(content: Any) -> Response:
    return Response(orjson.dumps(content), media_type="application/json")


def check_object(body: Any, where: str, required: tuple[str, ...] = ()) -> None:
    """Make sure of all that hookop takes for granted in an object from the API server."""
    metadata = body.get("metadata") if isinstance(body, dict) else None
    if not isinstance(metadata, dict):
        raise HTTPException(422, f"{where} must be an object with metadata.")
    for key in ("apiVersion", "kind"):
        if not isinstance(body.get(key) or "", str):
            raise HTTPException(422, f"{where}.{key} must be a string.")
    for key in required:
        if not (isinstance(metadata.get(key), str) and metadata[key]):
            raise HTTPException(422, f"{where}.metadata.{key} is missing.")
    for key in ("name", "namespace", "uid", "deletionTimestamp"):
        if not isinstance(metadata.get(key) or "", str):
            raise HTTPException(422, f"{where}.metadata.{key} must be a string.")
    for key in ("labels", "annotations"):
        mapping = {} if metadata.get(key) is None else metadata[key]
        if not isinstance(mapping, dict) or not all(isinstance(value, str) for value in mapping.values()):
            raise HTTPException(422, f"{where}.metadata.{key} must map strings to strings.")
    if not isinstance(metadata.get("finalizers") or [], list):
        raise HTTPException(422, f"{where}.metadata.finalizers must be a list.")
