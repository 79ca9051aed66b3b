"""`python -m tests.support.conda_python 3.13` prints the path of that Python, which it installs on first use."""

import sys

from hookop.local.binaries import installed

if __name__ == "__main__":
    print(installed(f"python-{sys.argv[1]}", f"python {sys.argv[1]}.*") / "python")
