"""Importing this makes `import kopf` resolve to hookop, as in `pytest -p hookop.compat.as_kopf`."""

from hookop.compat.aliasing import install

install()
