"""kopf's log formats and loggers, which operators configure and their tests and log pipelines read."""

import copy
import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import orjson

from hookop import logs

_OBJECTS = logging.getLogger("kopf.objects")
_SEVERITIES = {logging.DEBUG: "debug", logging.INFO: "info", logging.WARNING: "warn", logging.ERROR: "error"}
_NO_EXTRAS = {*vars(logging.makeLogRecord({})), "message", "asctime", "object", "k8s_ref", "hookop_trace"}


class LogFormat(StrEnum):
    PLAIN = "plain"
    FULL = "full"
    JSON = "json"


_LAYOUTS: Mapping[str, str] = {
    LogFormat.PLAIN: "%(message)s",
    LogFormat.FULL: "[%(asctime)s] %(name)-20.20s [%(levelname)-8.8s] %(message)s",
}


class ObjectLogger(logs.ObjectLogger):
    def __init__(self, *, body: Mapping[str, Any], settings: object = None) -> None:
        super().__init__(body)


def use_kopfs_loggers() -> None:
    """From now on, levels, filters and handlers on `kopf` and `kopf.objects` apply to this process's operators."""
    logs.objects, logs.log.parent = _OBJECTS, logging.getLogger("kopf")
    _OBJECTS.addFilter(_with_reference)


def configure(
    debug: bool | None = None,
    verbose: bool | None = None,
    quiet: bool | None = None,
    log_format: LogFormat | str = LogFormat.FULL,
    log_prefix: bool | None = False,
    log_refkey: str | None = None,
) -> None:
    """`log_format` may also be a format string of the logging module. With `log_prefix=None`, only text has one."""
    logs.configure(verbose=bool(debug or verbose), quiet=bool(quiet))
    if log_format == LogFormat.JSON:
        formatter: logging.Formatter = _Json(log_refkey or "object", prefix=bool(log_prefix))
    else:
        formatter = _Text(_LAYOUTS.get(log_format, log_format), prefix=log_prefix is not False)
    logging.getLogger().handlers[-1].setFormatter(formatter)


class _Text(logging.Formatter):
    def __init__(self, layout: str, *, prefix: bool) -> None:
        super().__init__(layout)
        self._prefix = prefix

    def format(self, record: logging.LogRecord) -> str:
        return logs.printable(super().format(_prefixed(record) if self._prefix else record))


class _Json(logging.Formatter):
    def __init__(self, refkey: str, *, prefix: bool) -> None:
        super().__init__()
        self._refkey, self._prefix = refkey, prefix

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "message": _encodable((_prefixed(record) if self._prefix else record).getMessage()),
            "timestamp": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "severity": next((word for level, word in _SEVERITIES.items() if record.levelno <= level), "fatal"),
            **{key: value for key, value in vars(record).items() if key not in _NO_EXTRAS and value is not None},
        }
        if reference := getattr(record, "object", None):
            entry[self._refkey] = reference
        if logs.current_trace and (ids := logs.current_trace(getattr(record, "hookop_trace", None))):
            entry |= ids._asdict()
        if record.exc_info:
            entry["exc_info"] = _encodable(self.formatException(record.exc_info))
        return orjson.dumps(entry, default=str, option=orjson.OPT_NON_STR_KEYS).decode()


def _with_reference(record: logging.LogRecord) -> bool:
    if reference := getattr(record, "object", None):
        record.k8s_ref = reference  # which operators' own formatters read
    return True


def _prefixed(record: logging.LogRecord) -> logging.LogRecord:
    if not isinstance(reference := getattr(record, "object", None), dict):
        return record
    name = "/".join(filter(None, (reference.get("namespace"), reference.get("name"))))
    shown = copy.copy(record)
    shown.msg, shown.args = f"[{name}] {record.getMessage()}", ()
    return shown


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
