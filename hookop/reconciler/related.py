"""The related objects of one object's change handlers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from hookop.core.baseline import digest
from hookop.core.copying import replace
from hookop.core.declarations import Picked, Reason
from hookop.core.documents import Object
from hookop.core.picks import Pick, dump_picks
from hookop.core.snapshot import Snapshot
from hookop.errors import PermanentError
from hookop.handlers.catalog import Handler, ResourceHandlers
from hookop.handlers.declarations import BEYOND_ESSENCE, Declaration
from hookop.handlers.execution import Call, Executor
from hookop.handlers.objects import HandlerObject
from hookop.handlers.related import Choice, Picker, related_argument, stored_size
from hookop.handlers.types import Body
from hookop.protocol import RelatedRule

# For one handler. Progress has 64 KiB for all of them, and for the old values.
_MAX_PICKS_BYTES = 4 * 1024


@dataclass(frozen=True, slots=True)
class Fetched:
    """What came with a request."""

    picker: Picker
    rules: Sequence[RelatedRule]
    bodies: Sequence[Object]
    own_loop: bool = True


class Related:
    """One handler's, for one snapshot. What a function in `related=` raises is the handler's failure, if it runs."""

    def __init__(
        self, executor: Executor, target: HandlerObject, snapshot: Snapshot, fetched: Fetched, by: Sequence[Declaration]
    ) -> None:
        self._snapshot, self._fetched, self._declarations = snapshot, fetched, by
        self._choices, self.error = _ask(executor, fetched.picker, target, by)
        home = snapshot.body["metadata"].get("namespace")
        if not fetched.own_loop and home and any(each.rule.namespace != home for each in self._choices):
            # What it fetches there differs with its version, and what is missing would be taken for gone.
            self.error = PermanentError("related= picks outside the object's namespace, which Metacontroller cannot do")
        pickers = [picker for each in by for picker in each.related.values()]
        at_hand = self.error is not None or all(each.rule in fetched.rules for each in self._choices)
        self.picked = Picked(
            self._digests() if at_hand and not self.error else None,
            fetched=at_hand,
            reads_status=any(each.asks_for(BEYOND_ESSENCE) for each in pickers),
            outside=tuple(sorted(name for name in executor.shared if any(each.asks_for([name]) for each in pickers))),
        )

    def argument(self) -> dict[str, dict[str, Body]]:
        words = (word for each in self._declarations for word in each.related)
        return related_argument(self._snapshot.body, words, self._choices, self._fetched.bodies)

    def _digests(self) -> dict[Pick, str]:
        fetched, choices = self._fetched, [each._replace(field=each.field or ()) for each in self._choices]
        picks = fetched.picker.picks(choices, narrowed=fetched.own_loop)
        digests = {pick: pick.digest(fetched.bodies, self._snapshot.identity) for pick in picks}
        if stored_size(picks) <= _MAX_PICKS_BYTES:
            return digests
        kinds = {Pick(api_version=each.api_version, kind=each.kind, resource=each.resource) for each in picks}
        return {
            replace(kind, unlisted=True): digest(
                "", dump_picks({p: d for p, d in digests.items() if p.kind == kind.kind})
            )
            for kind in kinds
        }


def rules_for(executor: Executor, picker: Picker, handlers: ResourceHandlers, body: Object) -> list[RelatedRule]:
    """What the loop is to fetch for an object's change handlers, in life and in cleanup."""
    target = executor.target(handlers.resource, body)
    picking = dict.fromkeys(each for handler in handlers.changing for each in _all_pickers(handler))
    return [choice.rule for each in picking for choice in _ask(executor, picker, target, [each])[0]]


def _all_pickers(handler: Handler) -> list[Declaration]:
    return [*handler.pickers[Reason.UPDATE], *handler.pickers[Reason.DELETE]]


def _ask(
    executor: Executor, picker: Picker, target: HandlerObject, declarations: Sequence[Declaration]
) -> tuple[list[Choice], BaseException | None]:
    choices: list[Choice] = []
    for declaration in declarations:
        call = Call(executor, declaration, target)
        choices += call.consult(partial(picker.ask, declaration), "the handler's related=") or ()
        if call.filter_error:
            return [], call.filter_error
    return choices, None
