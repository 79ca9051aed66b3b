"""The Dockerfile, as far as it can be tested with no container engine."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import run_hookop

ROOT = Path(__file__).parents[2]


@pytest.fixture
def project(tmp_path):
    assert run_hookop("new", tmp_path / "shop").returncode == 0
    return tmp_path / "shop"


def test_hadolint_finds_nothing(project):
    hadolint = Path(sys.executable).with_name("hadolint")
    done = subprocess.run([hadolint, ROOT / "Dockerfile", project / "Dockerfile"], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"")


def test_the_install_steps_and_the_entry_point_work_in_a_clean_folder(tmp_path, project):
    """Each stage gets a folder for its root, and the Python that runs the tests stands in for the base image's."""
    (base := tmp_path / "base").mkdir()
    (base / "python").symlink_to(Path(sys.executable).resolve())
    (context := tmp_path / "context").mkdir()
    archive = subprocess.run([sys.executable, "-m", "hookop", "image-context"], capture_output=True, check=True)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=context, check=True)
    # pip's own settings say where packages come from.
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "VIRTUAL_ENV"))}
    root, entry_point = tmp_path / "root", None

    def rooted(text):
        return text.replace("/opt/", f"{root}/opt/")

    for instruction, rest in instructions(context):
        if instruction == "FROM":
            if root.exists():
                root.rename(tmp_path / "build")
            environment = inherited | {"PATH": f"{base}:{os.defpath}"}
        elif instruction == "WORKDIR":
            (folder := root / rest.lstrip("/")).mkdir(parents=True)
        elif instruction == "COPY" and rest.startswith("--from=build"):
            _, source, target = rest.split()
            Path(rooted(target)).parent.mkdir(parents=True)
            (tmp_path / "build" / source.lstrip("/")).rename(rooted(target))
            shutil.rmtree(tmp_path / "build")
        elif instruction == "COPY":
            *sources, target = rest.split()
            assert {f"!{source}" for source in sources} <= set((ROOT / ".dockerignore").read_text().split())
            subprocess.run(["cp", "-R", *sources, folder / target], cwd=context, check=True)
        elif instruction == "RUN":
            subprocess.run(rooted(rest), shell=True, cwd=folder, env=environment, check=True)
        elif instruction == "ENV":
            pairs = shlex.split(rooted(rest).replace("$PATH", environment["PATH"]))
            environment |= dict(pair.split("=", 1) for pair in pairs)
        elif instruction == "ENTRYPOINT":
            entry_point = json.loads(rest)
        else:
            assert instruction in ("ARG", "USER", "EXPOSE", "CMD"), f"this test cannot follow {instruction}"

    # On top of that, the Dockerfile of `hookop new`.
    (_, base_image), (_, workdir), (_, copy), (_, command) = steps = instructions(project)
    assert [instruction for instruction, _ in steps] == ["FROM", "WORKDIR", "COPY", "CMD"]
    assert folder == root / workdir.lstrip("/")
    assert f"hookop image-context | docker build -t {base_image} -" in (project / "README.md").read_text()
    for file in project.glob(copy.split()[-2]):
        shutil.copy(file, folder)
    environment["KUBECONFIG"] = str(tmp_path / "none")
    environment["OTEL_EXPORTER_OTLP_ENDPOINT"] = "http://127.0.0.1:1"

    def run(*arguments):
        return subprocess.run([*entry_point, *arguments], cwd=folder, env=environment, capture_output=True, text=True)

    # It gets as far as logging in, so all that `run` imports is installed.
    said = run(*json.loads(command)).stderr
    assert "There is no kubeconfig" in said and "Tracing to http://127.0.0.1:1" in said

    (packages,) = root.glob("opt/hookop/lib/*/site-packages")
    assert [*packages.glob("*rattler*"), *packages.glob("watchfiles*")] == []
    dev = run("dev", "handlers.py")
    assert (dev.returncode, len(dev.stderr.splitlines())) == (1, 1)
    assert "pip install py-rattler watchfiles" in dev.stderr


def instructions(folder):
    lines = (folder / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    return [line.partition(" ")[::2] for line in lines if line and not line.startswith("#")]
