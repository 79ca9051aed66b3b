"""Access is the cluster's own: a TokenReview says who is calling, a SubjectAccessReview what they may do."""

import hashlib
import hmac
import time
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from hookop.core.documents import Object
from hookop.core.lru import LRU
from hookop.kube import access
from hookop.kube.access import Permission
from hookop.kube.errors import KubeError
from hookop.logs import log
from hookop.server.shared_calls import SharedCalls
from hookop.server.state import State, state_of

T = TypeVar("T")

# How long a revoked token or permission may go on working; the API server's own caches keep as long.
_CACHE_SECONDS = 10
_CACHE_SIZE = 4096

_bearer = HTTPBearer(
    auto_error=False,
    scheme_name="KubernetesToken",
    description="For example from `kubectl create token NAME`.",
)


class Reviews:
    """Recent answers of the API server. A question that is on its way is not asked again."""

    def __init__(self) -> None:
        self._answers: LRU[object, tuple[float, Any]] = LRU(_CACHE_SIZE)
        self._asking = SharedCalls()

    async def ask(self, key: Hashable, question: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if (known := self._answers.get(key)) is None or known[0] < time.monotonic():
            return await self._asking.join(key, lambda: self._ask_anew(key, question))
        answer: T = known[1]
        return answer

    async def _ask_anew(self, key: Hashable, question: Callable[[], Coroutine[Any, Any, T]]) -> T:
        expires = time.monotonic() + _CACHE_SECONDS
        try:
            answer = await question()
        except KubeError as error:
            log.warning("Refusing a request, as its access cannot be reviewed: %s", error)
            raise HTTPException(503, "Access cannot be reviewed now; the operator's log says why.") from None
        self._answers[key] = expires, answer
        return answer


@dataclass(frozen=True, slots=True)
class Caller:
    user: Object
    _fingerprint: bytes
    _request: Request

    @property
    def reviews(self) -> Reviews:
        return _reviews(self._request)

    async def may(self, permission: Permission) -> bool:
        client, key = state_of(self._request).client, (self._fingerprint, permission)
        return await self.reviews.ask(key, lambda: access.allows(client, self.user, permission))

    async def require(self, permission: Permission) -> None:
        if not await self.may(permission):
            raise HTTPException(403, f"{self.user.get('username')} may not {permission}.")


async def _token(credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]) -> str:
    if credentials is None:
        raise _unauthorized("Send a token: `Authorization: Bearer ...`.")
    return credentials.credentials


Token = Annotated[str, Depends(_token)]


async def authenticated(request: Request, token: Token) -> Caller:
    client, fingerprint = state_of(request).client, hashlib.sha256(token.encode()).digest()
    user = await _reviews(request).ask(fingerprint, lambda: access.authenticate(client, token))
    if user is None:
        raise _unauthorized("The cluster does not know this token.")
    return Caller(user, fingerprint, request)


Authenticated = Annotated[Caller, Depends(authenticated)]


async def watch_loop(request: Request, state: State, token: Token) -> None:
    """A caller that may run handlers on its own input: it has the shared token, or RBAC lets it post here."""
    if state.reconcile_token_file:
        try:
            shared = state.reconcile_token_file.read_bytes().strip()  # each time, so that it can be rotated
        except OSError as error:
            log.warning("Cannot read the reconcile token: %s", error)
        else:
            if shared and hmac.compare_digest(shared, token.encode()):
                return
    caller = await authenticated(request, token)
    await caller.require(Permission("post", path=request.url.path))


def _reviews(request: Request) -> Reviews:
    reviews: Reviews = request.app.state.reviews
    return reviews


def _unauthorized(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
