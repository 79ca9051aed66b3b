"""Log lines that name the object, handler, seq and outcome, as plain text or JSON."""

import functools
import logging
import re
import sys
import traceback
from collections.abc import Callable, Hashable, Mapping, MutableMapping
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, NamedTuple

import orjson

log = logging.getLogger("hookop")
objects = logging.getLogger("hookop.objects")

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")
_FIELDS = ("handler", "seq", "reason", "outcome")
_MAX_ON_A_TOPIC = 100
_LOGGING = vars(logging)


class LogFormat(StrEnum):
    PLAIN = "plain"
    JSON = "json"


class TraceIds(NamedTuple):
    trace_id: str
    span_id: str


current_trace: Callable[[TraceIds | None], TraceIds | None] | None = None
"""Set once tracing is on. It is given the record's `hookop_trace`, for a line that is logged outside its span."""


class ObjectLogger(logging.LoggerAdapter[logging.Logger]):
    """The `logger` argument: it names the object and the handler in each record, and takes secret values out."""

    def __init__(self, body: Mapping[str, Any], scrub: Callable[[str], str] | None = None, **fields: Any) -> None:
        metadata = body.get("metadata") or {}
        reference = {
            "apiVersion": body.get("apiVersion"),
            "kind": body.get("kind"),
            "namespace": metadata.get("namespace"),
            "name": metadata.get("name"),
            "uid": metadata.get("uid"),
        }
        super().__init__(objects, {"object": reference, **fields})
        self._scrub = scrub

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        """Add the object and the handler to `extra`."""
        kwargs["extra"] = {**(self.extra or {}), **(kwargs.get("extra") or {})}
        return msg, kwargs

    def log(self, level: int, msg: object, *args: Any, **kwargs: Any) -> None:
        """As `logging.Logger.log`, with secret values taken out of the message and the traceback."""
        if not self.isEnabledFor(level):
            return
        if self._scrub:
            text = logging.LogRecord("", level, "", 0, msg, args, None).getMessage()
            if failure := kwargs.pop("exc_info", None):
                error = failure[1] if isinstance(failure, tuple) else failure
                error = error if isinstance(error, BaseException) else sys.exception()
                text += "\n" + "".join(traceback.format_exception(error)).rstrip()
            msg, args = self._scrub(text), ()
        msg, options = self.process(msg, kwargs)
        logger, extra, caller = self.logger, options.get("extra"), sys._getframe().f_back
        if options.keys() != {"extra"} or not caller or type(logger) is not logging.Logger:
            logger.log(level, msg, *args, **{**options, "stacklevel": options.get("stacklevel", 1) + 1})
            return
        # The same record, without the search of the stack for the caller, which is a third of a line's cost.
        while caller.f_globals is _LOGGING and caller.f_back:  # as through `info`
            caller = caller.f_back
        file, line, function = caller.f_code.co_filename, caller.f_lineno, caller.f_code.co_name
        logger.handle(logger.makeRecord(logger.name, level, file, line, msg, args, None, function, extra))


class Once:
    """What has been said on each topic, so that ten thousand objects with one fault cost one line."""

    def __init__(self) -> None:
        self._said: dict[str, set[int]] = {}

    def is_new(self, topic: str, saying: Hashable) -> bool:
        """Never once the topic is full: messages that differ for each object would fill the memory and the log."""
        said = self._said.setdefault(topic, set())
        if len(said) > _MAX_ON_A_TOPIC or hash(saying) in said:
            return False
        said.add(hash(saying))
        if len(said) > _MAX_ON_A_TOPIC:
            log.warning("Further %s are not logged: there have been %d different ones", topic, _MAX_ON_A_TOPIC)
        return len(said) <= _MAX_ON_A_TOPIC


class PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = vars(record)
        context = [f"{key}={fields[key]}" for key in _FIELDS if key in fields and fields[key] is not None]
        if isinstance(reference := fields.get("object"), dict):
            name = "/".join(filter(None, (reference.get("namespace"), reference.get("name"))))
            context.insert(0, f"{reference.get('kind')} {name}")
        elif record.name != log.name:
            context.insert(0, record.name)
        if current_trace and (ids := current_trace(getattr(record, "hookop_trace", None))):
            context.append(f"trace_id={ids.trace_id}")
        prefix = f"[{' '.join(context)}] " if context else ""
        if record.exc_info or record.exc_text or record.stack_info:
            text = super().format(record)
        else:
            text = record.message = record.getMessage()
        return printable(f"{_timestamp(record)} {record.levelname:<7} {prefix}{text}")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": _timestamp(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().encode(errors="backslashreplace").decode(),
            **{key: value for key in ("object", *_FIELDS) if (value := getattr(record, key, None)) is not None},
        }
        if current_trace and (ids := current_trace(getattr(record, "hookop_trace", None))):
            entry |= ids._asdict()
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info).encode(errors="backslashreplace").decode()
        return orjson.dumps(entry, default=str).decode()


class _OwnHandler(logging.StreamHandler[Any]):
    pass


def configure(*, verbose: bool = False, quiet: bool = False, log_format: LogFormat = LogFormat.PLAIN) -> None:
    """Send logs to standard error, as the command line does."""
    handler = _OwnHandler()
    handler.setFormatter(JsonFormatter() if log_format == LogFormat.JSON else PlainFormatter())
    root = logging.getLogger()
    root.handlers = [*(other for other in root.handlers if not isinstance(other, _OwnHandler)), handler]
    root.setLevel(logging.DEBUG if verbose else logging.WARNING if quiet else logging.INFO)
    # At lower levels these log whole requests, Secrets included.
    for library in ("asyncio", "httpcore", "httpx", "kubernetes_asyncio", "uvicorn"):
        logging.getLogger(library).setLevel(logging.WARNING)


def printable(text: str) -> str:
    """Users' text can neither forge a line nor drive the terminal: later lines are indented, the rest escaped."""
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text).replace("\n", "\n    ")


def _timestamp(record: logging.LogRecord) -> str:
    return f"{_second(int(record.created))}.{int(record.msecs):03d}Z"


@functools.lru_cache(maxsize=1)
def _second(epoch: int) -> str:
    return datetime.fromtimestamp(epoch, UTC).strftime("%Y-%m-%dT%H:%M:%S")
