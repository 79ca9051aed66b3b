"""Running the files of tests/compat/operators under real kopf or under `hookop run --kopf`."""

import itertools
import json
import socket
import sys
from pathlib import Path

from hookop.testing import wait_until
from tests.support.kopf_env import kopf_program
from tests.support.processes import Hookop

OPERATORS = Path(__file__).parents[1] / "compat" / "operators"


class Stage:
    """A cluster, a folder and the journal in which the operators note their calls."""

    def __init__(self, cluster, folder, **env):
        self.cluster, self._folder, self._numbers = cluster, folder, itertools.count(1)
        self._journal = folder / "journal"
        self._journal.touch()
        self._env = {
            "KUBECONFIG": str(cluster.kubeconfig),
            "JOURNAL": str(self._journal),
            "PYTHONPATH": str(OPERATORS),
            **{key: str(value) for key, value in env.items()},
        }

    def run(self, framework, *arguments):
        """The same arguments, to `kopf run` or to `hookop run --kopf`."""
        command = [kopf_program(), "run"] if framework == "kopf" else [sys.executable, "-m", "hookop", "run", "--kopf"]
        return self._start(command, arguments)

    def python(self, framework, *arguments):
        """A program that imports kopf."""
        real = framework == "kopf"
        return self._start(
            [kopf_program().with_name("python")] if real else [sys.executable, "-m", "hookop.compat"], arguments
        )

    def calls(self, handler=None, name=None):
        lines = self._journal.read_text().split("\n")[:-1]
        return [c for c in map(json.loads, lines) if handler in (None, c["handler"]) and name in (None, c["name"])]

    def wait_for(self, handler, name=None, count=1):
        wait_until(lambda: len(self.calls(handler, name)) >= count, f"call {count} of {handler} for {name}")

    def forget(self):
        self._journal.write_text("")

    def _start(self, command, arguments):
        log = self._folder / f"operator-{next(self._numbers)}.log"
        return Hookop(log, *arguments, command=command, env=self._env, cwd=OPERATORS)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
