"""Putting one AdmissionReview before its handlers."""

import copy
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from fastapi import Response

from hookop.admission.review import Review
from hookop.core.diff import diff
from hookop.core.documents import Object, TooDeepError, encode_within_limit, lookup, merged
from hookop.core.essence import parse_field
from hookop.core.patches import from_merge_patch
from hookop.core.progress import Attempts
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.errors import PermanentError, TemporaryError
from hookop.handlers.admission import AdmissionError
from hookop.handlers.arguments import Arguments, Environment, HandlerObject, Lazy, copy_of
from hookop.handlers.declarations import Declaration, HandlerKind
from hookop.handlers.execution import OwnThreads, attempt_arguments, invoke, is_own_failure
from hookop.handlers.models import InvalidSpecError
from hookop.handlers.types import Body, Memo, Patch, without_bookkeeping
from hookop.reconciler.outbox import own_patch
from hookop.server.requests import check_object
from hookop.server.state import ServerState

_SET_BY_THE_SERVER = ("managedFields", "resourceVersion", "generation")


class AdmissionCall:
    def __init__(self, state: ServerState, review: Review, resource: Resource, headers: Mapping[str, str]) -> None:
        self._state, self._review, self._resource, self._headers = state, review, resource, headers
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
        if not self._state.environment.covers(self._body()) or self._is_bookkeeping():
            return review.answer()
        denial = None
        for declaration in declarations:
            wanted = declaration.options.get("subresource")
            concerned = review.operation in declaration.operations and wanted in ("*", self._subresource)
            if concerned and (denial := await self._hear(declaration)):
                break
        operations, body = [], review.new or {}
        for patch in self._patches:
            # The tests guard against other writers, and an object under review has none.
            operations += [each for each in from_merge_patch(body, patch) if each["op"] != "test"]
            body = merged(body, patch)
        return review.answer(operations, [_plain(warning) for warning in self._warnings], denial)

    async def _hear(self, declaration: Declaration) -> Object | None:
        """The refusal, if there is one."""
        body, patch = self._body(), Patch()
        subject = HandlerObject(body, self._resource, lambda: self._memo, self._redact(body))
        logger = subject.logger(handler=declaration.id, reason=declaration.kind)
        try:
            arguments = Arguments(await self._environment(declaration), subject, **self._arguments(declaration))
            arguments = arguments.but(patch=patch, logger=logger)
            if not declaration.matches(arguments):
                return None
            call = invoke(declaration.signature, arguments)
            # An async handler may use what startup handlers made, which belongs to the operator's loop.
            await (self._state.on_operator_loop(call) if declaration.signature.is_async else call)
            if content := own_patch(patch):
                if declaration.kind is HandlerKind.VALIDATE or self._new is None:
                    raise PermanentError("only on.mutate can patch, and not a deletion")
                self._patches.append(content)
                self._new = merged(self._new, content)
        except BaseException as error:
            if not is_own_failure(error):
                raise
            if isinstance(error, PermanentError | TemporaryError):
                message = subject.scrub(str(error) or type(error).__name__)
                logger.info("Refused a %s: %s", self._review.operation, message)
            else:
                message = subject.scrub(f"{type(error).__name__}: {error}")
                logger.error("Refused a %s, since it failed: %s", self._review.operation, message, exc_info=error)
            return {"code": _code(error), "message": _plain(message)}
        return None

    def _arguments(self, declaration: Declaration) -> dict[str, Any]:
        request = self._review.request
        old, new = (each and without_bookkeeping(each) for each in (self._review.old, self._new))
        return {
            "param": declaration.param,
            "operation": self._review.operation,
            "subresource": self._subresource,
            "dryrun": bool(request.get("dryRun")),
            "userinfo": request.get("userInfo") or {},
            "headers": self._headers,
            "warnings": self._warnings,
            "old": Lazy(lambda: None if old is None else Body(copy_of(old))),
            "new": Lazy(lambda: None if new is None else Body(copy_of(new))),
            "diff": Lazy(lambda: diff(copy_of(old), copy_of(new))),
            **attempt_arguments(Attempts(), time.time()),
        }

    async def _environment(self, declaration: Declaration) -> Environment:
        # A write must not wait for the handlers' pool: the handlers in it may be waiting for that write.
        environment = replace(self._state.environment, executor=OwnThreads())
        if environment.current_shared and declaration.asks_for(environment.shared):
            environment.shared = await self._state.on_operator_loop(environment.current_shared())
        return environment

    def _body(self) -> Object:
        body = self._new or self._review.old or {}
        if self._review.operation == "CONNECT":  # its object is the options of an exec or a proxy
            body = body | {"metadata": {key: self._review.request.get(key) for key in ("name", "namespace")}}
            check_object(body, "request")
        return body

    @cached_property
    def _memo(self) -> Memo:
        environment = self._state.environment
        kept = environment.memos.get(self._body()["metadata"].get("uid") or "")
        return copy.copy(environment.memo) if kept is None else kept

    def _redact(self, body: Object) -> Sequence[tuple[str, ...]]:
        paths = [parse_field(path) for path in self._state.environment.settings.persistence.redact]
        return Snapshot(body | {"metadata": {"uid": ""}}, self._state.identity, paths).redact

    def _is_bookkeeping(self) -> bool:
        """Else an object that was invalid before its validator came could be neither handled nor released.

        Anyone can name a field manager, so the write must also be the operator's, and change nothing else.
        """
        old, new = self._review.old, self._review.new
        ours = lookup(self._review.request, ("options", "fieldManager")) == self._state.identity.manager
        return bool(ours and self._by_the_operator() and old and new and self._substance(old) == self._substance(new))

    def _by_the_operator(self) -> bool:
        return self._state.username in (None, lookup(self._review.request, ("userInfo", "username")))

    def _substance(self, body: Object) -> Object:
        keys = self._state.identity.keys(body)
        metadata = {key: value for key, value in body["metadata"].items() if key not in _SET_BY_THE_SERVER}
        metadata["finalizers"] = [name for name in metadata.get("finalizers") or () if name != keys.finalizer]
        annotations = metadata.get("annotations") or {}
        metadata["annotations"] = {
            key: value
            for key, value in annotations.items()
            if key not in keys.annotations and not self._state.also_bookkeeping(key)
        }
        return body | {"metadata": metadata}


def _code(error: BaseException) -> int:
    if isinstance(error, AdmissionError) and isinstance(error.code, int):
        return error.code
    return 422 if isinstance(error, InvalidSpecError) else 500


def _plain(text: object) -> str:
    return str(text).encode(errors="backslashreplace").decode()  # JSON cannot hold a lone surrogate
