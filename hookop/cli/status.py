"""`hookop status`, `wait`, `trigger`, `pause` and `unpause`."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from hookop.cli import flags
from hookop.core.annotations import DEFAULT_NAME, Identity
from hookop.core.pause import MAX_REASON
from hookop.errors import OperatorError
from hookop.options import Options

if TYPE_CHECKING:
    from hookop.cli.status_commands import Selection

commands = typer.Typer()

_REST = "Asking an operator instead of the cluster"
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "": 1}
_SPAN = r"(\d+(?:\.\d+)?)(ms|s|m|h|$)"


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"


def _seconds(text: str) -> float:
    if not re.fullmatch(f"({_SPAN})+", text):
        raise typer.BadParameter(f"{text!r} is no duration: write 90s, 5m or 1h30m.")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_SPAN, text))


Objects = Annotated[list[str], Argument(metavar="KIND/NAME...", help="Or KIND NAME..., or KIND with --all.")]
Everything = Annotated[bool, Option("--all", help="Every object of the kind.")]
Namespace = Annotated[str | None, Option("--namespace", "-n", help="Instead of the context's namespace.")]
AllNamespaces = Annotated[bool, Option("--all-namespaces", "-A", help="Look in every namespace.")]
ThenWait = Annotated[bool, Option("--wait", help="Then do as `hookop wait` does.")]
Timeout = Annotated[str, Option(metavar="DURATION", help="How long to wait, as in 90s or 1h30m.")]
Dev = Annotated[bool, Option("--dev", help="Use the cluster of a running `hookop dev`.")]
Server = Annotated[str | None, Option(metavar="URL", help="The operator's address.", rich_help_panel=_REST)]
Token = Annotated[str | None, Option(envvar="HOOKOP_TOKEN", help="A Kubernetes token.", rich_help_panel=_REST)]
Authority = Annotated[
    Path | None, Option("--certificate-authority", help="The CA of the operator's certificate.", rich_help_panel=_REST)
]
Insecure = Annotated[bool, Option("--insecure-skip-tls-verify", help="Trust any certificate.", rich_help_panel=_REST)]


@dataclass(frozen=True, slots=True)
class _Where:
    """The flags that all these commands take."""

    namespace: Namespace = None
    all_namespaces: AllNamespaces = False
    name: flags.Name = DEFAULT_NAME
    kubeconfig: flags.Kubeconfig = None
    context: flags.Context = None
    dev: Dev = False
    server: Server = None
    token: Token = None
    authority: Authority = None
    insecure: Insecure = False

    def run(self, words: list[str], work: Callable[["Selection"], Awaitable[int]]) -> None:
        from hookop.cli.status_commands import Selection
        from hookop.dev.clusters import find_cluster
        from hookop.kube.credentials import DefaultLogin
        from hookop.status.clients import FromCluster, FromServer

        if self.namespace and self.all_namespaces:
            raise OperatorError("Give --namespace or --all-namespaces, not both.")
        if self.server and (self.kubeconfig or self.context):
            raise OperatorError("--server goes with neither --kubeconfig nor --context.")
        if self.dev and (self.server or self.kubeconfig or self.context):
            raise OperatorError("--dev goes with none of --server, --kubeconfig and --context.")
        identity = Identity(Options(name=self.name).name)
        kubeconfig = find_cluster().kubeconfig if self.dev else self.kubeconfig

        async def main() -> int:
            if self.server:
                opened = FromServer.opened(self.server, self.token, self.authority, self.insecure)
            else:
                opened = FromCluster.opened(DefaultLogin(kubeconfig, self.context), identity)
            async with opened as source:
                namespace = None if self.all_namespaces else self.namespace or source.namespace
                return await work(Selection(source, words, namespace))

        raise typer.Exit(asyncio.run(main()))


@flags.command(commands)
def status(
    where: _Where,
    objects: Annotated[list[str] | None, Argument(metavar="[KIND[/NAME]]...", help="By default, all.")] = None,
    watch: Annotated[bool, Option("--watch", "-w", help="Go on, and print what changes.")] = False,
    output: Annotated[Output, Option("--output", "-o", help="How to print.")] = Output.TABLE,
) -> None:
    """Show whether each object's latest spec is handled, and if not, where it is stuck."""
    from hookop.cli import status_commands, status_watch

    show = status_watch.watch if watch else status_commands.status
    where.run(objects or [], lambda selection: show(selection, as_json=output is Output.JSON))


@flags.command(commands)
def wait(
    where: _Where,
    objects: Objects,
    everything: Everything = False,
    timeout: Timeout = "5m",
) -> None:
    """Wait until the latest spec is handled. Exits with 1 if it fails for good or is paused, and 3 at the timeout."""
    from hookop.cli import status_commands

    seconds = _seconds(timeout)

    async def work(selection: "Selection") -> int:
        return await status_commands.wait(selection.source, await selection.exactly(everything), seconds)

    where.run(objects, work)


@flags.command(commands)
def trigger(
    where: _Where,
    objects: Objects,
    everything: Everything = False,
    handlers: Annotated[
        list[str] | None, Option("--handler", metavar="ID", help="Run just this one; may be repeated.")
    ] = None,
    then_wait: ThenWait = False,
    timeout: Timeout = "5m",
) -> None:
    """Run the update handlers again, and any that has failed."""
    from hookop.cli import status_commands

    seconds = _seconds(timeout) if then_wait else None
    where.run(objects, lambda selection: status_commands.trigger(selection, everything, handlers or [], seconds))


@flags.command(commands)
def pause(
    where: _Where,
    objects: Objects,
    everything: Everything = False,
    reason: Annotated[str, Option(metavar="TEXT", help="Shown, after your name, wherever the state is.")] = "",
) -> None:
    """Start no handler, timer or child write for these objects, and stop their daemons."""
    from hookop.cli import status_commands

    if len(reason) > MAX_REASON:
        raise typer.BadParameter(f"--reason takes at most {MAX_REASON} characters.")
    text = reason.encode(errors="replace").decode()  # an argument need not be UTF-8, as JSON must
    where.run(objects, lambda selection: status_commands.pause(selection, everything, text))


@flags.command(commands)
def unpause(
    where: _Where,
    objects: Objects,
    everything: Everything = False,
    then_wait: ThenWait = False,
    timeout: Timeout = "5m",
) -> None:
    """End a pause. The handlers that are behind run, and no others."""
    from hookop.cli import status_commands

    seconds = _seconds(timeout) if then_wait else None
    where.run(objects, lambda selection: status_commands.unpause(selection, everything, seconds))
