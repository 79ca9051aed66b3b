"""The filters of one kind's handlers, as they judge one snapshot."""

from collections.abc import Callable
from typing import Any

from hookop.core.baseline import has_unknown
from hookop.core.declarations import Picked, Reason
from hookop.core.diff import Diff, DiffItem, DiffOperation, diff
from hookop.core.essence import field_of
from hookop.core.snapshot import Snapshot, View
from hookop.handlers.arguments import Arguments, Lazy, Whole, copy_of
from hookop.handlers.catalog import Handler
from hookop.handlers.declarations import Declaration
from hookop.handlers.execution import Call, Executor
from hookop.handlers.objects import HandlerObject
from hookop.reconciler.related import Fetched, Related


class Matcher:
    """Implements the core's `Filters`. A filter that raises counts as a match, and then as the handler's failure."""

    def __init__(
        self,
        executor: Executor,
        target: HandlerObject,
        snapshot: Snapshot,
        judged: HandlerObject | None = None,
        fetched: Fetched | None = None,
    ) -> None:
        """`judged`: the object as it was before its mark, for the filters, which the mark must not turn off."""
        self.executor, self.target, self.snapshot = executor, target, snapshot
        self.judged = judged or target
        self._selected: dict[tuple[str, Reason], list[Declaration]] = {}
        self._errors: dict[Declaration, BaseException] = {}
        self._fetched = fetched
        self._related: dict[tuple[str, bool], Related] = {}

    def select(self, handler: Handler, reason: Reason, old: Any) -> bool:
        key = handler.id, reason
        self._selected[key] = [d for d in handler.by_reason[reason] if self._selects(d, reason, old)]
        return bool(self._selected[key])

    def accept(self, handler: Handler, reason: Reason, old: Any) -> bool:
        key = handler.id, reason
        self._selected[key] = [d for d in self._selected[key] if self._accepts(d, reason, old)]
        return bool(self._selected[key])

    def read_status(self, handler: Handler, reason: Reason) -> bool:
        return any(each.filters_read_status for each in self._undecided(handler, reason))

    def read_outside(self, handler: Handler, reason: Reason) -> tuple[str, ...]:
        undecided, shared = self._undecided(handler, reason), self.executor.shared
        return tuple(sorted({name for each in undecided for name in each.filter.reads(shared)}))

    def follow(self, handler: Handler) -> bool:
        for reason in (Reason.UPDATE, Reason.DELETE) if handler.beside_sync else ():
            if self.read_status(handler, reason) or self.read_outside(handler, reason):
                return True  # so that its progress says what it waits for
        return any(
            self._follows(declaration, reason)
            for reason, declarations in handler.by_reason.items()
            for declaration in declarations
        )

    def need_finalizer(self, handler: Handler) -> bool:
        return any(self._selects(d, Reason.DELETE, self._view(d).value) for d in handler.guarding)

    def pick(self, handler: Handler, reason: Reason) -> Picked:
        related = self.related(handler, reason)
        assert related
        return related.picked

    def related(self, handler: Handler, reason: Reason) -> Related | None:
        if not (self._fetched and (by := handler.pickers[reason])):
            return None
        if (key := (handler.id, reason is Reason.DELETE)) not in self._related:
            self._related[key] = Related(self.executor, self.target, self.snapshot, self._fetched, by)
        return self._related[key]

    def chosen(self, handler: Handler, reason: Reason) -> tuple[Declaration, BaseException | None]:
        """The decorator whose options apply to a planned run, and what its filters or its `related=` raised."""
        declaration, related = self._selected[handler.id, reason][0], self._fetched and self.related(handler, reason)
        return declaration, self._errors.get(declaration) or (related.error if related else None)

    def _undecided(self, handler: Handler, reason: Reason) -> list[Declaration]:
        """Those that plain labels and annotations do not rule out."""
        declarations = handler.guarding if reason is Reason.DELETE else handler.behind_filters
        return [each for each in declarations if each.filter.may_select(self.snapshot.body)]

    def _follows(self, declaration: Declaration, reason: Reason) -> bool:
        if declaration.filter.asks_about_change:
            return self._ask(declaration, reason, None, declaration.filter.selects_metadata)
        if declaration.filter.selects_all and declaration.on_a_change:
            return True
        return self._selects(declaration, reason, None if reason is Reason.CREATE else self._view(declaration).value)

    def _selects(self, declaration: Declaration, reason: Reason, old: Any) -> bool:
        if reason is Reason.RESUME and self.snapshot.terminating and not declaration.deleted:
            return False
        rule = declaration.filter
        if declaration.path and not declaration.on_a_change:
            value = self._view(declaration).value
            return self._ask(declaration, reason, old, lambda call: rule.holds(value, call) and rule.selects(call))
        return rule.selects_all or self._ask(declaration, reason, old, rule.selects)

    def _accepts(self, declaration: Declaration, reason: Reason, old: Any) -> bool:
        rule = declaration.filter
        if rule.accepts_all or not declaration.on_a_change or declaration in self._errors:
            return True
        new = self._view(declaration).value
        return self._ask(declaration, reason, old, lambda call: rule.accepts(old, new, call))

    def _ask(self, declaration: Declaration, reason: Reason, old: Any, question: Callable[[Arguments], bool]) -> bool:
        call = Call(self.executor, declaration, self.judged, **change_arguments(reason, self._view(declaration), old))
        answer = call.ask(question)
        if call.filter_error and not has_unknown(old):  # which few filters are written for; it counts as a match
            self._errors[declaration] = call.filter_error
        return bool(answer)

    def _view(self, declaration: Declaration) -> View:
        return self.snapshot.view(declaration.scope, declaration.id)


def change_arguments(reason: Reason, view: View, old: Any) -> dict[str, Any]:
    def differences() -> Diff:
        before, after = copy_of(old), copy_of(view.value)
        found = diff(before, after)
        if not found and field_of(view.path) and reason in (Reason.CREATE, Reason.UPDATE):
            return (DiffItem(DiffOperation.CHANGE, (), before, after),)  # rule 12: field handlers read diff[0]
        return found

    lazy = Lazy if view.path and field_of(view.path) else Whole
    return {
        "reason": reason,
        "seq": view.seq,
        "old": lazy(lambda: copy_of(old)),
        "new": lazy(lambda: copy_of(view.value)),
        "diff": Lazy(differences),
    }
