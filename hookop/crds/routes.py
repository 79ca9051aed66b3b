"""`POST /convert`."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response

from hookop.core.documents import Object, Path, encode_cut, lookup
from hookop.models.conversion import ConversionError, Converter
from hookop.models.definition import CONVERT_PATH
from hookop.server.budget import Claim
from hookop.server.requests import check_object, read_json
from hookop.server.state import state_of

router = APIRouter()

_HEADER = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview"}
_MAX_ECHO = 253
_REQUEST = {
    "type": "object",
    "required": ["uid", "desiredAPIVersion", "objects"],
    "properties": {
        "uid": {"type": "string", "maxLength": _MAX_ECHO},
        "desiredAPIVersion": {"type": "string", "maxLength": 2 * _MAX_ECHO},
        "objects": {"type": "array", "items": {"type": "object", "required": ["metadata"]}},
    },
}
_BODY = {
    "schema": {"type": "object", "required": ["request"], "properties": {"request": _REQUEST}},
    "example": _HEADER | {"request": {"uid": "1", "desiredAPIVersion": "example.com/v1", "objects": []}},
}


@dataclass(frozen=True, slots=True)
class Conversions:
    """They need no cluster, so they are answered from the start: the operator's own first list may depend on them."""

    converters: Sequence[Converter]
    redact: Sequence[Path]

    def convert(self, objects: Sequence[Object], api_version: str) -> list[Object]:
        by_kind: Mapping[object, Converter] = {
            (f"{each.definition.group}/{version}", each.definition.kind): each
            for each in self.converters
            for version in each.definition.models
        }
        converted = []
        for body in objects:
            converter, kind = by_kind.get((body.get("apiVersion"), body.get("kind"))), body.get("kind")
            if converter is None or converter is not by_kind.get((api_version, kind)):
                pair = f"{kind} from {body.get('apiVersion')} to {api_version}"
                raise ConversionError(f"this release of the operator does not convert {pair:.{_MAX_ECHO}}")
            converted.append(converter.object(body, api_version.rpartition("/")[2], self.redact))
        return converted


@router.post(
    CONVERT_PATH,
    summary="Convert objects between versions",
    description="Called by the API server. It runs the `on.convert` functions on what it is sent, and reads nothing.",
    tags=["admission"],
    responses={
        200: {"description": "A ConversionReview with its response."},
        400: {"description": "The body is not JSON."},
        413: {"description": "The body is larger than 32 MiB, or may take more than 224 MiB once decoded."},
        422: {"description": "The body is not a ConversionReview."},
        503: {"description": "Other requests take up the memory for bodies."},
    },
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": _BODY}}},
)
async def convert(request: Request) -> Response:
    state = state_of(request)
    with Claim(state.budget) as claim:
        uid, api_version, objects = _read(await read_json(request, claim))
        response: Object = {"uid": uid}
        try:
            converted = await asyncio.to_thread(state.service(Conversions).convert, objects, api_version)
            response |= {"result": {"status": "Success"}, "convertedObjects": converted}
        except ConversionError as error:
            response |= {"result": {"status": "Failure", "message": str(error)}}
        return Response(encode_cut(_HEADER | {"response": response}), media_type="application/json")


def _read(document: Any) -> tuple[str, str, list[Object]]:
    uid, api_version, objects = (lookup(document, ("request", key)) for key in _REQUEST["required"])
    if not (isinstance(uid, str) and len(uid) <= _MAX_ECHO and isinstance(objects, list)):
        raise HTTPException(422, "The body must be a ConversionReview with request.uid and request.objects.")
    if not (isinstance(api_version, str) and len(api_version) <= 2 * _MAX_ECHO):
        raise HTTPException(422, "request.desiredAPIVersion must be a group and a version.")
    for body in objects:
        check_object(body, "request.objects[]")
    return uid, api_version, objects
