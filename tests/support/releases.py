"""The code of earlier releases, from git's history."""

import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
_FIRST = "b5acc58"


def first_release(parent):
    """A new folder with that release's package in it."""
    (folder := parent / _FIRST).mkdir()
    archive = subprocess.run(["git", "archive", _FIRST, "hookop"], cwd=CHECKOUT, capture_output=True)
    assert archive.returncode == 0, f"This test needs a clone with its history: {archive.stderr.decode()}"
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder
