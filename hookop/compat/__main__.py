"""`python -m hookop.compat PROGRAM [ARGUMENT...]` runs a program in which `import kopf` resolves to hookop."""

import os
import runpy
import sys

from hookop.compat.aliasing import install

install()
match sys.argv[1:]:
    case ["-m", module, *arguments]:
        sys.argv = [module, *arguments]
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    case [file, *arguments] if os.path.isfile(file):
        sys.argv, sys.path[0] = [file, *arguments], os.path.dirname(os.path.abspath(file))
        runpy.run_path(file, run_name="__main__")
    case _:
        sys.exit("Usage: python -m hookop.compat (FILE | -m MODULE) [ARGUMENT...], where FILE exists")
