"""What a newcomer does first."""

import io
import re
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from hookop.testing import Cluster, wait_until
from tests.support.processes import run_hookop

ROOT = Path(__file__).parents[2]
DEV = ["dev", "handlers.py", "--apply", "crd.yaml", "--apply", "database.yaml"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def processes_naming(text):
    return [line for line in run("ps", "-eww", "-o", "args").splitlines() if text in line]


def test_the_demo_ends_with_every_handler_caught_up():
    table = run(sys.executable, ROOT / "examples/demo/demo.py", timeout=240).splitlines()[-5:-2]
    assert [line.split()[1:] for line in table] == [["8", "8", "succeeded", "8"]] * 3


@pytest.mark.parametrize(("source", "ending"), [("wheel", signal.SIGINT), ("git", signal.SIGKILL)])
def test_installed_outside_the_checkout_dev_runs_an_example_and_leaves_nothing(
    tmp_path, spawn, monkeypatch, source, ending
):
    uv, venv = Path(sys.executable).with_name("uv"), tmp_path / "venv"
    if source == "wheel":
        run(uv, "build", "--system-certs", "--wheel", "--out-dir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        requirement = f"git+{ROOT.as_uri()}"
    run(uv, "venv", "--python", sys.executable, venv)
    run(uv, "pip", "install", "--system-certs", "--python", venv, "-c", ROOT / "constraints.txt", requirement)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    hookop = venv / "bin/hookop"
    if source == "wheel":
        *_, cd, command = re.findall(r"^    ((?:cd|hookop dev) .*)", run(hookop, "new", "database", cwd=tmp_path), re.M)
        folder, arguments = tmp_path / cd.split()[1], command.split()[1:]
        name, result = "sample", {"members": ["member-0", "member-1"]}
        check_what_is_shipped(hookop, venv)
    else:
        folder, arguments = shutil.copytree(ROOT / "examples/databases", tmp_path / "example"), DEV
        name, result = "orders", {"size": 2}

    dev = spawn(*arguments, command=[hookop], cwd=folder).wait_ready()
    kubeconfig = Path(re.search(r"export KUBECONFIG=(\S+)", dev.log)[1])
    with Cluster(kubeconfig) as cluster:
        assert cluster.wait_converged("databases", name)["metadata"]["annotations"]["hookop.dev/seq"] == "1"
        cluster.patch("databases", name, spec={"size": 2})
        assert cluster.wait_converged("databases", name)["status"]["provision"] == result
    assert len(processes_naming(str(kubeconfig.parent))) >= 3

    dev.process.send_signal(ending)
    assert dev.process.wait(120) == (0 if ending == signal.SIGINT else -ending)
    wait_until(lambda: not processes_naming(str(kubeconfig.parent)) and not kubeconfig.parent.exists(), "a clean exit")
    wait_until(lambda: not processes_naming(str(venv)), "the operator's processes to end")


def check_what_is_shipped(hookop, venv):
    """The chart and the image's sources are the checkout's, which tests/deploy installs and replays."""
    chart = Path(run(hookop, "chart").strip())
    assert chart.is_relative_to(venv)
    run("diff", "-r", chart, ROOT / "charts/hookop")
    context = subprocess.run([hookop, "image-context"], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(context)) as archive:
        files = {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}
    assert {name.partition("/")[0] for name in files} == set(re.findall("!(.*)", (ROOT / ".dockerignore").read_text()))
    assert [name for name, content in files.items() if content != (ROOT / name).read_bytes()] == []


def test_dev_takes_its_programs_from_kubebuilder_assets(tmp_path):
    done = run_hookop("dev", ROOT / "examples/databases/handlers.py", env={"KUBEBUILDER_ASSETS": str(tmp_path)})
    assert done.returncode == 1
    assert f"KUBEBUILDER_ASSETS is {tmp_path}, which has no etcd and no kube-apiserver" in done.stderr


@pytest.mark.parametrize("arguments", [["-c", "import hookop"], ["-m", "hookop", "--help"]])
def test_neither_the_server_nor_the_kubernetes_client_is_loaded_before_it_is_needed(arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "hookop" in loaded
    assert loaded & {"fastapi", "uvicorn", "pydantic", "kubernetes_asyncio", "aiohttp"} == set()
