"""`hookop serve` and `hookop watch`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from hookop import logs
from hookop.cli import flags
from hookop.cli import run as running
from hookop.manager.signals import exit_despite_threads, run_until_signalled
from hookop.options import DEFAULT_LEASE_DURATION, Options

commands = typer.Typer()


def _start_server(files: list[Path] | None, modules: list[str] | None, options: Options) -> None:
    registry = running.load_handlers(files, modules)

    from hookop.remote.serve import Server

    run_until_signalled(Server(registry, options).run)
    exit_despite_threads(0)


commands.command(
    "serve",
    help="Serve handlers to `hookop watch` or to Metacontroller.",
    context_settings={"obj": _start_server},
)(running.run)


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
    verbose: flags.Verbose = False,
    quiet: flags.Quiet = False,
    log_format: flags.Format = logs.LogFormat.PLAIN,
) -> None:
    """Run the watch loop for the handlers behind `hookop serve`."""
    from hookop.remote.watch import Watcher, WatchOptions

    options = WatchOptions(
        url=reconcile_url,
        token_file=reconcile_token_file,
        ca_file=reconcile_ca_file,
        timeout=reconcile_timeout,
        standalone=standalone,
        lease_duration=lease_duration,
        kubeconfig=kubeconfig,
        context=context,
    )
    logs.configure(verbose=verbose, quiet=quiet, log_format=log_format)
    run_until_signalled(Watcher(options).run)
