"""Which piece of hookop's work the running code is a part of.

A task inherits its maker's context, and a timer's or a watch's outlasts its maker by days. So a scope that has
ended takes in no more requests or log lines.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span

from hookop.logs import TraceIds
from hookop.tracing.attributes import Attributes

current_scope: ContextVar["Scope | None"] = ContextVar("hookop_trace_scope", default=None)


class Scope:
    """`scrub` takes secret values out of a text. `attributes` go on its requests that have no parent."""

    def __init__(self, scrub: Callable[[str], str] = str, attributes: Attributes | None = None) -> None:
        self.scrub, self.attributes, self.is_open = scrub, attributes or {}, True

    def parent(self) -> Context:
        """For a span that starts within it."""
        return context.get_current()


class LazySpan(Scope):
    """A span that exists only once something happens in it, as most turns of an object find nothing to do."""

    def __init__(self, start: Callable[[int], Span]) -> None:
        super().__init__()
        self._start, self._began = start, time.time_ns()
        self._ended: int | None = None
        self.span: Span | None = None

    def started(self) -> Span:
        if self.span is None:
            self.span = self._start(self._began)
            if self._ended:  # a sync handler may get its thread after its turn is over
                self.span.end(self._ended)
        return self.span

    def parent(self) -> Context:
        return trace.set_span_in_context(self.started(), Context())

    def close(self) -> None:
        self.is_open, self._ended = False, time.time_ns()
        if self.span is not None:
            self.span.end(self._ended)


@contextlib.contextmanager
def entered(scope: Scope | None, inner: Context) -> Iterator[None]:
    """Whatever a handler attaches and leaves attached is undone too, so the next one does not inherit it."""
    own, theirs = current_scope.set(scope), context.attach(inner)
    try:
        yield
    finally:
        if scope:
            scope.is_open = False
        context.detach(theirs)
        current_scope.reset(own)


def current_trace(of_the_call: TraceIds | None) -> TraceIds | None:
    """The call's go ahead of the turn's, as a timer may have had its first run before the turn that made it ends."""
    if (span := trace.get_current_span()).is_recording():
        return ids_of(span)
    if not of_the_call and isinstance(scope := current_scope.get(), LazySpan) and scope.is_open and scope.span:
        return ids_of(scope.span)
    return of_the_call


def ids_of(span: Span) -> TraceIds | None:
    """None unless it is sampled, as the id would lead nowhere."""
    found = span.get_span_context()
    return TraceIds(f"{found.trace_id:032x}", f"{found.span_id:016x}") if found.trace_flags.sampled else None
