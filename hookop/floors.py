"""One message for a dependency that is too old. pip only warns when a later install lowers one."""

import functools
import re
import sys
from importlib import metadata
from pathlib import Path

from hookop.errors import OperatorError

# Most operators never load these, so each is checked where it is used.
_ON_DEMAND = ("kubernetes-asyncio", "py-rattler", "watchfiles")


def _check_at_import() -> None:
    """Before any of them is imported, which would fail with an error that names no version."""
    found = (problem(name, floor, "hookop") for name, floor in declared().items() if name not in _ON_DEMAND)
    if message := " ".join(filter(None, found)):
        is_command = Path(sys.argv[0]).name in ("hookop", "-m") if sys.argv else False
        raise SystemExit(f"Error: {message}") if is_command else ImportError(message)


def require(name: str, user: str, floor: str | None = None) -> None:
    """`user` is what needs the package: from `floor`, or else from the version in pyproject.toml."""
    if message := problem(name, floor or declared().get(name, "0"), user):
        raise OperatorError(message)


@functools.cache
def declared() -> dict[str, str]:
    try:
        requirements = metadata.requires("hookop") or ()
    except metadata.PackageNotFoundError:
        return {}
    return {found[1]: found[2] for each in requirements if (found := re.fullmatch(r"([\w-]+)>=([\d.]+)", each))}


@functools.cache
def problem(name: str, floor: str, user: str) -> str | None:
    try:
        text = metadata.distribution(name).read_text("METADATA") or ""  # parsing it all would take milliseconds
    except metadata.PackageNotFoundError:
        return None  # its import says so, unless it is there without metadata
    found = re.search(r"^Version: *(\d+(?:\.\d+)*)", text, re.MULTILINE)
    if not found or _numbers(found[1]) >= _numbers(floor):
        return None
    return f"{user} needs {name} {floor} or later, and {found[1]} is installed: pip install '{name}>={floor}'."


def _numbers(version: str) -> list[int]:
    return [*map(int, version.split(".")), 0, 0, 0][:4]


_check_at_import()
