"""`hookop dev` and `hookop kubectl`."""

import importlib.util
import os
import shutil
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hookop import floors, logs
from hookop.cli import flags
from hookop.core.annotations import DEFAULT_NAME
from hookop.errors import OperatorError
from hookop.options import Options

commands = typer.Typer()


@commands.command()
def dev(
    files: flags.Files = None,
    modules: flags.Modules = None,
    apply: Annotated[
        list[Path] | None, Option(metavar="YAML", help="A file or a folder to apply, and again as it changes.")
    ] = None,
    watch: Annotated[
        list[Path] | None, Option(metavar="PATH", help="Reload for this file or folder too, such as of templates.")
    ] = None,
    no_rerun: Annotated[bool, Option("--no-rerun", help="At a reload, do not run handlers again.")] = False,
    name: flags.Name = DEFAULT_NAME,
    listen: flags.Listen = "127.0.0.1:0",
    no_webhook: flags.NoWebhook = False,
    verbose: flags.Verbose = False,
    quiet: flags.Quiet = False,
    log_format: flags.Format = logs.LogFormat.PLAIN,
) -> None:
    """Run an operator against a throwaway etcd and kube-apiserver on this machine, and reload it at each save."""
    if not importlib.util.find_spec("watchfiles"):
        raise OperatorError(
            "`hookop dev` needs packages that hookop's image leaves out. "
            "Run it outside the image, or: pip install py-rattler watchfiles"
        )
    floors.require("watchfiles", "`hookop dev`")
    from hookop.dev.messages import Job
    from hookop.dev.session import develop

    job = Job(
        files=files or [],
        modules=modules or [],
        options=Options(name=name, standalone=True, listen=listen, local_webhook=not no_webhook),
        rerun=not no_rerun,
        verbose=verbose,
        quiet=quiet,
        log_format=log_format,
    )
    develop(job, apply or [], watch or [])


@commands.command(context_settings={"ignore_unknown_options": True})
def kubectl(arguments: Annotated[list[str] | None, Argument(help="As for kubectl.")] = None) -> None:
    """Run kubectl against the cluster of a running `hookop dev`, and never another."""
    from hookop.dev.clusters import find_cluster

    cluster = find_cluster()
    if not (program := shutil.which("kubectl", path=cluster.binaries) or shutil.which("kubectl")):
        raise OperatorError(f"There is no kubectl in {cluster.binaries}, nor on the PATH.")
    cache = Path(cluster.kubeconfig).with_name("kubectl-cache")  # instead of ~/.kube/cache
    environment = os.environ | {"KUBECONFIG": cluster.kubeconfig, "KUBECACHEDIR": str(cache)}
    os.execve(program, ["kubectl", *(arguments or ())], environment)
