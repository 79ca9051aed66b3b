"""One run of an object's sync handlers: what should exist, and what they want to read."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hookop.children.declarations import SyncHandler
from hookop.children.owned import (
    child_label,
    is_inherited,
    is_left_for,
    is_of,
    origin_key,
    origin_of,
    place_of,
    title_under,
)
from hookop.controller.pauses import Pauses
from hookop.core.annotations import is_hookop_key
from hookop.core.baseline import digest
from hookop.core.conditions import SET
from hookop.core.copying import replace
from hookop.core.documents import Object, name_under
from hookop.core.essence import scope
from hookop.core.progress import Attempts, State
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.core.sync_status import SyncStatus
from hookop.errors import PermanentError
from hookop.handlers.arguments import Lazy, copy_of
from hookop.handlers.execution import Call, Executor, Outcome
from hookop.handlers.manifests import WHEN_READY, as_dict
from hookop.handlers.objects import HandlerObject
from hookop.handlers.patches import whole_json
from hookop.handlers.related import Choice, Picker, related_argument, waiting_for
from hookop.handlers.signatures import Function
from hookop.handlers.types import Body, Children, without_bookkeeping
from hookop.protocol import LoopReport, RelatedRule

_SUCCEEDED = Attempts(state=State.SUCCEEDED)
_UNASKED = object()


@dataclass(slots=True)
class SyncResult:
    outcomes: dict[str, Attempts] = field(default_factory=dict)
    """Of the handlers whose filters match."""
    manifests: dict[str, list[Object]] = field(default_factory=dict)
    """Of those that returned a list. The children of all others stay as they are."""
    marks: dict[str, list[int]] = field(default_factory=dict)
    """Of those that returned `WHEN_READY`: how many manifests came before each."""
    patch: Object = field(default_factory=dict)
    choices: list[Choice] = field(default_factory=list)
    unasked: bool = False
    """A handler was left out, because the related objects at hand were picked by other rules than its own."""
    saw: frozenset[str] = frozenset()
    """The uids of the children that there were."""
    provisional: bool = False
    """Create handlers had yet to give their results, so the manifests may be too few or say too little."""


@dataclass(frozen=True, slots=True)
class SyncRun:
    executor: Executor
    handlers: Sequence[SyncHandler]
    snapshot: Snapshot
    target: HandlerObject
    picker: Picker
    children: Sequence[Object]
    related: Sequence[Object]
    pauses: Pauses
    awaits_results: bool = False
    waiting: Mapping[str, str] = field(default_factory=dict)
    """For the handlers that `after=` holds up, why."""

    @property
    def paused(self) -> bool:
        return self.snapshot.paused or self.pauses.since(self.snapshot.body) is not None

    async def picks(self) -> list[RelatedRule]:
        """A failure is not reported here: `result` meets it again, or finds its rules missing from these."""
        rules: list[RelatedRule] = []
        for handler in self.handlers:
            if handler.declaration.related and (call := self._matching(handler)):
                found = (await call.untraced(work=partial(self._choices_of, handler, call))).result
                rules += [each.rule for each in found or ()]
        return rules

    async def result(self, report: LoopReport) -> SyncResult:
        result = SyncResult(saw=self._uids(), provisional=self.awaits_results)
        stored, picked_by = SyncStatus.on(self.snapshot), await report.picks()
        earlier = stored.handlers if stored and stored.is_about(self.snapshot) else {}
        for handler in self.handlers:
            if self.paused:
                raise asyncio.CancelledError  # half an answer must not be collected after the pause
            if (call := self._matching(handler)) is None:
                continue
            if why := waiting_for(handler.lacks) if handler.lacks else self.waiting.get(handler.id):
                result.outcomes[handler.id] = Attempts(error=why)
                continue
            call.attempts = (before := earlier.get(handler.id)) or Attempts()
            keep, work = (
                partial(self._keep, handler, report, result),
                partial(self._ask, handler, call, picked_by, result),
            )
            outcome = await call.attempt(keep, work)
            if outcome.result is _UNASKED:
                result.outcomes[handler.id], result.unasked = Attempts(), True
                continue
            attempts = result.outcomes[handler.id] = _counted(before, outcome, call.now)
            if attempts != before or (outcome.failure and attempts is _SUCCEEDED):
                call.report(outcome)
        return result

    def is_new_to(self, result: SyncResult) -> bool:
        """Whether a child has come since, whose content a handler that reads `children` would have kept."""
        reads = any(handler.declaration.signature.asks_for(["children"]) for handler in self.handlers)
        return reads and not self._uids() <= result.saw

    def fates(self, result: SyncResult, waiting: Collection[str]) -> tuple[list[str], list[str]]:
        """The uids of the children to delete, and of those to leave as they are for now. The `waiting` prune none."""
        parent, identity = self.snapshot.body, self.snapshot.identity
        wanted = {place_of(manifest) for each in result.manifests.values() for manifest in each}
        unwanted = [c for c in self.children if place_of(c) not in wanted and self._may_go(c, result, waiting)]
        if not result.provisional:
            return [child["metadata"]["uid"] for child in unwanted], []
        inherited = [c for c in self.children if place_of(c) in wanted and is_inherited(parent, c, identity)]
        return [], [child["metadata"]["uid"] for child in (*unwanted, *inherited)]

    def _may_go(self, child: Object, result: SyncResult, waiting: Collection[str]) -> bool:
        # With no origin it only has a copy of the label, as when a handler passes its object's labels on.
        # One that an earlier parent left, and that is not returned, may be a copy or have been let go.
        parent, identity = self.snapshot.body, self.snapshot.identity
        ours = origin_of(child, identity) and not is_left_for(parent, child, identity)
        # One from a handler that has been renamed or removed may be any other's now, whether or not that one matches.
        judges = [maker] if (maker := self._maker_of(child)) else [h for h in self.handlers if h.kind_of(child)]
        agreed = judges and all(handler.id in result.manifests and handler.id not in waiting for handler in judges)
        return bool(ours and agreed) and not child["metadata"].get("deletionTimestamp")

    def _uids(self) -> frozenset[str]:
        return frozenset(child["metadata"]["uid"] for child in self.children)

    def _matching(self, handler: SyncHandler) -> Call | None:
        """Its filters see neither earlier attempts nor the sync annotation, or they could turn it on and off."""
        call = Call(self.executor, handler.declaration, self.target, seq=self.snapshot.seq)
        return call if call.matches(scope) else None

    def _maker_of(self, child: Object) -> SyncHandler | None:
        maker = origin_of(child, self.snapshot.identity).partition(":")[2]
        return next((handler for handler in self.handlers if handler.id == maker), None)

    async def _ask(self, handler: SyncHandler, call: Call, picked_by: Sequence[RelatedRule], result: SyncResult) -> Any:
        choices = await self._choices_of(handler, call)
        if any(each.rule not in picked_by for each in choices):
            return _UNASKED  # it would take an object that was never fetched for one that does not exist
        result.choices += choices

        def children() -> Children:
            own = [child for child in self.children if self._maker_of(child) in (handler, None)]
            return Children({word: self._by_name(kind, own) for word, (kind, _) in handler.children.items()})

        call.own["children"] = Lazy(children)
        words = handler.declaration.related
        call.own["related"] = Lazy(lambda: related_argument(self.snapshot.body, words, choices, self.related))
        signature = handler.declaration.signature
        returned = await call.invoke(replace(signature, fn=partial(_run_through, signature.fn)))
        return list(returned) if isinstance(returned, Iterator) else returned  # as an async function may return

    def _keep(self, handler: SyncHandler, report: LoopReport, result: SyncResult, patch: Object, returned: Any) -> None:
        report.check_patch(patch)
        result.patch = combined(result.patch, patch)
        if returned is not None and returned is not _UNASKED:
            result.manifests[handler.id] = list(self._manifests(handler, returned, result))
            if places := [at for at, each in enumerate(returned) if each is WHEN_READY]:
                result.marks[handler.id] = [at - earlier for earlier, at in enumerate(places)]

    async def _choices_of(self, handler: SyncHandler, call: Call) -> list[Choice]:
        returned = {word: await call.invoke(picker) for word, picker in handler.declaration.related.items()}
        return self.picker.choices(handler.declaration, self.snapshot.body, returned)

    def _manifests(self, handler: SyncHandler, returned: Any, result: SyncResult) -> Iterator[Object]:
        if not isinstance(returned, list | tuple):
            raise PermanentError(f"it must return a list of manifests or None, not {type(returned).__name__}")
        parent, identity = self.snapshot.body, self.snapshot.identity
        taken = {place_of(each) for manifests in result.manifests.values() for each in manifests}
        kinds = [kind for kind, _ in handler.children.values()]
        for given in whole_json([as_dict(each, kinds) for each in returned if each is not WHEN_READY]):
            manifest = handler.checked(given, parent)
            if place_of(manifest) in taken:
                raise PermanentError(f"{title_under(parent, manifest)} is returned twice")
            if not self.picker.covers(manifest):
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

    def _by_name(self, kind: Resource, bodies: Sequence[Object]) -> dict[str, Body]:
        found = (body for body in bodies if is_of(kind, body))
        return {name_under(self.snapshot.body, body): Body(copy_of(without_bookkeeping(body))) for body in found}


def _run_through(fn: Function, /, **arguments: Any) -> Any:
    """A generator's body belongs to the call: it may block, use the ownership helpers, and set `patch` as it goes."""

    async def collected(items: AsyncIterator[Any]) -> list[Any]:
        return [each async for each in items]

    returned = fn(**arguments)
    if isinstance(returned, AsyncIterator):
        return collected(returned)
    return list(returned) if isinstance(returned, Iterator) else returned


def _counted(before: Attempts | None, outcome: Outcome, now: float) -> Attempts:
    """Storing a failure causes a reconcile, so one that comes before its time is not counted again."""
    if outcome.failure is None or outcome.attempts.state is State.SUCCEEDED:
        return _SUCCEEDED
    if before is None:
        return outcome.attempts
    early = outcome.failure.delay is not None and before.waits(now)
    return before if early or before.state is outcome.attempts.state is State.FAILED else outcome.attempts


def _is_mark(key: str) -> bool:
    return is_hookop_key(key) and key.endswith(("/child", "/origin", "/parent"))


def combined(first: Object, second: Object) -> Object:
    """Two merge patches as one; unlike in `merged`, a None stays."""
    both: Object = {
        k: combined(first[k], v) for k, v in second.items() if isinstance(v, dict) and isinstance(first.get(k), dict)
    }
    if SET in first and SET in second:
        both[SET] = first[SET] + second[SET]
    return first | second | both
