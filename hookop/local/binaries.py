"""Finding the control plane's programs, and installing them once if need be."""

import asyncio
import fcntl
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import platformdirs

from hookop import floors
from hookop.errors import OperatorError

KUBERNETES = "1.34"
_PACKAGES = (f"kubernetes-server {KUBERNETES}.*", f"kubernetes-client {KUBERNETES}.*", "etcd >=3.4")
_REQUIRED = ("etcd", "kube-apiserver")


def control_plane_binaries() -> Path:
    """The folder with etcd and kube-apiserver."""
    if named := os.environ.get("KUBEBUILDER_ASSETS"):
        if missing := [name for name in _REQUIRED if not os.access(Path(named, name), os.X_OK)]:
            raise OperatorError(f"KUBEBUILDER_ASSETS is {named}, which has no {' and no '.join(missing)}.")
        return Path(named).resolve()
    return installed(f"kubernetes-{KUBERNETES}", *_PACKAGES)


def installed(name: str, *packages: str) -> Path:
    """The bin folder of conda-forge packages in the user's cache."""
    cache = platformdirs.user_cache_path("hookop", ensure_exists=True)
    prefix = cache / name
    done = prefix / ".complete"
    with (cache / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # parallel test runs arrive together
        if not done.exists():
            if not importlib.util.find_spec("rattler"):
                raise OperatorError(
                    f"Installing {name} needs py-rattler, which hookop's image leaves out: pip install py-rattler"
                )
            floors.require("py-rattler", f"Installing {name}")
            print(f"Installing {', '.join(packages)} from conda-forge into {prefix}, once.", file=sys.stderr)
            # In a process of its own, which gives the solver's memory back.
            if subprocess.run([sys.executable, "-P", "-m", __name__, prefix, *packages], check=False).returncode:
                raise OperatorError(
                    f"Cannot install {name} from conda-forge. To use programs that you already have, set "
                    "KUBEBUILDER_ASSETS to a folder with etcd and kube-apiserver."
                )
            done.touch()
    return prefix / "bin"


async def _install(prefix: str, packages: list[str]) -> None:
    import rattler

    print("Solving...", file=sys.stderr)
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    megabytes = sum(record.size or 0 for record in records) // 10**6
    print(f"Fetching {len(records)} packages, {megabytes} MB...", file=sys.stderr)
    await rattler.install(records, target_prefix=prefix, show_progress=True)


if __name__ == "__main__":
    try:
        asyncio.run(_install(sys.argv[1], sys.argv[2:]))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # the installer's native threads can crash an interpreter that is shutting down
