"""What the SDK logs, which left alone would be several lines for each lost batch, and may quote a credential."""

import logging
import time

from hookop.core.lru import LRU
from hookop.logs import log

_QUIET_SECONDS = 300
_TOPICS = 100
_SENDERS = ("opentelemetry.exporter", "opentelemetry.sdk._shared_internal")
_HEADER_PARSER = "opentelemetry.util.re"


class SdkLog(logging.Handler):
    """Passes on one line for each topic in five minutes."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.collector: str | None = None
        """Set once the exporter is made: until then its complaints are about variables."""
        self._quiet_until: LRU[object, float] = LRU(_TOPICS)

    def emit(self, record: logging.LogRecord) -> None:
        is_loss = self.collector and record.name.startswith(_SENDERS)
        topic, now = "loss" if is_loss else (record.name, record.lineno), time.monotonic()
        if now < self._quiet_until.get(topic, now):
            return
        self._quiet_until[topic] = now + _QUIET_SECONDS
        if is_loss:
            log.warning("Tracing: spans may not reach %s: %s", self.collector, _text(record))
        else:
            log.warning("Tracing: %s", _text(record))


def _text(record: logging.LogRecord) -> str:
    if record.name == _HEADER_PARSER:
        return "a part of OTEL_EXPORTER_OTLP_HEADERS or _TRACES_HEADERS is not name=value, and is left out"
    if isinstance(record.args, tuple):  # an HTTP library's error may quote the URL or a header
        record.args = tuple(type(each).__name__ if isinstance(each, BaseException) else each for each in record.args)
    try:
        return record.getMessage()
    except (TypeError, ValueError):
        return str(record.msg)
