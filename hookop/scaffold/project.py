"""Writing a project's files."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from string import Template

from hookop.errors import OperatorError
from hookop.kube.go_yaml import dump
from hookop.scaffold.names import Names
from hookop.scaffold.shipped import BASE_IMAGE

_TEMPLATES = Path(__file__).with_name("templates")
_FROM_TEMPLATES = (
    "handlers.py",
    "test_handlers.py",
    "pyproject.toml",
    "Dockerfile",
    ".dockerignore",
    ".gitignore",
    "README.md",
)


def create(folder: Path, names: Names) -> list[str]:
    """The names of the files. The folder may hold others, but if one of these is there, none is written."""
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise OperatorError(f"{folder} exists, and is no folder.")
    files = _contents(names)
    if taken := [name for name in files if os.path.lexists(folder / name)]:
        raise OperatorError(f"{folder} already has {', '.join(taken)}. Nothing was written: name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise OperatorError(f"Cannot write {error.filename or folder}: {error.strerror}.") from None
    return sorted(files, key=str.lower)


def _contents(names: Names) -> dict[str, str]:
    manifests = ["manifests", "handlers.py", "--offline", "--name", names.operator]
    values = {
        "operator": names.operator,
        "kind": names.kind,
        "group": names.group,
        "resource": names.resource,
        "base_image": BASE_IMAGE,
        "manifests": shlex.join(["hookop", *manifests]),
    }
    files = {
        name: Template((_TEMPLATES / f"{name.lstrip('.')}.tmpl").read_text()).substitute(values)
        for name in _FROM_TEMPLATES
    }
    sample = {"apiVersion": f"{names.group}/v1", "kind": names.kind, "metadata": {"name": "sample"}}
    files["sample.yaml"] = dump(sample | {"spec": {"size": 1}})
    files["values.yaml"] = _output_of([*manifests, "--image", f"{names.operator}:v1"], files["handlers.py"])
    return files


def _output_of(arguments: list[str], handlers: str) -> str:
    """By the very command that the README gives for writing the values anew."""
    with tempfile.TemporaryDirectory(prefix="hookop-") as folder:
        Path(folder, "handlers.py").write_text(handlers)
        command = [sys.executable, "-P", "-m", "hookop", *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise OperatorError(f"Cannot make the chart's values. {done.stderr.strip()}")
    return done.stdout
