"""How a request to the API server fails."""

import re
from typing import Any

# A patch that gives an object the wrong shape is answered with the whole object, which may be a Secret.
_QUOTED_OBJECT = re.compile(r'(?<=patch: )Invalid value: "[^"\\]*(?:\\.[^"\\]*)*": ')


class KubeError(Exception):
    retry_after: float | None = None


class UnreachableError(KubeError):
    """No answer came. A write may have landed, or may yet."""


class SilenceError(UnreachableError):
    pass


class ApiError(KubeError):
    """The API server refused a request. `code` is the HTTP status, and `message` says why."""

    def __init__(self, code: int, status: Any, retry_after: float | None = None) -> None:
        status = status if isinstance(status, dict) else {}
        self.code = code
        self.reason = str(status.get("reason") or "")
        self.message = _QUOTED_OBJECT.sub("", str(status.get("message") or "no message")).strip()
        self.details: dict[str, Any] = status.get("details") or {}
        self.retry_after = retry_after or self.details.get("retryAfterSeconds")
        super().__init__(f"{code} {self.reason}".strip() + f": {self.message}")

    @property
    def outdated(self) -> bool:
        """The object has gone or changed. A JSON patch's failed test is a 422 that names no cause."""
        return self.code in (404, 409) or (self.code == 422 and not self.details.get("causes"))

    @property
    def transient(self) -> bool:
        """The server's trouble rather than the request's."""
        return self.code in (408, 429) or self.code >= 500

    @property
    def overloaded(self) -> bool:
        """A 429 for the client as a whole. A kind whose cache is starting, or a webhook's denial, is another matter."""
        return self.code == 429 and "initializing" not in self.message and "denied the request" not in self.message

    passing = transient
