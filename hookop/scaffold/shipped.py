"""The chart and the sources of the base image, which a wheel carries so that its user needs no checkout."""

import tarfile
from pathlib import Path
from typing import BinaryIO

import hookop
from hookop.errors import OperatorError

BASE_IMAGE = f"hookop:{hookop.__version__}"

_PACKAGE = Path(hookop.__file__).parent
_BESIDE_THE_PACKAGE = ("Dockerfile", "README.md", "charts", "constraints.txt", "pyproject.toml")


def chart() -> Path:
    """The folder of the Helm chart."""
    return _root() / "charts" / "hookop"


def write_image_context(output: BinaryIO) -> None:
    """A tar of all that the Dockerfile copies, with the code that is installed here."""
    root = _root()
    with tarfile.open(fileobj=output, mode="w|", dereference=True) as archive:
        for path in (*(root / name for name in _BESIDE_THE_PACKAGE), _PACKAGE):
            archive.add(path, path.name, filter=_without_caches)


def _without_caches(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if member.name.endswith("/__pycache__") else member


def _root() -> Path:
    for folder in (_PACKAGE.with_name("hookop_shipped"), _PACKAGE.parent):  # of a wheel, and of a checkout
        if all((folder / name).exists() for name in _BESIDE_THE_PACKAGE):
            return folder
    raise OperatorError(f"The chart and the Dockerfile are missing beside {_PACKAGE}. Install hookop again.")
