"""kopf's ways of setting up logging."""

import logging
from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from hookop import logs
from hookop.compat.notices import no_effect


class LogFormat(StrEnum):
    PLAIN = "plain"
    FULL = "full"
    JSON = "json"


class ObjectLogger(logs.ObjectLogger):
    def __init__(self, *, body: Mapping[str, Any], settings: object = None) -> None:
        super().__init__(body)


def configure(
    debug: bool | None = None,
    verbose: bool | None = None,
    quiet: bool | None = None,
    log_format: LogFormat | str = LogFormat.FULL,
    log_prefix: bool | None = None,
    log_refkey: str | None = None,
) -> None:
    """`log_format` may also be a format string of the logging module."""
    own = logs.LogFormat.JSON if log_format == LogFormat.JSON else logs.LogFormat.PLAIN
    logs.configure(verbose=bool(debug or verbose), quiet=bool(quiet), log_format=own)
    if log_format not in list(LogFormat):
        logging.getLogger().handlers[-1].setFormatter(logging.Formatter(log_format))
    if log_format == LogFormat.PLAIN:
        no_effect("kopf's plain log format", "each line has its time and level")
    if log_prefix is not None and log_prefix == (log_format == LogFormat.JSON):
        no_effect("--log-prefix/--no-log-prefix", "text names the object in a prefix, and JSON in a field")
    if log_refkey not in (None, "object"):
        no_effect("--log-refkey", "JSON has the object under the key 'object'")
