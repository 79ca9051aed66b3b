"""Whether there is tracing, and sending the last spans at a stop. No fault here keeps an operator from running."""

import asyncio
import contextlib
import sys
import threading
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

from hookop import logs
from hookop.logs import log
from hookop.tasks import within
from hookop.tracer import Tracer
from hookop.tracing import environment

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

_FLUSH_SECONDS = 2


@contextlib.asynccontextmanager
async def tracing(service: str) -> AsyncIterator[Tracer | None]:
    """`service` names the process, unless the variables or the program's own provider do."""
    if (provider := _provider(service)) is None:
        yield None
        return
    from hookop.tracing import scopes, spans

    logs.current_trace = scopes.current_trace
    try:
        yield spans.Spans(provider)
    finally:
        # Not shut down: a process has one provider for good, and may run another operator.
        if flush := getattr(provider, "force_flush", None):
            await _briefly(flush)


def _provider(service: str) -> "TracerProvider | None":
    try:
        if environment.is_disabled():
            return None
        if trace := sys.modules.get("opentelemetry.trace"):  # or else nobody can have set one
            found: TracerProvider = trace.get_tracer_provider()
            if not isinstance(found, trace.ProxyTracerProvider):
                return None if isinstance(found, trace.NoOpTracerProvider) else found
        if (exporters := environment.exporters()) is None:
            return None
        from hookop.tracing.export import install_provider

        return install_provider(exporters, service)
    except ImportError as error:
        log.warning("Tracing is off: it needs the extra hookop[tracing] (%s)", error)
    except Exception as error:
        log.warning("Tracing is off: %s", str(error) or type(error).__name__)
    return None


async def _briefly(flush: Callable[[], object]) -> None:
    """The SDK's flush heeds no timeout, so it gets a thread that can be left behind."""
    thread = threading.Thread(target=flush, name="hookop-flush", daemon=True)
    thread.start()

    async def ended() -> None:
        while thread.is_alive():  # noqa: ASYNC110 - once in a process's life
            await asyncio.sleep(0.01)

    if not await within(_FLUSH_SECONDS, ended()):
        log.warning("Tracing: the last spans were not sent within %ds, and may be lost", _FLUSH_SECONDS)
