"""`hookop crds`, `hookop manifests` and `hookop release`."""

import asyncio
import contextlib
import os
import re
import sys
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer
from typer import Argument, Option

from hookop.cli import flags
from hookop.core.annotations import DEFAULT_NAME, Identity
from hookop.errors import OperatorError
from hookop.handlers.kinds import HandlerKind
from hookop.handlers.loader import load, load_handlers
from hookop.handlers.registry import declared, definitions, get_default_registry
from hookop.logs import printable
from hookop.models.definition import CONVERT_PATH
from hookop.options import Options

if TYPE_CHECKING:
    from hookop.kube.client import Client

T = TypeVar("T")

commands = typer.Typer()

_FOR_METACONTROLLER = "With --metacontroller"


@commands.command()
def crds(
    files: flags.Files = None,
    modules: flags.Modules = None,
    webhook_url: Annotated[str | None, Option(metavar="URL", help="The operator's, for conversions.")] = None,
    webhook_service: flags.WebhookService = None,
) -> None:
    """Print the CRDs of the kinds that hookop.kind defines. It needs no cluster."""
    from hookop.admission.configuration import Endpoint
    from hookop.kube.go_yaml import dump

    options = Options(webhook_url=webhook_url, webhook_service=webhook_service)
    if not (files or modules):
        raise OperatorError("Name a file that calls hookop.kind, or a module with -m.")
    with contextlib.redirect_stdout(sys.stderr):
        load(files or (), modules or ())
    if not (found := definitions(get_default_registry())):
        raise OperatorError(f"hookop.kind is not called in {', '.join(map(str, [*(files or ()), *(modules or ())]))}.")
    webhook = Endpoint(webhook_url, options.service, b"").client_config(CONVERT_PATH) if options.has_webhook else None
    if not webhook and (names := ", ".join(each.name for each in found if each.needs_conversion)):
        _note(
            f"{names} will have no conversions until a running operator fills in its address. "
            "Give its --webhook-service or --webhook-url, so that applying this again does not undo that."
        )
    print("---\n".join(dump(each.crd(webhook)) for each in found), end="")


@commands.command()
def manifests(
    invocation: typer.Context,
    files: flags.Files = None,
    modules: flags.Modules = None,
    namespaces: flags.Namespaces = None,
    name: flags.Name = DEFAULT_NAME,
    image: Annotated[str | None, Option(metavar="REPOSITORY[:TAG]", help="The operator's image.")] = None,
    kopf: Annotated[bool, Option("--kopf", help="The handlers are written for kopf.")] = False,
    offline: Annotated[bool, Option("--offline", help="Ask no cluster: take each kind as it is spelt.")] = False,
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
    metacontroller: Annotated[bool, Option("--metacontroller", help="Print DecoratorControllers instead.")] = False,
    reconcile_url: Annotated[
        str | None, Option(metavar="URL", help="The base URL of `hookop serve`.", rich_help_panel=_FOR_METACONTROLLER)
    ] = None,
    token_secret: Annotated[
        str | None, Option(metavar="NS/NAME", help="A Secret with its `token`.", rich_help_panel=_FOR_METACONTROLLER)
    ] = None,
    ca_secret: Annotated[
        str | None,
        Option(
            metavar="NS/NAME",
            help="A Secret with its `ca.crt`; by default hookop-NAME-tls, beside the token's.",
            rich_help_panel=_FOR_METACONTROLLER,
        ),
    ] = None,
    ca_file: Annotated[Path | None, Option(help="Or that CA in a file.", rich_help_panel=_FOR_METACONTROLLER)] = None,
    hook_version: Annotated[str, Option(help="v1 or v2.", rich_help_panel=_FOR_METACONTROLLER)] = "v2",
) -> None:
    """Print the chart values, with the RBAC rules and CRDs, that these handlers need."""
    import yaml

    from hookop.deploy.rbac import Rules
    from hookop.kube.discovery import discover
    from hookop.kube.go_yaml import dump
    from hookop.remote.decorator_controllers import Hooks, decorator_controllers

    identity = Identity(Options(name=name).name)
    if kopf:
        from hookop.compat import aliasing, loading

        if metacontroller:
            raise OperatorError("Give --kopf or --metacontroller, not both.")
        aliasing.install()
    with contextlib.redirect_stdout(sys.stderr):  # what handlers' files print is not YAML
        registry = (loading.load_handlers if kopf else load_handlers)(files, modules)

    if metacontroller:
        if offline or not (reconcile_url and token_secret):
            raise OperatorError("--metacontroller needs --reconcile-url, --token-secret and a cluster to ask.")
        token = _secret_key("--token-secret", token_secret, "token")
        if ca_secret and ca_file:
            raise OperatorError("Give --ca-secret or --ca-file, not both.")
        in_secret = _secret_key("--ca-secret", ca_secret or f"{token[0]}/{identity.manager}-tls", "ca.crt")
        hooks = Hooks(url=reconcile_url, token=token, ca=_pem(ca_file) if ca_file else in_secret, version=hook_version)
        controllers = decorator_controllers(registry, _ask(kubeconfig, context, discover), identity, hooks)
        print(yaml.safe_dump_all(controllers, sort_keys=False), end="")
        return
    if reconcile_url or token_secret or ca_secret or ca_file:
        raise OperatorError("--reconcile-url, --token-secret, --ca-secret and --ca-file need --metacontroller.")

    served = None
    try:
        served = None if offline else _ask(kubeconfig, context, discover)
    except OperatorError as error:
        if kubeconfig or context:
            raise
        _note(f"Going on without a cluster. {error}")
    rules = Rules(registry, served)
    if rules.assumed:
        _note(f"Taken as spelt: {', '.join(rules.assumed)}. Move any that is cluster-scoped to rbac.clusterRules.")
    named = (source := invocation.get_parameter_source("name")) and source.name != "DEFAULT"
    if kopf and not named and declared(registry, HandlerKind.STARTUP):
        _note(
            f"The operator is named {name!r}, whatever annotation prefix its startup handlers set: they are not run "
            "here. Give --name if it has run under another name, or if the cluster has other hookop operators."
        )
    handlers = {"files": list(_as_in_the_image(files or [])), "modules": modules or []}
    values = {
        "operatorName": name,
        **({} if image is None else {"image": _image(image)}),
        "handlers": {**handlers, "kopf": True} if kopf else handlers,
        "namespaces": namespaces or [],
        "rbac": rules.values(),
    }
    print("# Values for the hookop chart. Declare with hookop.needs what handlers do with a client.")
    print(yaml.safe_dump(values, sort_keys=False, default_flow_style=None, width=120), end="")
    if found := definitions(registry):
        print(dump({"crds": [each.crd() for each in found]}), end="")


