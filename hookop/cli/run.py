"""`hookop run`, `serve`, `watch` and `dev`."""

import asyncio
import os
import shlex
import shutil
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from hookop import logs
from hookop.cli import flags
from hookop.core.annotations import DEFAULT_NAME
from hookop.core.documents import Object
from hookop.errors import OperatorError
from hookop.handlers import registry as registries
from hookop.handlers.loader import load
from hookop.handlers.registry import OperatorRegistry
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


@commands.command()
def dev(
    files: flags.Files = None,
    modules: flags.Modules = None,
    apply: Annotated[list[Path] | None, Option(metavar="YAML", help="A file or a folder to apply.")] = None,
    name: flags.Name = DEFAULT_NAME,
    listen: flags.Listen = "127.0.0.1:0",
    no_webhook: flags.NoWebhook = False,
    verbose: flags.Verbose = False,
    quiet: flags.Quiet = False,
    log_format: flags.Format = logs.LogFormat.PLAIN,
) -> None:
    """Run an operator against a throwaway etcd and kube-apiserver on this machine."""
    from hookop.kube.apply import apply_manifests
    from hookop.kube.client import Client
    from hookop.kube.credentials import DefaultLogin
    from hookop.kube.manifests import read_manifests
    from hookop.local.control_plane import ControlPlane
    from hookop.manager.manager import Manager

    logs.configure(verbose=verbose, quiet=quiet, log_format=log_format)
    options = Options(name=name, standalone=True, listen=listen, local_webhook=not no_webhook)
    manifests = [manifest for path in apply or () for manifest in read_manifests(path)]
    print("Starting etcd and kube-apiserver...", file=sys.stderr)
    with ControlPlane() as plane:
        # Before the import: handlers' own clients must find this cluster, never the user's real one.
        os.environ["KUBECONFIG"] = kubeconfig = str(plane.kubeconfig)
        operator = Manager(load_handlers(files, modules), replace(options, kubeconfig=kubeconfig))
        print(f"\nIn another terminal:\n\n    export KUBECONFIG={shlex.quote(kubeconfig)}")
        if not shutil.which("kubectl"):
            print(f"    alias kubectl={shlex.quote(str(plane.binaries / 'kubectl'))}")
        print("\nCtrl-C stops the cluster and deletes its data.\n", flush=True)

        async def apply_all(some: list[Object]) -> None:
            async with Client(DefaultLogin(kubeconfig)) as client:
                await apply_manifests(client, some, "default")

        async def greet(custom: list[Object]) -> None:
            while operator.process is None:  # noqa: ASYNC110 - once, for a few milliseconds
                await asyncio.sleep(0.02)
            # In the fragment, which a browser sends to no server. The token dies with this cluster.
            print(f"Status page: {operator.process.https.url}/#token={plane.token}", flush=True)
            print("(Its certificate is self-signed, so your browser will ask.)\n", flush=True)
            await operator.ready.wait()
            await apply_all(custom)

        async def work(stop: asyncio.Event) -> None:
            # Custom objects wait for the webhook, so that they are created as they would be in a real cluster.
            defined = [each.get("spec") or {} for each in manifests if each["kind"] == "CustomResourceDefinition"]
            groups = {spec.get("group") for spec in defined}
            custom = [each for each in manifests if each["apiVersion"].partition("/")[0] in groups]
            await apply_all([each for each in manifests if each not in custom])
            running = asyncio.create_task(operator.run(stop))
            greeting = asyncio.create_task(greet(custom))
            await asyncio.wait([running, greeting], return_when=asyncio.FIRST_COMPLETED)
            if not greeting.cancel() and greeting.exception():
                stop.set()
                await running
                greeting.result()
            await running

        run_until_signalled(work)
    exit_despite_threads(0)


def load_handlers(files: list[Path] | None, modules: list[str] | None) -> OperatorRegistry:
    if not files and not modules:
        raise OperatorError("Name a file with handlers, or a module with -m.")
    load(files or (), modules or ())
    registry = registries.get_default_registry()
    registries.check(registry)
    if not registries.declared(registry):
        raise OperatorError(f"No handler is declared in {', '.join(map(str, [*(files or ()), *(modules or ())]))}.")
    return registry
