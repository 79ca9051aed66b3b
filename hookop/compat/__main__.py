"""`python -m hookop.compat PROGRAM [ARGUMENT...]` runs a program in which `import kopf` resolves to hookop."""

import os
import runpy
import sys
from pathlib import Path

from hookop.compat.aliasing import install
from hookop.compat.loading import put_first

install()
match sys.argv[1:]:
    case ["-m", module, *arguments]:
        sys.argv = [module, *arguments]
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    case [file, *arguments] if os.path.isfile(file):
        sys.argv = [file, *arguments]
        del sys.path[0]  # the current folder, which `python FILE` would not have
        put_first([Path(file).resolve().parent])
        runpy.run_path(file, run_name="__main__")
    case _:
        sys.exit("Usage: python -m hookop.compat (FILE | -m MODULE) [ARGUMENT...], where FILE exists")
