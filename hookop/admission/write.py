"""One write under review, as its mutators and validators see it and change it."""

from typing import Any

from hookop.admission.review import Review
from hookop.core.conditions import resolved
from hookop.core.diff import diff
from hookop.core.documents import Object, merged
from hookop.errors import PermanentError
from hookop.handlers.arguments import Lazy, Whole, copy_of
from hookop.handlers.declarations import Declaration
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.types import Body, without_bookkeeping
from hookop.server.requests import check_object


class Write:
    def __init__(self, review: Review, headers: Object, peer: Object | None = None) -> None:
        self._peer = peer or {}
        self._review, self._headers, self._new = review, headers, review.new
        self._subresource = review.request.get("subResource") or None
        self.warnings: list[Any] = []
        self.patches: list[Object] = []

    def concerns(self, declaration: Declaration) -> bool:
        webhook = declaration.webhook
        return self._review.operation in webhook.operations and webhook.subresource in ("*", self._subresource)

    def keep(self, declaration: Declaration, patch: Object, result: object) -> None:
        if patch and (declaration.kind is HandlerKind.VALIDATE or self._new is None):
            raise PermanentError("only on.mutate can patch, and not a deletion")
        if patch := resolved(self._new or {}, patch):
            self.patches.append(patch)
            self._new = merged(self._new, patch)

    def arguments(self) -> dict[str, Any]:
        request = self._review.request
        old, new = (each and without_bookkeeping(each) for each in (self._review.old, self._new))
        return {
            "operation": self._review.operation,
            "subresource": self._subresource,
            "dryrun": bool(request.get("dryRun")),
            "userinfo": request.get("userInfo") or {},
            "headers": self._headers,
            "sslpeer": Lazy(lambda: dict(self._peer)),
            "warnings": self.warnings,
            "old": Whole(lambda: None if old is None else Body(copy_of(old))),
            "new": Whole(lambda: None if new is None else Body(copy_of(new))),
            "diff": Lazy(lambda: diff(copy_of(old), copy_of(new))),
        }

    def body(self) -> Object:
        body = self._new or self._review.old or {}
        if self._review.operation == "CONNECT":  # its object is the options of an exec or a proxy
            body = body | {"metadata": {key: self._review.request.get(key) for key in ("name", "namespace")}}
            check_object(body, "request")
        return body
