"""`limit=`: how many calls of a function are under way, and who waits for one to end.

A run that finds no room is taken out of its plan. It stays due, so waiting takes no worker, thread or pass.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from hookop.core.planner import Run
from hookop.core.resources import Resource
from hookop.handlers.catalog import Handler
from hookop.part import Which
from hookop.reconciler.matcher import Matcher

# For a loop that cannot be woken, and in case a wake is lost.
_SOONEST, _LATEST = 0.1, 30.0


@dataclass(slots=True, eq=False)
class _Slots:
    size: int
    taken: dict[Hashable, float] = field(default_factory=dict)
    """Since when, by uid and handler."""
    waiting: OrderedDict[str, tuple[tuple[Resource, str | None, str], Callable[[], None]]] = field(
        default_factory=OrderedDict
    )
    """By uid, which object it is and how to have it reconciled."""
    usual_seconds: float = 1.0

    def call_next(self) -> None:
        """They keep their places, so one that loses its turn to a fresh edit is next again."""
        for _, wake in list(islice(self.waiting.values(), max(0, self.size - len(self.taken)))):
            wake()


class Limits:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._slots: dict[tuple[int, int], _Slots] = {}

    def __bool__(self) -> bool:
        """Whether any run has had a limit."""
        return bool(self._slots)

    def admit(
        self, runs: Sequence[Run[Handler]], matcher: Matcher, wake: Callable[[], None]
    ) -> tuple[list[Run[Handler]], float | None]:
        """The runs that have their slots now, and in how many seconds to ask again for the others."""
        uid, admitted, lacking = matcher.snapshot.uid, list[Run[Handler]](), []
        for run in runs:
            declaration = matcher.chosen(run.handler, run.reason)[0]
            # A slot is taken only for a call that starts now, so one with a limit begins a pass.
            if admitted and (declaration.limit or run.repeat is not admitted[0].repeat):
                break
            if limit := declaration.limit:
                slots = self._slots.setdefault((id(declaration.origin), limit), _Slots(limit))
                if len(slots.taken) >= limit:
                    lacking.append(slots)
                    continue
                slots.taken[uid, run.handler.id] = self._clock()
            admitted.append(run)
        waits = [] if admitted else lacking  # one that has a pass could not answer a call
        for slots in waits:
            slots.waiting.setdefault(uid, (matcher.target.key, wake))
        self.leave(uid, but=waits)
        return admitted, min((_patience(slots) for slots in waits), default=None)

    def holds(self, uid: str) -> bool:
        """Whether the object waits for a slot. Any thread may ask."""
        return any(uid in slots.waiting for slots in list(self._slots.values()))

    def leave(self, uid: str, but: Sequence[_Slots] = ()) -> None:
        """The object waits no more, so a turn that it was called for goes to the next."""
        for slots in self._slots.values():
            if uid in slots.waiting and slots not in but:
                del slots.waiting[uid]
                slots.call_next()

    def leave_all(self, which: Which) -> None:
        """Objects that are being handed over would be called for turns that they do not take."""
        for slots in self._slots.values():
            for uid in [uid for uid, (key, _) in slots.waiting.items() if which(*key)]:
                del slots.waiting[uid]
            slots.call_next()

    def release(self, uid: str, handler_id: str) -> None:
        for slots in self._slots.values():
            if (since := slots.taken.pop((uid, handler_id), None)) is not None:
                slots.usual_seconds += (self._clock() - since - slots.usual_seconds) / 4
                slots.call_next()


def _patience(slots: _Slots) -> float:
    """Half of what the whole line will take."""
    return min(max(len(slots.waiting) / slots.size * slots.usual_seconds / 2, _SOONEST), _LATEST)
