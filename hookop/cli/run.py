"""`hookop run`, `serve` and `watch`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from hookop import logs
from hookop.cli import flags
from hookop.core.annotations import DEFAULT_NAME
from hookop.errors import OperatorError
from hookop.handlers.loader import load_handlers
from hookop.manager.signals import exit_despite_threads, run_until_signalled
from hookop.options import DEFAULT_LEASE_DURATION, DEFAULT_LISTEN, FailurePolicy, Options

commands = typer.Typer()


@dataclass(frozen=True, kw_only=True)
class _ProcessFlags:
    """Those of `run`, `serve` and `watch`."""

    standalone: flags.Standalone = False
    lease_duration: flags.LeaseDuration = DEFAULT_LEASE_DURATION
    kubeconfig: flags.Kubeconfig = None
    context: flags.Context = None
    listen: flags.Listen = "127.0.0.1:0"
    tls_dir: flags.TlsDir = None
    verbose: flags.Verbose = False
    quiet: flags.Quiet = False
    log_format: flags.Format = logs.LogFormat.PLAIN

    def options(self) -> Options:
        given = {name: getattr(self, name, None) for name in Options.__dataclass_fields__}
        return Options(**{name: value for name, value in given.items() if value is not None})

    def configure_logs(self) -> None:
        logs.configure(verbose=self.verbose, quiet=self.quiet, log_format=self.log_format)


@dataclass(frozen=True, kw_only=True)
class RunFlags(_ProcessFlags):
    """Those of `run` and `serve`."""

    files: flags.Files = None
    modules: flags.Modules = None
    namespaces: flags.Namespaces = None
    all_namespaces: flags.AllNamespaces = False
    name: flags.Name = DEFAULT_NAME
    listen: flags.Listen = DEFAULT_LISTEN
    shards: flags.Shards = 1
    webhook_url: flags.WebhookUrl = None
    webhook_service: flags.WebhookService = None
    no_webhook: flags.NoWebhook = False
    failure_policy: flags.OnFailure = FailurePolicy.IGNORE
    stamp_system_namespaces: flags.StampSystemNamespaces = False
    tls_secret: flags.TlsSecret = None
    tls_hosts: flags.TlsHosts = None
    client_ca: flags.ClientCa = None
    reconcile_token_file: Annotated[Path | None, Option(help="A token that POST /reconcile accepts.")] = None

    def __post_init__(self) -> None:
        if self.namespaces and self.all_namespaces:
            raise OperatorError("Give --namespace or --all-namespaces, not both.")
        if self.no_webhook and (self.webhook_url or self.webhook_service):
            raise OperatorError("--no-webhook goes with neither --webhook-url nor --webhook-service.")


@flags.command(commands)
def run(given: RunFlags) -> None:
    """Run an operator against your cluster.

    With --kopf, run an operator written for kopf: see `hookop run --kopf --help`.
    """
    _run_handlers(given, with_controller=True)


@flags.command(commands)
def serve(given: RunFlags) -> None:
    """Serve handlers to `hookop watch` or to Metacontroller."""
    if given.shards != 1:
        raise OperatorError("--shards needs `hookop run`: one loop elsewhere would call one replica for every object.")
    _run_handlers(given, with_controller=False)


def _run_handlers(given: RunFlags, *, with_controller: bool) -> None:
    options = given.options()
    given.configure_logs()
    registry = load_handlers(given.files, given.modules)

    from hookop.manager import manager, modes

    run_until_signalled(manager.Manager(registry, options, modes.RUN if with_controller else modes.SERVE).run)
    exit_despite_threads(0)


@flags.command(commands)
def watch(
    given: _ProcessFlags,
    reconcile_url: Annotated[str, Option(metavar="URL", help="The base URL of `hookop serve`.")],
    reconcile_token_file: Annotated[Path, Option(help="A token that the server accepts.")],
    reconcile_ca_file: Annotated[Path | None, Option(help="Trust this CA instead of the system's.")] = None,
    reconcile_timeout: Annotated[float, Option(metavar="SECONDS", help="How long one call may take.")] = 10,
) -> None:
    """Run the watch loop for the handlers behind `hookop serve`."""
    from hookop.manager.watch import run_watch
    from hookop.remote.client import RemoteReconciler

    remote = RemoteReconciler(reconcile_url, reconcile_token_file, reconcile_ca_file, reconcile_timeout)
    given.configure_logs()
    run_until_signalled(partial(run_watch, remote, given.options()))
