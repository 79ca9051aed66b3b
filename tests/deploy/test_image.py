"""The Dockerfile, as far as it can be tested with no container engine."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_hadolint_finds_nothing():
    done = subprocess.run([Path(sys.executable).with_name("hadolint"), ROOT / "Dockerfile"], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"")


def test_the_install_steps_and_the_entry_point_work_in_a_clean_folder(tmp_path):
    """Each stage gets a folder for its root, and the Python that runs the tests stands in for the base image's."""
    (base := tmp_path / "base").mkdir()
    (base / "python").symlink_to(Path(sys.executable).resolve())
    # pip's own settings say where packages come from.
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "VIRTUAL_ENV"))}
    root, entry_point = tmp_path / "root", None

    def rooted(text):
        return text.replace("/opt/", f"{root}/opt/")

    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    for instruction, _, rest in (line.partition(" ") for line in lines if line and not line.startswith("#")):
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
            subprocess.run(["cp", "-R", *sources, folder / target], cwd=ROOT, check=True)
        elif instruction == "RUN":
            subprocess.run(rooted(rest), shell=True, cwd=folder, env=environment, check=True)
        elif instruction == "ENV":
            pairs = shlex.split(rooted(rest).replace("$PATH", environment["PATH"]))
            environment |= dict(pair.split("=", 1) for pair in pairs)
        elif instruction == "ENTRYPOINT":
            entry_point = json.loads(rest)
        else:
            assert instruction in ("ARG", "USER", "EXPOSE", "CMD"), f"this test cannot follow {instruction}"

    shutil.copy(ROOT / "examples/databases/handlers.py", folder)
    environment["KUBECONFIG"] = str(tmp_path / "none")
    environment["OTEL_EXPORTER_OTLP_ENDPOINT"] = "http://127.0.0.1:1"
    # It gets as far as logging in, so all that `run` imports is installed.
    done = subprocess.run([*entry_point, "run", "handlers.py"], cwd=folder, env=environment, capture_output=True)
    assert b"There is no kubeconfig" in done.stderr and b"Tracing to http://127.0.0.1:1" in done.stderr
