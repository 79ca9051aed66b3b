"""A script that cleans up after programs whose owner was killed.

It reads `+PID` and `-PID` lines. When its input closes, it kills the groups of those left and removes the folder.
"""

import contextlib
import os
import shutil
import signal
import sys

if __name__ == "__main__":
    alive: set[int] = set()
    for line in sys.stdin:
        (alive.add if line[0] == "+" else alive.discard)(int(line[1:]))
    for pid in alive:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
