"""What `hookop dev` and the operator's process tell each other."""

import signal
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from hookop import logs
from hookop.options import Options

RELOAD = signal.SIGUSR1
"""Asks for a stop that waits for no handler. Like SIGTERM, it simply ends a process that is still importing."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """The one message to the operator's process."""

    files: list[Path]
    modules: list[str]
    options: Options
    rerun: bool
    verbose: bool
    quiet: bool
    log_format: logs.LogFormat
    link_token: str | None = None
    """For the link to the status page, until a process has printed it."""

    def configure_logs(self) -> None:
        logs.configure(verbose=self.verbose, quiet=self.quiet, log_format=self.log_format)


@dataclass(frozen=True)
class Imported:
    """One of the user's files, as it was when it was read."""

    path: Path
    digest: bytes | None


class Stage(Enum):
    """How far the operator has come."""

    LISTENING = auto()
    READY = auto()
