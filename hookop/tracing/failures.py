"""How a span shows a failure. No exception is recorded as such: its text and its traceback are not scrubbed."""

from collections.abc import Iterator

from opentelemetry.trace import Span, StatusCode

from hookop.core.progress import shortened
from hookop.handlers.failures import Failure
from hookop.kube.errors import ApiError
from hookop.reconciler.runs import SubsUnfinished


def mark_error(span: Span, error: BaseException, description: str | None = None) -> None:
    kind = type(error)
    name = kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
    span.set_attribute("error.type", name)
    span.set_status(StatusCode.ERROR, description)


def describe(failure: Failure) -> str:
    """A handler's scrubbed message, unless that may repeat the API server's, which may quote any object."""
    for error in _behind(failure.error):
        if isinstance(error, SubsUnfinished):  # it repeats a message whose origin is no longer known
            return "a sub-handler has not succeeded"
        if isinstance(error, ApiError) and error.may_quote:
            return f"the API server answered {error.code}"
        if type(error).__name__ == "ApiException":  # of a client library, with the whole response in its text
            return f"the API server answered {getattr(error, 'status', 'with an error')}"
    return shortened(failure.message)


def _behind(error: BaseException) -> Iterator[BaseException]:
    waiting, seen = [error], set[int]()
    while waiting:
        if id(error := waiting.pop()) not in seen:
            seen.add(id(error))
            yield error
            waiting += [each for each in (error.__cause__, error.__context__) if each is not None]
            waiting += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
