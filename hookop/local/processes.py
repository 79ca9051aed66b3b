"""Programs that never outlive the process that started them."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# Below the range from which outgoing connections take their ports, so none takes ours before it is bound.
_PORTS = range(20_000, 32_000)


class Processes:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="hookop-"))
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        # Sessions of their own keep Ctrl-C from them: the operator still needs its cluster while it stops.
        script = Path(__file__).with_name("guardian.py")
        self._guardian = subprocess.Popen(
            [sys.executable, "-I", "-S", script, self.folder],
            stdin=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )

    def start(self, name: str, command: Sequence[str | Path]) -> None:
        with (self.folder / f"{name}.log").open("ab") as output:
            self.spawn(name, command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def spawn(self, name: str, command: Sequence[str | Path], **options: Any) -> subprocess.Popen[bytes]:
        """With this process's standard streams, unless Popen's `options` name others."""
        process = self._running[name] = subprocess.Popen(command, start_new_session=True, **options)
        self._tell(f"+{process.pid}")
        return process

    def stop(self, name: str) -> None:
        """Kill it and whatever it has started. The control plane's data is thrown away, or safe in etcd."""
        if process := self._running.pop(name, None):
            with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS's answer for a group of zombies
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            self._tell(f"-{process.pid}")

    def exited(self) -> str | None:
        """The end of the log of a program that has exited."""
        for name, process in self._running.items():
            if process.poll() is not None:
                return f"{name} exited with {process.returncode}:\n{self.log_tail(name)}"
        return None

    def log_tail(self, name: str) -> str:
        return "\n".join((self.folder / f"{name}.log").read_text(errors="replace").splitlines()[-10:])

    def close(self) -> None:
        for name in reversed(list(self._running)):
            self.stop(name)
        assert self._guardian.stdin
        self._guardian.stdin.close()
        self._guardian.wait()

    def _tell(self, line: str) -> None:
        assert self._guardian.stdin
        self._guardian.stdin.write(f"{line}\n".encode())


_handed_out: set[int] = set()


def free_port() -> int:
    while True:
        port = random.SystemRandom().choice(_PORTS)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _handed_out:
            _handed_out.add(port)
            return port
