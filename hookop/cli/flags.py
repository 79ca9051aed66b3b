"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hookop.logs import LogFormat

Files = Annotated[list[Path] | None, Argument(metavar="[FILE]...", help="Python files that declare handlers.")]
Modules = Annotated[list[str] | None, Option("--module", "-m", help="A module that declares handlers.")]
Name = Annotated[
    str,
    Option("--name", envvar="HOOKOP_NAME", help="The operator's name, which keeps its state apart from others'."),
]
Kubeconfig = Annotated[str | None, Option("--kubeconfig", help="Instead of KUBECONFIG or ~/.kube/config.")]
Context = Annotated[str | None, Option("--context", help="Instead of the kubeconfig's current context.")]
Namespaces = Annotated[list[str] | None, Option("--namespace", "-n", help="Watch this namespace, or a glob.")]
AllNamespaces = Annotated[bool, Option("--all-namespaces", "-A", help="Watch every namespace, as by default.")]
Listen = Annotated[str, Option("--listen", metavar="HOST:PORT", help="Where to serve HTTPS.")]
NoWebhook = Annotated[bool, Option("--no-webhook", help="Run unstamped, at one more write for each change.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Log debug messages too.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Log only warnings and errors.")]
Format = Annotated[LogFormat, Option("--log-format", help="How to write log lines.")]
