"""What lasts from the start of `hookop dev` to Ctrl-C: the cluster, the address and the certificate."""

import contextlib
import importlib.machinery
import importlib.util
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import NoReturn

from hookop.core.copying import replace
from hookop.dev.children import Children
from hookop.dev.clusters import DevCluster, announced
from hookop.dev.manifests import Manifests
from hookop.dev.messages import Job
from hookop.dev.sources import Sources
from hookop.dev.supervisor import Supervisor
from hookop.errors import OperatorError
from hookop.local.control_plane import ControlPlane
from hookop.local.processes import Processes, free_port
from hookop.manager.signals import exit_despite_threads, run_until_signalled
from hookop.options import Options
from hookop.server.thread import bind
from hookop.tls.certificates import self_signed


def develop(job: Job, apply: list[Path], watch: list[Path]) -> NoReturn:
    """Raises OperatorError only for what no save can mend."""
    _check_names(job, watch)
    manifests, options = Manifests(apply), _with_a_port(job.options)
    job.configure_logs()
    print("Starting etcd and kube-apiserver...", file=sys.stderr)
    with contextlib.ExitStack() as stack:
        processes = stack.enter_context(contextlib.closing(Processes()))
        children = Children(processes)
        children.prepare()
        plane = stack.enter_context(ControlPlane())
        stack.enter_context(announced(DevCluster(os.getcwd(), str(plane.kubeconfig), str(plane.binaries))))
        _print_instructions(plane)
        _write_certificate(processes.folder, options)
        options = replace(options, kubeconfig=str(plane.kubeconfig), tls_dir=processes.folder)
        job = replace(job, options=options, link_token=plane.token)
        run_until_signalled(Supervisor(job, children, Sources(job.files, watch), manifests).run)
    exit_despite_threads(0)


def _check_names(job: Job, watch: list[Path]) -> None:
    if not job.files and not job.modules:
        raise OperatorError("Name a file with handlers, or a module with -m.")
    for file in job.files:
        if not file.is_file():
            raise OperatorError(f"There is no file {file.resolve()}.")
    for module in job.modules:
        top = module.partition(".")[0]  # to look any deeper would run the user's code
        if not (top and (importlib.util.find_spec(top) or importlib.machinery.PathFinder.find_spec(top, [""]))):
            raise OperatorError(f"Cannot import {module}: there is no module named {top!r}.")
    for path in watch:
        if not path.exists():
            raise OperatorError(f"--watch: there is no file or folder {path}.")


def _with_a_port(options: Options) -> Options:
    """Not one that the system picks: between two processes, an outgoing connection could take that."""
    if options.address[1] == 0:
        options = replace(options, listen=f"{options.listen.rpartition(':')[0]}:{free_port()}")
    bind(*options.address).close()
    return options


def _write_certificate(folder: Path, options: Options) -> None:
    """One for all processes, so that a browser asks about it once."""
    bundle = self_signed(options.hosts)
    (folder / "tls.crt").write_bytes(bundle.serving.certificate)
    (folder / "tls.key").write_bytes(bundle.serving.key)
    (folder / "ca.crt").write_bytes(bundle.trusted)


def _print_instructions(plane: ControlPlane) -> None:
    print("\nIn another terminal:\n\n    hookop kubectl get crds\n    hookop status --dev")
    print(f"\nOr, for any tool:\n\n    export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}")
    if not shutil.which("kubectl"):
        print(f"    alias kubectl={shlex.quote(str(plane.binaries / 'kubectl'))}")
    print("\nA save reloads the operator. Ctrl-C stops the cluster and deletes its data.\n", flush=True)
