"""The `hookop` command as a process of its own."""

import os
import signal
import subprocess
import sys

from hookop.testing import wait_until


class Hookop:
    """A context manager around a long-running command. Its output, both streams, goes to `log_path`."""

    def __init__(self, log_path, *arguments, env=None, command=(sys.executable, "-m", "hookop"), cwd=None):
        self._log_path = log_path
        with log_path.open("wb") as output:
            self.process = subprocess.Popen(
                [*command, *map(str, arguments)], stdout=output, stderr=output, env=os.environ | (env or {}), cwd=cwd
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.log)  # pytest shows it if the test failed

    @property
    def log(self):
        return self._log_path.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.log or self.process.poll() is not None, f"{text!r} in the log", 120)
        assert text in self.log

    def wait_ready(self):
        self.wait_for("Ready: ")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """SIGTERM, and its exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(120)


def run_hookop(*arguments, env=None):
    """A command that ends by itself."""
    command = [sys.executable, "-m", "hookop", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=180)
