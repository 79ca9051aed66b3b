"""`hookop serve` and `hookop watch`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from hookop import logs
from hookop.cli import flags
from hookop.cli.run import RunFlags
from hookop.manager.signals import exit_despite_threads, run_until_signalled
from hookop.options import DEFAULT_LEASE_DURATION, Options

commands = typer.Typer()


@flags.command(commands)
def serve(given: RunFlags) -> None:
    """Serve handlers to `hookop watch` or to Metacontroller."""
    registry, options = given.load()

    from hookop.manager.manager import Manager
    from hookop.manager.modes import SERVE

    run_until_signalled(Manager(registry, options, SERVE).run)
    exit_despite_threads(0)


@commands.command()
def watch(
    reconcile_url: Annotated[str, Option(metavar="URL", help="The base URL of `hookop serve`.")],
    reconcile_token_file: Annotated[Path, Option(help="A token that the server accepts.")],
    reconcile_ca_file: Annotated[Path | None, Option(help="Trust this CA instead of the system's.")] = None,
    reconcile_timeout: Annotated[float, Option(metavar="SECONDS", help="How long one call may take.")] = 10,
    standalone: flags.Standalone = False,
    lease_duration: flags.LeaseDuration = DEFAULT_LEASE_DURATION,
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
    listen: flags.Listen = "127.0.0.1:0",
    tls_dir: Annotated[Path | None, Option(help="Serve tls.crt and tls.key from here.")] = None,
    verbose: flags.Verbose = False,
    quiet: flags.Quiet = False,
    log_format: flags.Format = logs.LogFormat.PLAIN,
) -> None:
    """Run the watch loop for the handlers behind `hookop serve`."""
    from hookop.manager.manager import run_watch
    from hookop.remote.client import RemoteReconciler

    remote = RemoteReconciler(reconcile_url, reconcile_token_file, reconcile_ca_file, reconcile_timeout)
    options = Options(
        standalone=standalone,
        lease_duration=lease_duration,
        kubeconfig=kubeconfig,
        context=context,
        listen=listen,
        tls_dir=tls_dir,
    )
    logs.configure(verbose=verbose, quiet=quiet, log_format=log_format)
    run_until_signalled(partial(run_watch, remote, options))
