"""`hookop run` and `hookop dev`."""

import asyncio
import shlex
import shutil
import sys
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


@commands.command()
def run(
    invocation: typer.Context,
    files: flags.Files = None,
    modules: flags.Modules = None,
    namespaces: flags.Namespaces = None,
    all_namespaces: flags.AllNamespaces = False,
    name: flags.Name = DEFAULT_NAME,
    standalone: flags.Standalone = False,
    lease_duration: flags.LeaseDuration = DEFAULT_LEASE_DURATION,
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
    listen: flags.Listen = DEFAULT_LISTEN,
    webhook_url: flags.WebhookUrl = None,
    webhook_service: flags.WebhookService = None,
    no_webhook: flags.NoWebhook = False,
    failure_policy: flags.OnFailure = FailurePolicy.IGNORE,
    stamp_system_namespaces: flags.StampSystemNamespaces = False,
    tls_secret: flags.TlsSecret = None,
    tls_hosts: flags.TlsHosts = None,
    tls_dir: flags.TlsDir = None,
    client_ca: flags.ClientCa = None,
    reconcile_token_file: Annotated[Path | None, Option(help="A token that POST /reconcile accepts.")] = None,
    verbose: flags.Verbose = False,
    quiet: flags.Quiet = False,
    log_format: flags.Format = logs.LogFormat.PLAIN,
) -> None:
    """Run an operator against your cluster.

    With --kopf, run an operator written for kopf: see `hookop run --kopf --help`.
    """
    if namespaces and all_namespaces:
        raise OperatorError("Give --namespace or --all-namespaces, not both.")
    if no_webhook and (webhook_url or webhook_service):
        raise OperatorError("--no-webhook goes with neither --webhook-url nor --webhook-service.")
    options = Options(
        name=name,
        namespaces=namespaces or (),
        standalone=standalone,
        kubeconfig=kubeconfig,
        context=context,
        listen=listen,
        webhook_url=webhook_url,
        webhook_service=webhook_service,
        reconcile_token_file=reconcile_token_file,
        lease_duration=lease_duration,
        failure_policy=failure_policy,
        stamp_system_namespaces=stamp_system_namespaces,
        tls_secret=tls_secret,
        tls_hosts=tls_hosts or (),
        tls_dir=tls_dir,
        client_ca=client_ca,
    )
    logs.configure(verbose=verbose, quiet=quiet, log_format=log_format)
    start = invocation.obj or start_operator  # a command with the same flags brings its own
    start(files, modules, options)


def start_operator(files: list[Path] | None, modules: list[str] | None, options: Options) -> None:
    registry = load_handlers(files, modules)

    from hookop.manager.manager import Operator

    run_until_signalled(Operator(registry, options).run)
    exit_despite_threads(0)


@commands.command()
def dev(
    files: flags.Files = None,
    modules: flags.Modules = None,
    apply: Annotated[list[Path] | None, Option(metavar="YAML", help="CRDs and objects to apply.")] = None,
    name: flags.Name = DEFAULT_NAME,
    listen: flags.Listen = "127.0.0.1:0",
    no_webhook: flags.NoWebhook = False,
    verbose: flags.Verbose = False,
    quiet: flags.Quiet = False,
    log_format: flags.Format = logs.LogFormat.PLAIN,
) -> None:
    """Run an operator against a throwaway etcd and kube-apiserver on this machine."""
    import dataclasses
    import os

    from hookop.kube.apply import apply_manifests, read_manifests
    from hookop.kube.client import Client
    from hookop.kube.credentials import DefaultLogin
    from hookop.local.control_plane import ControlPlane
    from hookop.manager.manager import Operator

    logs.configure(verbose=verbose, quiet=quiet, log_format=log_format)
    options = Options(name=name, standalone=True, listen=listen, local_webhook=not no_webhook)
    manifests = [manifest for path in apply or () for manifest in read_manifests(path)]
    print("Starting etcd and kube-apiserver...", file=sys.stderr)
    with ControlPlane() as plane:
        # Before the import: handlers' own clients must find this cluster, never the user's real one.
        os.environ["KUBECONFIG"] = kubeconfig = str(plane.kubeconfig)
        operator = Operator(load_handlers(files, modules), dataclasses.replace(options, kubeconfig=kubeconfig))
        print(f"\nIn another terminal:\n\n    export KUBECONFIG={shlex.quote(kubeconfig)}")
        if not shutil.which("kubectl"):
            print(f"    alias kubectl={shlex.quote(str(plane.binaries / 'kubectl'))}")
        print("\nCtrl-C stops the cluster and deletes its data.\n", flush=True)

        async def apply_all(some: list[Object]) -> None:
            async with Client(DefaultLogin(kubeconfig)) as client:
                await apply_manifests(client, some, "default")

        async def greet(custom: list[Object]) -> None:
            while operator.serving is None:  # noqa: ASYNC110 - once, for a few milliseconds
                await asyncio.sleep(0.02)
            # In the fragment, which a browser sends to no server. The token dies with this cluster.
            print(f"Status page: {operator.serving.url}/#token={plane.token}", flush=True)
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
