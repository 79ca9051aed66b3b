"""Calling the mutators and validators for one AdmissionReview."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fastapi import Response

from hookop.admission.review import Review
from hookop.assembly import Context
from hookop.core.conditions import resolved
from hookop.core.diff import diff
from hookop.core.documents import Object, TooDeepError, encode_within_limit, lookup, merged
from hookop.core.patches import from_merge_patch
from hookop.errors import AdmissionError, PermanentError
from hookop.handlers.arguments import Lazy, Whole, copy_of
from hookop.handlers.catalog import ResourceHandlers
from hookop.handlers.declarations import Declaration
from hookop.handlers.execution import Call
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.models import InvalidSpecError
from hookop.handlers.types import Body, Memo, without_bookkeeping
from hookop.part import Part
from hookop.server.requests import check_object
from hookop.server.state import ServerState

_SET_BY_THE_SERVER = ("managedFields", "resourceVersion", "generation")

SharedArguments = Callable[[], Coroutine[Any, Any, Mapping[str, Any]]]


@dataclass(frozen=True)
class Admission(Part):
    """What every review needs of the operator."""

    context: Context
    shared: SharedArguments
    """Gives `cache` and the indices once they are complete. Await it on the operator's loop."""
    username: str | None
    """The account that writes the bookkeeping, where it is known."""
    is_bookkeeping: Callable[[str], bool]
    """For annotations that are not hookop's own."""


class AdmissionCall:
    def __init__(
        self, state: ServerState, admission: Admission, review: Review, handlers: ResourceHandlers, headers: Object
    ) -> None:
        self._state, self._admission, self._context = state, admission, admission.context
        self._review, self._handlers, self._headers = review, handlers, headers
        self._subresource = review.request.get("subResource") or None
        self._new = review.new
        self._warnings: list[Any] = []
        self._patches: list[Object] = []

    async def answer(self, declarations: Sequence[Declaration]) -> Response:
        review = self._review
        try:
            encode_within_limit([review.old, review.new])
        except TooDeepError as error:
            return review.answer(denial={"code": 422, "message": f"The object cannot be checked: {error}"})
        if not self._context.scope.covers(self._body()) or self._is_bookkeeping():
            return review.answer()
        denial = None
        for declaration in declarations:
            wanted = declaration.webhook.subresource
            concerned = review.operation in declaration.webhook.operations and wanted in ("*", self._subresource)
            if concerned and (denial := await self._call(declaration)):
                break
        operations, body = [], review.new or {}
        for patch in self._patches:
            # The tests guard against other writers, and an object under review has none.
            operations += [each for each in from_merge_patch(body, patch) if each["op"] != "test"]
            body = merged(body, patch)
        return review.answer(operations, [_plain(warning) for warning in self._warnings], denial)

    async def _call(self, declaration: Declaration) -> Object | None:
        """The refusal, if there is one."""
        executor, old = self._context.executor, self._review.old
        if declaration.asks_for(executor.shared):
            executor = replace(executor, shared=await self._state.on_operator_loop(self._admission.shared()))
        target = executor.target(self._handlers.resource, self._body(), *filter(None, [old]), memo=self._memo)
        call = Call(executor, declaration, target, **self._arguments())
        if not call.matches():
            return None

        def keep(patch: Object, result: object) -> None:
            if patch and (declaration.kind is HandlerKind.VALIDATE or self._new is None):
                raise PermanentError("only on.mutate can patch, and not a deletion")
            if patch := resolved(self._new or {}, patch):
                self._patches.append(patch)
                self._new = merged(self._new, patch)

        work = call.execute(keep)
        # An async handler may use what startup handlers made, which belongs to the operator's loop.
        failure = (await (self._state.on_operator_loop(work) if declaration.signature.is_async else work)).failure
        return {"code": _code(failure.error), "message": _plain(failure.message)} if failure else None

    def _arguments(self) -> dict[str, Any]:
        request = self._review.request
        old, new = (each and without_bookkeeping(each) for each in (self._review.old, self._new))
        return {
            "operation": self._review.operation,
            "subresource": self._subresource,
            "dryrun": bool(request.get("dryRun")),
            "userinfo": request.get("userInfo") or {},
            "headers": self._headers,
            "warnings": self._warnings,
            "old": Whole(lambda: None if old is None else Body(copy_of(old))),
            "new": Whole(lambda: None if new is None else Body(copy_of(new))),
            "diff": Lazy(lambda: diff(copy_of(old), copy_of(new))),
        }

    def _body(self) -> Object:
        body = self._new or self._review.old or {}
        if self._review.operation == "CONNECT":  # its object is the options of an exec or a proxy
            body = body | {"metadata": {key: self._review.request.get(key) for key in ("name", "namespace")}}
            check_object(body, "request")
        return body

    @cached_property
    def _memo(self) -> Memo:
        uid = self._body()["metadata"].get("uid") if self._handlers.local else None
        return self._context.executor.memos.of(uid)

    def _is_bookkeeping(self) -> bool:
        """Else an object that was invalid before its validator came could be neither handled nor released.

        Anyone can name a field manager, so the write must also be the operator's, and change nothing else.
        """
        old, new = self._review.old, self._review.new
        ours = lookup(self._review.request, ("options", "fieldManager")) == self._context.identity.manager
        return bool(ours and self._by_the_operator() and old and new and self._substance(old) == self._substance(new))

    def _by_the_operator(self) -> bool:
        return self._admission.username in (None, lookup(self._review.request, ("userInfo", "username")))

    def _substance(self, body: Object) -> Object:
        keys = self._context.identity.keys(body)
        metadata = {key: value for key, value in body["metadata"].items() if key not in _SET_BY_THE_SERVER}
        metadata["finalizers"] = [name for name in metadata.get("finalizers") or () if name != keys.finalizer]
        annotations = metadata.get("annotations") or {}
        metadata["annotations"] = {
            key: value
            for key, value in annotations.items()
            if key not in keys.annotations and not self._admission.is_bookkeeping(key)
        }
        return body | {"metadata": metadata}


def _code(error: BaseException) -> int:
    if isinstance(error, AdmissionError) and isinstance(error.code, int):
        return error.code
    return 422 if isinstance(error, InvalidSpecError) else 500


def _plain(text: object) -> str:
    return str(text).encode(errors="backslashreplace").decode()  # JSON cannot hold a lone surrogate
