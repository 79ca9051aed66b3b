"""Asking one object's sync handlers what should exist, and what they want to read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from hookop.children.declarations import SyncHandler
from hookop.children.owned import child_label, is_of, name_under, origin_key, origin_of, place_of, title_under
from hookop.core import retries
from hookop.core.annotations import is_hookop_key
from hookop.core.baseline import ANY_KEY, digest
from hookop.core.documents import Object
from hookop.core.progress import Attempts, State
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.core.sync_status import SyncStatus
from hookop.errors import PermanentError
from hookop.handlers.arguments import Arguments, HandlerObject, Lazy, copy_of
from hookop.handlers.execution import Failure, invoke, is_own_failure
from hookop.handlers.observer import Attempt
from hookop.handlers.types import Body, Memo, Patch, without_bookkeeping
from hookop.logs import ObjectLogger
from hookop.protocol import RelatedRule
from hookop.reconciler.outbox import own_patch, result_patch
from hookop.reconciler.passes import Services

SUCCEEDED = Attempts(state=State.SUCCEEDED)
# Each counted failure is a write, so a delay of zero would be a hot loop.
_SOONEST_RETRY = 0.1
_SECRET_VALUES = (("data", ANY_KEY),)


@dataclass(slots=True)
class SyncResult:
    outcomes: dict[str, Attempts] = field(default_factory=dict)
    """Of the handlers whose filters match."""
    manifests: dict[str, list[Object]] = field(default_factory=dict)
    """Of those that returned a list. The children of all others stay as they are."""
    patch: Object = field(default_factory=dict)
    unasked: bool = False
    """A handler was left out, because the related objects at hand were picked by other rules than its own."""


class FamilySubject(HandlerObject):
    """Also keeps the values of the Secrets among its children and related objects out of logs and errors."""

    def __init__(self, snapshot: Snapshot, resource: Resource, memo: Callable[[], Memo], kin: Sequence[Object]) -> None:
        secrets = [body for body in kin if (body["apiVersion"], body["kind"]) == ("v1", "Secret")]
        super().__init__(snapshot.body, resource, memo, snapshot.redact)
        self._others = [HandlerObject(body, resource, memo, _SECRET_VALUES) for body in secrets]

    def logger(self, **fields: Any) -> ObjectLogger:
        return ObjectLogger(self.body, self.scrub if self.redact or self._others else None, **fields)

    def scrub(self, text: str) -> str:
        for other in self._others:
            text = other.scrub(text)
        return super().scrub(text)


@dataclass(slots=True)
class SyncRun:
    services: Services
    handlers: Sequence[SyncHandler]
    snapshot: Snapshot
    subject: HandlerObject
    covers: Callable[[Object], bool]
    """Whether an object lies in the namespaces that are watched."""
    children: Sequence[Object] = ()
    related: Sequence[Object] = ()
    metadata_only: bool = False
    picked_by: Sequence[RelatedRule] = ()

    async def rules(self) -> list[RelatedRule]:
        rules: list[RelatedRule] = []
        for handler in self.handlers:
            try:
                if self._matches(handler):
                    rules += [rule for each in (await self._rules_of(handler)).values() for rule in each]
            except BaseException as error:  # `answer` reports it, or finds its rules missing from these
                if not is_own_failure(error):
                    raise
        return rules

    async def answer(self) -> SyncResult:
        answer, stored = SyncResult(), SyncStatus.on(self.snapshot)
        before = stored.handlers if stored and stored.is_about(self.snapshot) else {}
        for handler in self.handlers:
            await self._ask(handler, before.get(handler.id), answer)
        return answer

    def maker_of(self, child: Object) -> SyncHandler | None:
        maker = origin_of(child, self.snapshot.identity).partition(":")[2]
        return next((handler for handler in self.handlers if handler.id == maker), None)

    async def _ask(self, handler: SyncHandler, before: Attempts | None, answer: SyncResult) -> None:
        began, patch, failure = self.services.clock(), Patch(), None
        try:
            if not self._matches(handler):
                return
            rules = await self._rules_of(handler)
            if any(rule not in self.picked_by for each in rules.values() for rule in each):
                answer.outcomes[handler.id], answer.unasked = Attempts(), True
                return  # it would take an object that was never fetched for one that does not exist
            try:
                result = await self._call(handler, rules, patch, before.failures if before else 0)
            finally:  # one that fails may still say why in its patch
                answer.patch = _combined(answer.patch, self._checked_patch(patch))
            if result is not None:
                answer.manifests[handler.id] = list(self._manifests(handler, result, answer))
        except BaseException as error:
            if not is_own_failure(error):
                raise
            default_backoff = self.services.environment.settings.execution.default_backoff
            failure = Failure.of(error, handler.declaration.policy, default_backoff)
        outcome = answer.outcomes[handler.id] = self._outcome(before, failure)
        if outcome != before:
            self._report(handler, outcome, failure, self.services.clock() - began)

    def _outcome(self, before: Attempts | None, failure: Failure | None) -> Attempts:
        """Storing a failure causes a reconcile, so one that comes before its time is not counted again."""
        if failure is None:
            return SUCCEEDED
        now = self.services.clock()
        if before and (before.state is State.FAILED if failure.delay is None else before.waits(now)):
            return before
        attempts = retries.begun(before or Attempts(), now)
        delay = None if failure.delay is None else max(failure.delay, _SOONEST_RETRY)
        return retries.failed(attempts, self.subject.scrub(failure.message), delay, retries.Limits(), now)

    def _report(self, handler: SyncHandler, outcome: Attempts, failure: Failure | None, seconds: float) -> None:
        logger = self.subject.logger(handler=handler.id, seq=self.snapshot.seq, reason="sync", outcome=outcome.state)
        if failure is None:
            logger.info("Succeeded in %.3fs", seconds)
        elif failure.delay is None:
            logger.error("Failed, and its children stay as they are: %s", outcome.error)
        else:
            log = logger.error if failure.unexpected else logger.warning
            log("Next try in %.3gs: %s", failure.delay, outcome.error, exc_info=failure.unexpected)
        attempt = Attempt(
            self.subject.resource, self.snapshot.body, handler.id, "sync", self.snapshot.seq, seconds, outcome
        )
        self.services.observer.attempted(attempt)

    def _matches(self, handler: SyncHandler) -> bool:
        rule, path, arguments = handler.declaration.filter, handler.declaration.path, self._arguments(handler)
        return (not path or rule.holds(self.snapshot.view(path).value, arguments)) and rule.selects(arguments)

    async def _call(
        self, handler: SyncHandler, rules: Mapping[str, list[RelatedRule]], patch: Patch, retry: int
    ) -> Any:
        own = [child for child in self.children if self.maker_of(child) in (handler, None)]

        def children() -> Object:
            return {word: self._by_name(kind, own) for word, (kind, _) in handler.children.items()}

        def related() -> Object:
            return {
                word: self._by_name(
                    kind, [b for b in self.related if any(r.selects(b["metadata"]) for r in rules[word])]
                )
                for word, (kind, _) in handler.related.items()
            }

        arguments = self._arguments(handler).but(
            children=Lazy(children), related=Lazy(related), patch=patch, retry=retry
        )
        return await invoke(handler.declaration.signature, arguments)

    async def _rules_of(self, handler: SyncHandler) -> dict[str, list[RelatedRule]]:
        rules: dict[str, list[RelatedRule]] = {}
        for word, (kind, picker) in handler.related.items():
            picked = await invoke(picker, self._arguments(handler))
            picks = picked if isinstance(picked, list | tuple | set) else [picked]
            rules[word] = [self._rule(word, kind, pick) for pick in picks if not _is_nothing(pick)]
        return rules

    def _rule(self, word: str, kind: Resource, pick: Any) -> RelatedRule:
        if not isinstance(pick, str | Mapping):
            raise PermanentError(f"related {word}: give a name or a mapping, not {type(pick).__name__}")
        fields = {"names": [pick]} if isinstance(pick, str) else dict(pick)
        namespace = fields.pop("namespace", self.snapshot.body["metadata"].get("namespace"))
        fixed = {
            "apiVersion": kind.api_version,
            "resource": kind.plural,
            "namespace": namespace if kind.namespaced else None,
        }
        try:
            rule = RelatedRule.model_validate(fields | fixed)
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            raise PermanentError(f"related {word}: {' '.join([*map(str, problem['loc']), problem['msg']])}") from None
        if not self.covers({"metadata": {"namespace": rule.namespace}}):
            raise PermanentError(f"related {word}: the operator does not watch the namespace {rule.namespace}")
        return rule

    def _manifests(self, handler: SyncHandler, result: Any, answer: SyncResult) -> Iterator[Object]:
        if not isinstance(result, list | tuple | Iterator):
            raise PermanentError(f"it must return a list of manifests or None, not {type(result).__name__}")
        parent, identity = self.snapshot.body, self.snapshot.identity
        taken = {place_of(each) for manifests in answer.manifests.values() for each in manifests}
        for given in result_patch("", list(result))["status"][""]:
            manifest = handler.checked(given, parent)
            if place_of(manifest) in taken:
                raise PermanentError(f"{title_under(parent, manifest)} is returned twice")
            if not self.covers(manifest):
                raise PermanentError(
                    f"{title_under(parent, manifest)} is in a namespace that the operator does not watch"
                )
            taken.add(place_of(manifest))
            metadata = manifest["metadata"]
            for section in ("labels", "annotations"):  # a parent that is itself a child must not pass its marks on
                metadata[section] = {k: v for k, v in metadata.get(section, {}).items() if not _is_mark(k)}
            metadata["annotations"][origin_key(identity)] = f"{digest(self.snapshot.uid, manifest)}:{handler.id}"
            metadata["labels"][child_label(identity)] = "true"
            yield manifest

    def _checked_patch(self, patch: Patch) -> Object:
        content = own_patch(patch)
        beyond = content.keys() - {"status", "metadata"} or content.get("metadata", {}).keys() - {
            "labels",
            "annotations",
        }
        if self.metadata_only and beyond:
            raise PermanentError(
                f"its patch sets {min(beyond)}, but Metacontroller stores only status, labels and annotations"
            )
        return content

    def _by_name(self, kind: Resource, bodies: Sequence[Object]) -> dict[str, Body]:
        found = (body for body in bodies if is_of(kind, body))
        return {name_under(self.snapshot.body, body): Body(copy_of(without_bookkeeping(body))) for body in found}

    def _arguments(self, handler: SyncHandler) -> Arguments:
        seq = self.snapshot.seq
        logger = Lazy(lambda: self.subject.logger(handler=handler.id, seq=seq, reason="sync"))
        return Arguments(
            self.services.environment, self.subject, param=handler.declaration.param, seq=seq, logger=logger
        )


def _is_nothing(pick: Any) -> bool:
    """To Metacontroller an empty list of names would mean every object."""
    return pick in (None, "") or (isinstance(pick, Mapping) and "names" in pick and not pick["names"])


def _is_mark(key: str) -> bool:
    return is_hookop_key(key) and key.endswith(("/child", "/origin"))


def _combined(first: Object, second: Object) -> Object:
    """Two merge patches as one; unlike in `merged`, a None stays."""
    both = {
        k: _combined(first[k], v) for k, v in second.items() if isinstance(v, dict) and isinstance(first.get(k), dict)
    }
    return first | second | both
