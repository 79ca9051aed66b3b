"""The part of the verdict that is about handlers' inputs (rules 14 and 15)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hookop.core.churn import UNRECORDED
from hookop.core.copying import replace
from hookop.core.declarations import Declared, Dependencies
from hookop.core.inputs import NO_INPUTS, Inputs, result_digests
from hookop.core.knowledge import Knowledge
from hookop.core.progress import Progress, Record, State
from hookop.core.records import counted, input_news
from hookop.core.snapshot import Snapshot
from hookop.core.status import HandlerState, HandlerStatus

WAITS_FOR = "it waits for "
_UNASKED = "its related objects have yet to be picked for the object as it now stands"
_DONE = (HandlerState.SUCCEEDED, HandlerState.IDLE)


@dataclass(frozen=True, slots=True)
class InputCheck:
    """Compares records' inputs with the present ones, as far as one reader can know them."""

    snapshot: Snapshot
    progress: Progress
    declared: Sequence[Declared] | None
    known: Knowledge

    def news(self, key: str, record: Record) -> str | None:
        """Which input makes the handler due."""
        depends = self._depends(key, record)
        if depends is None:
            return None
        was, view = record.inputs or NO_INPUTS, self.snapshot.view(record.path, key)
        now: Inputs | None = Inputs(
            revision=depends.revision,
            results=result_digests(self.snapshot, depends.after),
            related=was.related and self.known.now(was.related),
            picked_for=was.picked_for if depends.has_related else None,
        )
        if now and not self.snapshot.terminating:
            now = counted(record, view, now)
        if news := input_news(record, now, created=self.progress.created):
            return news
        follows = now and (record.base or record.owes_create or self.snapshot.terminating)
        unasked = follows and depends.has_related and not (was.picked_for and was.picked_for.holds(self.snapshot))
        return _UNASKED if unasked else None

    def with_waits(self, handlers: Sequence[HandlerStatus]) -> Iterator[HandlerStatus]:
        """Says of each pending handler whom it waits for."""
        by_id = {each.id: each for each in handlers}
        for each in handlers:
            depends = self._depends(each.id, each.record) if each.state is HandlerState.PENDING else None
            note = depends and waiting_note(depends.waits_for, by_id)
            yield replace(each, due_because=note) if note else each

    def unchecked(self, handlers: Sequence[HandlerStatus]) -> Iterator[str]:
        for each in handlers:
            if not (inputs := each.record.inputs) or each.state not in _DONE:
                continue
            if inputs.revision and self.declared is None:
                yield f"Whether the operator still has revision {inputs.revision} of {each.id}: only it can tell."
            if (basis := inputs.picked_for) and basis.outside:
                yield f"Whether {each.id} still picks the same objects: it reads {', '.join(basis.outside)}."
            if basis and basis.status == UNRECORDED:
                yield f"Whether {each.id} still picks the same objects: it reads status, which changes too often."
            yield from self.known.unchecked(inputs.related or {})

    def _depends(self, key: str, record: Record) -> Dependencies | None:
        """As the operator declares them, or else as they were recorded."""
        if self.snapshot.terminating:
            if record.attempts.state is State.SUCCEEDED:
                return None
        elif key not in self.progress.handlers or self.progress.resumes.get(key) is record:
            return None
        for handler in self.declared or ():
            if handler.id == key:
                return handler.cleanup_depends if self.snapshot.terminating else handler.depends
        if (was := record.inputs) is None:
            return None
        after = tuple(was.results)
        return Dependencies(revision=was.revision, after=after, waits_for=after, has_related=bool(was.picked_for))


def waiting_note(ids: Sequence[str], handlers: Mapping[str, HandlerStatus]) -> str | None:
    """Which of these handlers hold up one that comes after them; None if none does."""
    notes = []
    for each in filter(None, map(handlers.get, ids)):
        if each.state is HandlerState.SKIPPED:
            if each.record.skipped and each.record.skipped.provisional:
                notes.append(f"{each.id}, which its filters keep from running for now")
        elif each.state not in _DONE:
            notes.append(f"{each.id}, which has failed" if each.state is HandlerState.FAILED else each.id)
    return WAITS_FOR + " and ".join(notes) if notes else None
