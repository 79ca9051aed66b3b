"""The names that kopf does not export, and that operators import from its private modules all the same."""

from collections.abc import Mapping
from typing import Any

from hookop.compat.progress import NoWriteStatusProgressStorage
from hookop.handlers.registry import OperatorRegistry


class APIError(Exception):
    """Operators catch these, and raise them in their tests. No handler gets one from the framework."""

    def __init__(self, payload: Any = None, *, status: int, headers: Mapping[str, str] | None = None) -> None:
        said = payload if isinstance(payload, Mapping) else {}
        super().__init__(*((said.get("message"), payload) if said else filter(None, [payload])))
        self.status, self.headers = status, headers or {}
        self.code, self.message, self.details = (said.get(key) for key in ("code", "message", "details"))


class APIClientError(APIError):
    pass


class APIServerError(APIError):
    pass


NAMES: Mapping[str, object] = {
    **{each.__name__: each for each in (APIError, APIClientError, APIServerError, NoWriteStatusProgressStorage)},
    **{
        f"API{what}Error": type(f"API{what}Error", (APIClientError,), {})
        for what in ("Unauthorized", "Forbidden", "NotFound", "Conflict", "UnprocessableEntity", "TooManyRequests")
    },
    "SmartOperatorRegistry": OperatorRegistry,  # which logs in by itself, as every one does here
}
