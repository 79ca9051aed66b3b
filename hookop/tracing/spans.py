"""The spans: a turn of the loop, a pass, a handler's attempt, a request, and a call from a watch loop."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from importlib.metadata import version
from typing import TypeVar

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.errors import AdmissionError
from hookop.handlers.execution import Call, Outcome
from hookop.handlers.kinds import ADMISSION_KINDS, HandlerKind
from hookop.kube.errors import ApiError
from hookop.tracing import attributes
from hookop.tracing.failures import describe, mark_error
from hookop.tracing.scopes import LazySpan, Scope, current_scope, entered, ids_of

T = TypeVar("T")

# An object that never comes to rest must not make one endless trace.
_MAX_TURNS = 50
# These run for every watch event or probe, so only a failure gets a span.
_QUIET = (HandlerKind.INDEX, HandlerKind.PROBE)
# Not the global propagator, which would send handlers' baggage to the API server.
_W3C = TraceContextTextMapPropagator()


class _Turn(LazySpan):
    def __init__(self, start: Callable[[int], Span], before: "_Turn | None", keep: Callable[["_Turn"], None]) -> None:
        super().__init__(start)
        self.first: _Turn | None = before and (before.first or before)
        """The turn that began the trace, if that was another."""
        self.count: int = before.count if before else 0
        self._keep = keep

    def fail(self, error: BaseException) -> None:
        mark_error(self.started(), error)

    def end(self, *, continued: bool) -> None:
        self.close()
        self.count += self.span is not None
        if continued and self.count < _MAX_TURNS:
            self._keep(self)


class Spans:
    """Implements `Tracer`."""

    def __init__(self, provider: TracerProvider) -> None:
        self._start = provider.get_tracer("hookop", version("hookop")).start_span
        self._continued: dict[tuple[Resource, str | None, str], _Turn] = {}

    def turn(self, resource: Resource, namespace: str | None, name: str) -> _Turn:
        before = self._continued.pop(key := (resource, namespace, name), None)
        first = before and (before.first or before)

        def start(began: int) -> Span:
            parent, about = first.parent() if first else Context(), attributes.of_name(*key)
            return self._start(f"reconcile {resource.name}", parent, attributes=about, start_time=began)

        current_scope.set(turn := _Turn(start, before, lambda ended: self._continued.update({key: ended})))
        context.attach(Context())  # a program may run the whole operator inside a span of its own
        return turn

    async def run_pass(self, resource: Resource, snapshot: Snapshot, run: Callable[[], Awaitable[None]]) -> None:
        scope, about = current_scope.get(), attributes.of_object(resource, snapshot.body)
        parent = scope.parent() if scope and scope.is_open else Context()
        span = self._start("pass", parent, attributes=about | {"hookop.seq": snapshot.seq})
        with _ending(span), entered(Scope(), trace.set_span_in_context(span, parent)):
            await run()

    async def attempt(self, call: Call, make: Callable[[], Awaitable[Outcome]]) -> Outcome:
        kind, scope, parent = call.declaration.kind, current_scope.get(), Context()
        if kind is HandlerKind.DAEMON or kind in _QUIET:
            return await self._afterwards(call, make)
        if kind in ADMISSION_KINDS:
            parent = _W3C.extract(call.own["headers"], parent)
        elif scope and call.declaration.traits.stamped:  # a timer's task, too, was made in some turn
            parent = scope.parent()
        name, about = attributes.of_call(call)
        span = self._start(name, parent, attributes=about)
        call.trace = ids_of(span)
        with _ending(span), entered(Scope(call.scrub), trace.set_span_in_context(span, parent)):
            _mark_outcome(span, call, outcome := await make())
            return outcome

    async def _afterwards(self, call: Call, make: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """A daemon's span would be sent after days, if ever. So each of its requests is a trace, as is its end."""
        is_daemon, began = call.declaration.kind is HandlerKind.DAEMON, time.time_ns()
        with entered(Scope(call.scrub, attributes.of_call(call)[1]) if is_daemon else None, Context()):
            outcome = await make()
        if is_daemon or outcome.failure:
            name, about = attributes.of_call(call)
            about |= {"hookop.ran_seconds": outcome.seconds} if is_daemon else {}
            span = self._start(name, Context(), attributes=about, start_time=None if is_daemon else began)
            call.trace = ids_of(span)
            _mark_outcome(span, call, outcome)
            span.end()
        return outcome

    async def request(self, method: str, server: str, path: str, headers: dict[str, str], sent: Awaitable[T]) -> T:
        """Lists, watches, Events and the like are in no scope, and get no span."""
        scope, in_a_span = current_scope.get(), trace.get_current_span().is_recording()
        if not (scope and (scope.is_open or in_a_span)):
            return await sent
        name, about = attributes.of_request(method, server, path, scope.scrub)
        about |= {} if in_a_span else scope.attributes
        span = self._start(name, parent := scope.parent(), SpanKind.CLIENT, about)
        _W3C.inject(headers, inner := trace.set_span_in_context(span, parent))
        with _ending(span), entered(None, inner):
            try:
                response = await sent
            except ApiError as error:
                _mark_status(span, method, error.code)
                raise
            _mark_status(span, method, getattr(response, "status", None) or getattr(response, "status_code", 0))
            return response

    async def served(self, route: str, headers: Mapping[str, str], answer: Awaitable[T]) -> T:
        def start(began: int) -> Span:
            about = {"http.request.method": "POST", "http.route": route, "url.path": route, "url.scheme": "https"}
            parent = _W3C.extract(headers, Context())
            return self._start(f"POST {route}", parent, SpanKind.SERVER, about, start_time=began)

        with contextlib.closing(call := LazySpan(start)), entered(call, Context()):
            try:
                return await answer
            except Exception as error:
                mark_error(call.started(), error)
                raise


@contextlib.contextmanager
def _ending(span: Span) -> Iterator[None]:
    try:
        yield
    except asyncio.CancelledError:
        span.set_attribute("hookop.outcome", "cancelled")
        raise
    except Exception as error:
        if not isinstance(error, ApiError):  # its status has been noted
            mark_error(span, error)
        raise
    finally:
        span.end()


def _mark_outcome(span: Span, call: Call, outcome: Outcome) -> None:
    failure = outcome.failure
    if failure and call.declaration.kind in ADMISSION_KINDS and isinstance(failure.error, AdmissionError):
        span.set_attribute("hookop.outcome", "refused")  # the handler has done its job
        return
    span.set_attribute("hookop.outcome", str(outcome.attempts.state))
    if failure:
        mark_error(span, failure.error, describe(failure))


def _mark_status(span: Span, method: str, code: int) -> None:
    span.set_attribute("http.response.status_code", code)
    if code >= 400 and (method, code) != ("GET", 404):  # which is how one asks whether an object exists
        span.set_attribute("error.type", str(code))
        span.set_status(StatusCode.ERROR)
