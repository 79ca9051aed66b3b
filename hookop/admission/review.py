"""The AdmissionReview envelope."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson
from fastapi import HTTPException, Request, Response

from hookop.core.documents import Object
from hookop.core.patches import Operation
from hookop.handlers.declarations import OPERATIONS
from hookop.server.budget import Claim
from hookop.server.requests import check_object, json_response, read_json

# An answer that is not read stays in memory, so it repeats no more than this. A uid has 36 characters, a label 63.
MAX_ECHO = 253


@dataclass(frozen=True, slots=True)
class Review:
    uid: str
    operation: str
    new: Object | None
    old: Object | None
    request: Object

    @classmethod
    async def read(cls, http: Request, claim: Claim) -> "Review":
        document = await read_json(http, claim)
        request = document.get("request") if isinstance(document, dict) else None
        if not isinstance(request, dict) or not isinstance(request.get("uid"), str) or len(request["uid"]) > MAX_ECHO:
            raise HTTPException(422, "The body must be an AdmissionReview with request.uid.")
        if (operation := request.get("operation")) not in OPERATIONS:
            raise HTTPException(422, f"request.operation must be one of {', '.join(OPERATIONS)}.")
        if operation in ("CREATE", "UPDATE"):
            check_object(request.get("object"), "request.object")
        if operation in ("UPDATE", "DELETE"):
            check_object(request.get("oldObject"), "request.oldObject")
        new = request.get("object") if operation != "DELETE" else None
        old = request["oldObject"] if operation in ("UPDATE", "DELETE") else None
        return cls(request["uid"], operation, new if isinstance(new, dict) else None, old, request)

    def answer(
        self, patch: Sequence[Operation] = (), warnings: Sequence[str] = (), denial: Object | None = None
    ) -> Response:
        response: dict[str, Any] = {"uid": self.uid, "allowed": denial is None}
        if denial:
            response["status"] = denial
        elif patch:
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(orjson.dumps(patch)).decode()}
        if warnings:
            response["warnings"] = warnings
        return json_response({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})


def documented(summary: str, description: str) -> dict[str, Any]:
    """The OpenAPI of a route that takes a review. Routes read it themselves, as a model would cost too much."""
    thing = {"type": "object", "required": ["metadata"], "properties": {"metadata": {"type": "object"}}}
    request = {
        "type": "object",
        "required": ["uid", "operation"],
        "properties": {
            "uid": {"type": "string", "maxLength": MAX_ECHO},
            "operation": {"enum": list(OPERATIONS)},
            "object": {"anyOf": [thing, {"type": "null"}]},
            "oldObject": {"anyOf": [thing, {"type": "null"}]},
        },
    }
    schema = {"type": "object", "required": ["request"], "properties": {"request": request}}
    database = {
        "apiVersion": "example.com/v1",
        "kind": "Database",
        "metadata": {"name": "db"},
        "spec": {"size": 1},
    }
    example = {
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "request": {"uid": "1", "operation": "CREATE", "object": database},
    }
    return {
        "summary": summary,
        "description": description,
        "tags": ["admission"],
        "responses": {
            200: {"description": "An AdmissionReview with its response."},
            400: {"description": "The body is not JSON."},
            413: {"description": "The body is larger than 32 MiB, or may take more than 224 MiB once decoded."},
            422: {"description": "The body is not an AdmissionReview."},
            503: {"description": "Other requests take up the memory for bodies."},
        },
        "openapi_extra": {
            "requestBody": {
                "required": True,
                "content": {"application/json": {"schema": schema, "example": example}},
            }
        },
    }
