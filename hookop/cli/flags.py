"""Flags that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from hookop.handlers.signatures import Function, taking
from hookop.logs import LogFormat
from hookop.options import FailurePolicy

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
Standalone = Annotated[bool, Option("--standalone", help="This is the only replica: take no Lease.")]
LeaseDuration = Annotated[
    int, Option("--lease-duration", metavar="SECONDS", help="How long a standby waits for a silent leader.")
]
Shards = Annotated[
    int, Option("--shards", metavar="N", help="Spread the objects over the replicas, in this many parts. For `run`.")
]
WebhookUrl = Annotated[
    str | None, Option("--webhook-url", metavar="URL", help="Where the API server reaches --listen.")
]
WebhookService = Annotated[
    str | None, Option("--webhook-service", metavar="NS/NAME[:PORT]", help="The same, by a Service.")
]
OnFailure = Annotated[
    FailurePolicy,
    Option("--failure-policy", case_sensitive=False, help="Fail refuses writes while no replica can stamp them."),
]
StampSystemNamespaces = Annotated[
    bool,
    Option("--stamp-system-namespaces", help="Hook built-in kinds in kube-system and the operator's namespace too."),
]
TlsSecret = Annotated[
    str | None,
    Option("--tls-secret", metavar="NAME", help="Where replicas keep their certificate, instead of hookop-NAME-tls."),
]
TlsHosts = Annotated[list[str] | None, Option("--tls-host", help="Another name for the certificate that is made.")]
TlsDir = Annotated[Path | None, Option("--tls-dir", help="Serve tls.crt and tls.key from here, and publish ca.crt.")]
ClientCa = Annotated[Path | None, Option("--client-ca", help="Answer reviews only for clients that this CA signed.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Log debug messages too.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Log only warnings and errors.")]
Format = Annotated[LogFormat, Option("--log-format", help="How to write log lines.")]


def command(commands: Typer) -> Callable[[Function], None]:
    """Registers a function whose first parameter is a dataclass of flags, which several commands can so share."""

    def register(function: Function) -> None:
        first, *own = inspect.signature(function).parameters.values()
        shared = inspect.signature(first.annotation).parameters

        def run(**given: Any) -> None:
            function(first.annotation(**{key: given.pop(key) for key in shared}), **given)

        commands.command(function.__name__, help=function.__doc__)(taking([*own, *shared.values()], run))

    return register