@commands.command()
def release(
    resources: Annotated[list[str] | None, Argument(metavar="[RESOURCE]...", help="By default every kind.")] = None,
    namespaces: Annotated[list[str] | None, Option("--namespace", "-n", help="By default every namespace.")] = None,
    name: flags.Name = DEFAULT_NAME,
    finalizer: Annotated[str | None, Option(help="This one too: settings.persistence.finalizer.")] = None,
    keep_finalizers: Annotated[bool, Option("--keep-finalizers", help="Remove only annotations and webhooks.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would be done.")] = False,
    force: Annotated[bool, Option("--force", help="Even while a replica holds the Lease.")] = False,
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
) -> None:
    """Take a stopped operator's finalizer and annotations off its objects, running no delete handler.

    Unless kinds or namespaces are named, its webhook configurations go too.
    """
    from hookop.deploy.release import Release

    identity = Identity(Options(name=name).name, finalizer)
    for namespace in namespaces or ():
        if not re.fullmatch(r"[-a-z0-9]+", namespace):
            raise OperatorError(f"--namespace takes one name here, not {namespace!r}.")

    def report(line: str) -> None:
        print(printable(line) + (" (dry run)" if dry_run else ""), flush=True)

    async def work(client: "Client") -> list[str]:
        job = Release(client, identity, report, keep_finalizers, dry_run)
        kinds = await job.kinds(resources or ())
        if not (force or dry_run):
            await job.refuse_while_it_runs()
        if not (resources or namespaces):
            await job.remove_webhooks()  # first: with no one behind them, they may refuse the other writes
        for kind in kinds:
            if kind.namespaced and namespaces:
                for namespace in namespaces:
                    await job.free_all(kind, namespace)
            elif resources or not namespaces:  # -n leaves out the cluster-scoped kinds that are not named
                await job.free_all(kind, None)
        report(f"Objects freed: {job.freed}")
        return job.problems

    if problems := _ask(kubeconfig, context, work):
        raise OperatorError("\n".join(["Not all is released; it is safe to run this again.", *problems]))


def _ask(kubeconfig: str | None, context: str | None, work: Callable[["Client"], Awaitable[T]]) -> T:
    from hookop.kube.client import Client
    from hookop.kube.credentials import DefaultLogin
    from hookop.kube.errors import KubeError

    async def connected() -> T:
        async with Client(DefaultLogin(kubeconfig, context)) as client:
            return await work(client)

    try:
        return asyncio.run(connected())
    except KubeError as error:
        raise OperatorError(f"A request to the cluster failed: {error}") from None


def _as_in_the_image(files: list[Path]) -> Iterator[str]:
    """Its working directory stands for the present one; a file from elsewhere is taken to be copied there."""
    for file in files:
        relative = Path(os.path.relpath(file))
        yield file.name if ".." in relative.parts else relative.as_posix()


def _image(reference: str) -> dict[str, str]:
    repository = r"(?P<repository>([-.\w]+(:\d+)?/)?[a-z0-9][-._/a-z0-9]*)"
    if not (
        found := re.fullmatch(repository + r"(:(?P<tag>\w[-.\w]*))?(@(?P<digest>sha256:[0-9a-f]{64}))?", reference)
    ):
        raise OperatorError(f"--image takes REPOSITORY[:TAG][@DIGEST], in lower case, not {reference!r}.")
    return {key: value for key, value in found.groupdict().items() if value}


def _secret_key(flag: str, value: str, key: str) -> tuple[str, str, str]:
    if not (found := re.fullmatch(r"([-a-z0-9]+)/([-.a-z0-9]+)", value)):
        raise OperatorError(f"{flag} takes NAMESPACE/NAME, not {value!r}.")
    return found[1], found[2], key


def _pem(file: Path) -> str:
    """The certificates alone, should a key be in the same file."""
    from hookop.tls.certificates import joined

    try:
        pem = joined(file.read_bytes())
    except OSError as error:
        raise OperatorError(f"--ca-file: cannot read {file}: {error.strerror}.") from None
    if not pem:
        raise OperatorError(f"--ca-file: {file} holds no PEM certificate.")
    return pem.decode()


def _note(text: str) -> None:
    print(printable(text), file=sys.stderr)
