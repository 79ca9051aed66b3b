"""Finding the cluster of a running `hookop dev` from another terminal.

Each keeps a file locked while it lives, so one that was killed is never taken for a running one.
"""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import platformdirs

from hookop.errors import OperatorError
from hookop.logs import log


@dataclass(frozen=True)
class DevCluster:
    """Paths only: the token stays in the kubeconfig."""

    folder: str
    """Where `hookop dev` was started."""
    kubeconfig: str
    binaries: str


@contextlib.contextmanager
def announced(cluster: DevCluster) -> Iterator[None]:
    """Have `find_cluster` find it for as long as the block lasts."""
    record = _records() / f"{time.time_ns()}-{os.getpid()}.json"
    with contextlib.ExitStack() as stack:
        try:
            record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _running()  # clears away those of killed processes
            file = stack.enter_context((draft := record.with_suffix(".new")).open("w"))
            fcntl.flock(file, fcntl.LOCK_EX)
            print(json.dumps(asdict(cluster)), file=file, flush=True)
            draft.rename(record)
            stack.callback(record.unlink, missing_ok=True)
        except OSError as error:
            log.warning("`hookop kubectl` and --dev will not find this cluster: %s", error)
        yield


def find_cluster() -> DevCluster:
    """The latest that was started in this folder or the nearest above it, or else the only one."""
    running, here = _running(), Path.cwd()
    by_folder = {Path(each.folder): each for each in running}
    for folder in (here, *here.parents):
        if folder in by_folder:
            return by_folder[folder]
    if not running:
        raise OperatorError("No `hookop dev` is running. Start one in another terminal.")
    if len(by_folder) > 1:
        raise OperatorError(f"`hookop dev` runs in {' and in '.join(map(str, by_folder))}. Go to the one you mean.")
    return running[-1]


def _running() -> list[DevCluster]:
    found = []
    for record in sorted(_records().glob("*.json")):
        with contextlib.suppress(OSError), record.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                found.append(DevCluster(**json.load(file)))
            else:
                record.unlink()
    return found


def _records() -> Path:
    return platformdirs.user_state_path("hookop") / "dev"
