"""How a request to the API server fails."""

import re
from collections.abc import Callable
from typing import Any

# A patch that gives an object the wrong shape is answered with the whole object, which may be a Secret.
_QUOTED_OBJECT = re.compile(r'(?<=patch: )Invalid value: "[^"\\]*(?:\\.[^"\\]*)*": ')
# Refusals by RBAC and by a quota, which quote nothing of an object but its name.
_ABOUT_ACCESS = re.compile(r'\S+( "[^"]*")? is forbidden: (User "[^"]*" cannot |exceeded quota: )')


class KubeError(Exception):
    """A request to the API server has failed. Unless it is an ApiError, a write may have landed all the same."""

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
        super().__init__(self._text())

    def reword(self, message: str, cause: Callable[[str], str]) -> None:
        """Replace the message, and pass that of each cause in `details` through a function."""
        self.message = message
        self.args = (self._text(),)
        for each in self.details.get("causes") or ():
            each["message"] = cause(str(each.get("message", "")))

    def _text(self) -> str:
        return f"{self.code} {self.reason}".strip() + f": {self.message}"

    @property
    def absent(self) -> bool:
        """There is no such object. A 404 for a kind that is not served names none."""
        return self.code == 404 and bool(self.details.get("name"))

    @property
    def may_quote(self) -> bool:
        """Its message may hold values of the object that was sent."""
        about_existence = self.code in (404, 409) and "denied the request" not in self.message
        return not (about_existence or self.code == 401 or self.overloaded or _ABOUT_ACCESS.match(self.message))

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
