"""The flags of `kopf run`. The parameters' names are those of its KOPF_RUN_* environment variables."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from hookop.compat.logs import LogFormat, configure
from hookop.errors import OperatorError
from hookop.handlers.signatures import taking

_DEV_PRIORITY = 666
_INERT = "Accepted, with a warning."


@dataclass
class Flags:
    files: Annotated[list[Path] | None, Argument(metavar="[FILE]...", help="Python files that import kopf.")] = None
    modules: Annotated[list[str] | None, Option("--module", "-m", help="A module that declares handlers.")] = None
    namespaces: Annotated[list[str] | None, Option("--namespace", "-n", help="Watch this namespace, or a glob.")] = None
    clusterwide: Annotated[bool, Option("--all-namespaces", "-A", help="Watch every namespace.")] = False
    standalone: Annotated[bool, Option("--standalone", help="This is the only replica: take no Lease.")] = False
    liveness_endpoint: Annotated[
        str | None, Option("--liveness", "-L", metavar="URL", help="Answer probes here, over plain HTTP.")
    ] = None
    peering: Annotated[str | None, Option("--peering", "-P", help="Insist on a Lease for this name.")] = None
    priority: Annotated[int | None, Option("--priority", "-p", help=_INERT)] = None
    dev: Annotated[bool, Option("--dev", help=_INERT)] = False
    verbose: Annotated[bool, Option("--verbose", "-v", help="Log debug messages too.")] = False
    debug: Annotated[bool, Option("--debug", "-d", help="The same.")] = False
    quiet: Annotated[bool, Option("--quiet", "-q", help="Log only warnings and errors.")] = False
    log_format: Annotated[LogFormat, Option(case_sensitive=False, help="How to write log lines.")] = LogFormat.FULL
    log_refkey: Annotated[str | None, Option(help="The key for the object in JSON.")] = None
    log_prefix: Annotated[bool | None, Option("--log-prefix/--no-log-prefix", help="Name the object first.")] = None

    def __post_init__(self) -> None:
        self.namespaces = [*(self.namespaces or ()), *filter(None, [os.environ.get("KOPF_RUN_NAMESPACE")])]
        if self.namespaces and self.clusterwide:
            raise OperatorError("Give --namespace or --all-namespaces, not both.")

    def configure_logs(self) -> None:
        configure(self.debug, self.verbose, self.quiet, self.log_format, self.log_prefix, self.log_refkey)

    @property
    def for_operator(self) -> dict[str, Any]:
        priority = _DEV_PRIORITY if self.dev else self.priority
        return {"liveness_endpoint": self.liveness_endpoint, "peering_name": self.peering, "priority": priority}


PARAMETERS = inspect.signature(Flags).parameters


def command(run: Callable[..., Any], *more: inspect.Parameter) -> Typer:
    """A command that calls `run` with each of the flags, and with `more`, as keywords."""
    app = Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command(help=run.__doc__, context_settings={"auto_envvar_prefix": "KOPF_RUN"})(
        taking([*PARAMETERS.values(), *more], run)
    )
    return app
