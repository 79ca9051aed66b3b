"""Calling the mutators and validators for one AdmissionReview."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from fastapi import Response

from hookop.admission.review import Review
from hookop.admission.write import Write
from hookop.assembly import Context
from hookop.core.copying import replace
from hookop.core.documents import Object, TooDeepError, encode_within_limit, lookup, merged
from hookop.core.patches import from_merge_patch
from hookop.errors import AdmissionError
from hookop.handlers.catalog import ResourceHandlers
from hookop.handlers.declarations import Declaration
from hookop.handlers.execution import Call
from hookop.handlers.models import InvalidSpecError
from hookop.handlers.types import Memo
from hookop.part import Part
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
        self, state: ServerState, admission: Admission, review: Review, handlers: ResourceHandlers, write: Write
    ) -> None:
        self._state, self._admission, self._context = state, admission, admission.context
        self._review, self._handlers, self._write = review, handlers, write

    async def answer(self, declarations: Sequence[Declaration]) -> Response:
        review = self._review
        try:
            encode_within_limit([review.old, review.new])
        except TooDeepError as error:
            return review.answer(denial={"code": 422, "message": f"The object cannot be checked: {error}"})
        if not self._context.scope.covers(self._write.body()) or self._is_bookkeeping():
            return review.answer()
        denial = None
        for declaration in declarations:
            if self._write.concerns(declaration) and (denial := await self._call(declaration)):
                break
        operations, body = [], review.new or {}
        for patch in self._write.patches:
            # The tests guard against other writers, and an object under review has none.
            operations += [each for each in from_merge_patch(body, patch) if each["op"] != "test"]
            body = merged(body, patch)
        return review.answer(operations, [_plain(warning) for warning in self._write.warnings], denial)

    async def _call(self, declaration: Declaration) -> Object | None:
        """The refusal, if there is one."""
        executor, old = self._context.executor, self._review.old
        if declaration.asks_for(executor.shared):
            executor = replace(executor, shared=await self._state.on_operator_loop(self._admission.shared()))
        target = executor.target(self._handlers.resource, self._write.body(), *filter(None, [old]), memo=self._memo)
        call = Call(executor, declaration, target, **self._write.arguments())
        if not call.matches():
            return None

        work = call.execute(partial(self._write.keep, declaration))
        # An async handler may use what startup handlers made, which belongs to the operator's loop.
        failure = (await (self._state.on_operator_loop(work) if declaration.signature.is_async else work)).failure
        return {"code": _code(failure.error), "message": _plain(failure.message)} if failure else None

    @cached_property
    def _memo(self) -> Memo:
        uid = self._write.body()["metadata"].get("uid") if self._handlers.local else None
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
