"""Every refusal is `{"detail": "a sentence that names the cause"}`."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import Field

from hookop.errors import RequestError
from hookop.kube.errors import ApiError, KubeError
from hookop.protocol import Model
from hookop.server.requests import json_response

_MEANINGS = {
    400: "The body is not JSON.",
    401: "No token, or one that the cluster does not know.",
    403: "RBAC does not let the caller do this.",
    404: "No such resource or object, or a namespace that the operator does not watch.",
    409: "The object's progress is unreadable, or the API server will not take the trigger or the pause.",
    410: "The continue token has expired.",
    413: "The body is larger than 32 MiB, or may take more than 224 MiB once decoded.",
    422: "A parameter is wrong, or names a handler that does not exist.",
    503: "The operator is starting or busy, access cannot be reviewed, or the API server fails the operator.",
}


class Refusal(Model):
    detail: str = Field(examples=["There is no Database 'orders' in namespace default."])


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"description": _MEANINGS[status], "model": Refusal} for status in statuses}


def explain_refusals(app: FastAPI) -> None:
    @app.exception_handler(RequestError)
    async def refused(request: Request, error: RequestError) -> Response:
        return _refusal(error.status, str(error))

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        problems = (f"{each['loc'][1]}={each.get('input')!r:.100}: {each['msg']}." for each in error.errors())
        return _refusal(422, " ".join(problems))

    @app.exception_handler(KubeError)
    async def failed(request: Request, error: KubeError) -> Response:
        if not isinstance(error, ApiError):
            return _refusal(503, "The operator cannot reach the API server.")
        # Not its message: that may quote the object, which may be a Secret.
        answer = f"The API server answered the operator with {error.code} {error.reason}".strip()
        return _refusal(409 if request.method == "POST" and error.code in (400, 413, 422) else 503, f"{answer}.")


def _refusal(status: int, detail: str) -> Response:
    response = json_response({"detail": detail.encode(errors="backslashreplace").decode()})
    response.status_code = status
    return response
