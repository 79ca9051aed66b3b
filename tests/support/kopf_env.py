"""Real kopf, in an environment of its own, so that hookop's tests run with kopf not installed."""

import fcntl
import subprocess
import sys

import platformdirs

KOPF = "1.45.2"


def kopf_program():
    """The path of `kopf`, installed in the user's cache on first use. Its `python` lies next to it."""
    cache = platformdirs.user_cache_path("hookop", ensure_exists=True)
    prefix = cache / f"kopf-{KOPF}-{sys.implementation.cache_tag}"
    done = prefix / ".complete"
    with (cache / ".kopf.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # parallel test runs arrive together
        if not (done.exists() and (prefix / "bin" / "python").exists()):
            subprocess.run([sys.executable, "-m", "venv", "--clear", prefix], check=True)
            subprocess.run([prefix / "bin" / "pip", "install", "--quiet", f"kopf=={KOPF}"], check=True)
            done.touch()
    return prefix / "bin" / "kopf"
