"""`hookop dev` under a user who edits. One runs for most of these tests, and each begins with a save."""

import contextlib
import fcntl
import itertools
import os
import pty
import py_compile
import re
import signal
import socket
import ssl
import subprocess
import sys
import termios
from pathlib import Path

import httpx
import pytest
from typer.testing import CliRunner

from hookop.cli import app
from hookop.dev.clusters import DevCluster, announced, find_cluster
from hookop.errors import OperatorError
from hookop.testing import Cluster, wait_until
from tests.support.processes import Hookop

HANDLERS = """
import os, pathlib, subprocess, time
import pydantic
import hookop
from words import WORD

class Spec(pydantic.BaseModel):
    size: int
    {field}

Shop = hookop.kind("dev.example", "Shop", {{"v1": Spec}}, namespaced={namespaced})

@hookop.on.change(Shop)
def stock(spec):
    for name in ("written.py", "written.yaml", "written.pyc"):
        pathlib.Path(name).write_text(f"# {{time.time()}}")
    return WORD

@hookop.on.create(Shop)
def opening():
    return WORD

@hookop.on.sync(Shop, children=["configmaps"])
def sign(name):
    return [{{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {{"name": name}}, "data": {{"word": WORD}}}}]

{more}
"""
OBJECTS = """
apiVersion: dev.example/v1
kind: Shop
metadata: {{name: a}}
spec: {{size: 1}}
---
apiVersion: dev.example/v1
kind: Shop
metadata: {{name: b}}
spec: {b}
"""
STUCK = """
@hookop.on.change(Shop)
{}def stuck(name):
    if name == "a":
        print("stuck in", os.getpid(), "with", subprocess.Popen(["sleep", "600"]).pid)
        time.sleep(600)

@hookop.on.cleanup()
async def tidy():
    print("tidied up")
"""
_words = (f"word{number:04}" for number in itertools.count())


class Project:
    def __init__(self, folder):
        self.folder, self._seen = folder, 0
        self.save("objects.yaml", OBJECTS.format(b="{size: 1}"))
        self.save("template.txt", "")
        self.save_handlers()

    @contextlib.contextmanager
    def running(self, dev):
        self.dev = dev
        dev.wait_for("Ctrl-C stops")
        with Cluster(re.search(r"export KUBECONFIG=(\S+)", dev.log)[1]) as self.cluster:
            yield self

    def save(self, name, text):
        (self.folder / name).write_text(text)

    def save_word(self):
        self.word = next(_words)
        self.save("words.py", f"WORD = {self.word!r}")

    def save_handlers(self, more="", field="", namespaced=True):
        self.save("handlers.py", HANDLERS.format(more=more, field=field, namespaced=namespaced))
        self.save_word()

    def says(self, pattern):
        """Its next match in the log."""
        found = wait_until(
            lambda: re.compile(pattern).search(self.dev.log, self._seen), lambda: f"{pattern} in {self.dev.log}"
        )
        self._seen = found.end()
        return found

    def takes_effect(self):
        for name in "ab":
            self.cluster.wait_for("shops", name, lambda it: it.status["stock"] == it.status["opening"] == self.word)
            self.cluster.wait_for("configmaps", name, lambda it: it["data"]["word"] == self.word)
            self.cluster.wait_converged("shops", name)
        self._seen = len(self.dev.log)

    def size_of(self, name):
        return self.cluster.get("shops", name)["spec"]["size"]

    def hookop(self, *arguments):
        command = [sys.executable, "-m", "hookop", *arguments]
        environment = os.environ | state_of(self.folder) | {"HOME": str(self.folder), "KUBECONFIG": "elsewhere"}
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)


def state_of(folder):
    return {"XDG_STATE_HOME": str(folder / "state")}


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Its very first start fails, and its log is in the folder that it watches."""
    project = Project(folder := tmp_path_factory.mktemp("project"))
    project.save("words.py", "WORD = (")
    arguments = ["dev", "handlers.py", "--apply", "objects.yaml", "--watch", "template.txt"]
    with Hookop(folder / "dev.log", *arguments, cwd=folder, env=state_of(folder)) as dev, project.running(dev):
        project.says("SyntaxError")
        project.says("save a file to start it again")
        project.save_word()
        project.says("Applied Shop b")
        project.takes_effect()
        yield project
        assert dev.stop() == 0


def test_a_save_runs_the_new_code_for_the_same_objects_behind_the_same_page(shared):
    ((url, port, token),) = re.findall(r"Status page: (https://.*:(\d+))/#token=(\S+)", shared.dev.log)
    certificate = ssl.get_server_certificate(("127.0.0.1", port))
    uid, reloads = shared.cluster.get("shops", "a")["metadata"]["uid"], shared.dev.log.count("Reloading")

    shared.save_word()
    shared.takes_effect()
    assert shared.cluster.get("shops", "a")["metadata"]["uid"] == uid
    assert ssl.get_server_certificate(("127.0.0.1", port)) == certificate
    page = httpx.get(f"{url}/v1/objects", headers={"Authorization": f"Bearer {token}"}, verify=False, trust_env=False)
    assert [each["name"] for each in page.json()["items"]] == ["a", "b"]

    # By the time that a later save is noticed, so would be the files that the handlers have written.
    shared.save("test_handlers.py", "")
    shared.save("template.txt", "new")
    assert shared.says("Reloading: (.*) changed")[1] == "template.txt"
    shared.says("Ready: ")
    assert shared.dev.log.count("Reloading") == reloads + 2 and shared.dev.log.count("Status page") == 1


def test_bytecode_that_passes_for_current_is_not_used(shared):
    words = shared.folder / "words.py"
    py_compile.compile(words, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)  # as pytest would
    before = words.stat()
    shared.save_word()
    os.utime(words, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert words.stat().st_size == before.st_size
    shared.takes_effect()


def test_the_last_of_a_burst_of_atomic_saves_wins(shared):
    for _ in range(30):
        shared.word = next(_words)
        shared.save("words.py~", f"WORD = {shared.word!r}")
        (shared.folder / "words.py~").replace(shared.folder / "words.py")
    shared.takes_effect()


def test_a_save_during_a_start_is_not_lost(shared):
    shared.save_handlers("if WORD < 'z':\n    print('importing')\n    time.sleep(600)")
    shared.says("importing")
    shared.word = "zebra"
    shared.save("words.py", "WORD = 'zebra'")
    shared.takes_effect()
    shared.save_handlers()
    shared.takes_effect()


def test_it_says_what_is_wrong_and_goes_on_at_the_next_save(shared):
    mistakes = {
        "Did you mean 'spec'": {"more": "@hookop.on.create(Shop)\ndef typo(spce): pass"},
        r"spec.scope: .* immutable\s+That change needs a fresh cluster": {"namespaced": False},
        "startup handler 'fail' failed": {"more": "@hookop.on.startup()\ndef fail(): raise hookop.PermanentError()"},
        "ended by signal 9": {"more": "os.kill(os.getpid(), 9)"},
        "No module named 'later'": {"more": "import later"},
    }
    for message, mistake in mistakes.items():
        shared.save_handlers(**mistake)
        shared.says(f"(?s){message}.*save a file to start it again")
    shared.save("later.py", "")
    shared.takes_effect()


def test_edited_manifests_are_applied_and_edits_with_kubectl_last(shared):
    patch = ["patch", "shops", "a", "--type=merge", "-p", '{"spec": {"size": 7}}']
    assert shared.hookop("kubectl", "-n", "default", *patch).stdout == "shop.dev.example/a patched\n"
    assert "converged" in shared.hookop("wait", "--dev", "shops/a").stdout
    assert not (shared.folder / ".kube").exists()

    reloads = shared.dev.log.count("Reloading")
    shared.save("objects.yaml", "a: [")
    shared.says("Cannot read objects.yaml")
    shared.save("objects.yaml", OBJECTS.format(b="{size: 2}"))
    shared.says("Applied Shop b")
    assert (shared.size_of("a"), shared.size_of("b"), shared.dev.log.count("Reloading")) == (7, 2, reloads)

    # The object gets a field before the model does.
    shared.save("objects.yaml", OBJECTS.format(b="{size: 2, colour: red}"))
    shared.says("Cannot apply Shop b: .*colour")
    shared.save_handlers(field="colour: str = ''")
    shared.cluster.wait_for("shops", "b", lambda it: it.spec["colour"] == "red")
    shared.takes_effect()
    assert shared.size_of("a") == 7


@pytest.mark.parametrize("prefix", ["", "async "], ids=["in a thread", "on the event loop"])
def test_a_stuck_handler_is_ended_with_what_it_has_started(shared, prefix):
    shared.save_handlers(STUCK.format(prefix))
    pids = shared.says(r"stuck in (\d+) with (\d+)").groups()
    shared.save_handlers()
    if not prefix:
        shared.says("tidied up")
    shared.takes_effect()
    assert not any(map(is_running, pids))


class OnATerminal(Hookop):
    """Its input is a terminal that it controls, as under a shell."""

    def __init__(self, log_path, *arguments, cwd):
        self._log_path, (self.keyboard, self.terminal) = log_path, pty.openpty()
        with log_path.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "hookop", *arguments],
                stdin=self.terminal,
                stdout=output,
                stderr=output,
                cwd=cwd,
                env=os.environ | state_of(cwd),
                start_new_session=True,
                preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            )

    def __exit__(self, *_):
        super().__exit__()
        os.close(self.keyboard)
        os.close(self.terminal)


def test_on_a_terminal_with_a_debugger_no_reruns_and_two_ctrl_cs(tmp_path):
    project = Project(tmp_path)
    debugged = "@hookop.on.update(Shop)\ndef debug(spec):\n    import tty; tty.setcbreak(0); breakpoint(); pass"
    project.save_handlers(debugged)
    arguments = ["dev", "-m", "handlers", "--apply=objects.yaml", "--no-rerun"]
    with OnATerminal(tmp_path / "dev.log", *arguments, cwd=tmp_path) as dev, project.running(dev):
        project.says("Applied Shop b")
        project.takes_effect()
        first_word, modes = project.word, termios.tcgetattr(dev.terminal)
        project.cluster.patch("shops", "a", spec={"size": 21})
        project.says(r"\(Pdb\)")
        os.write(dev.keyboard, b"p 'twice', spec.size * 2\n")
        project.says("'twice', 42")

        project.save_handlers(STUCK.format("").replace("on.change", "on.update"))
        pids = project.says(r"stuck in (\d+) with (\d+)").groups()
        assert termios.tcgetattr(dev.terminal) == modes
        assert project.cluster.wait_converged("shops", "b")["status"]["opening"] == first_word

        project.save("objects.yaml", OBJECTS.format(b="{size: 2}"))
        project.says("Applied Shop b")  # although the first pass never ends
        os.write(dev.keyboard, b"\x03")
        project.says("running handlers have 25s to finish")
        assert all(map(is_running, pids))
        os.write(dev.keyboard, b"\x03")
        assert dev.process.wait(120) == 128 + signal.SIGINT
    wait_until(lambda: not any(map(is_running, pids)), "the operator and its subprocess to end")
    assert "No `hookop dev` is running" in project.hookop("kubectl", "get", "shops").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a file with handlers"),
        (["nowhere.py"], "There is no file"),
        (["-m", "nowhere.handlers"], "no module named 'nowhere'"),
        ([__file__, "--apply", "nowhere.yaml"], "Cannot read nowhere.yaml"),
        ([__file__, "--watch", "nowhere"], "--watch: there is no file or folder nowhere"),
        ([__file__, "--listen", "127.0.0.1:{taken}"], "Cannot listen on"),
    ],
    ids=["nothing", "file", "module", "apply", "watch", "port"],
)
def test_what_no_save_can_mend_ends_it_before_the_cluster_starts(arguments, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = CliRunner().invoke(app, ["dev", *(each.format(taken=taken.getsockname()[1]) for each in arguments)])
    assert isinstance(done.exception, OperatorError) and message in str(done.exception)
    assert "Starting" not in done.output


def test_of_several_clusters_the_nearest_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    a, b = (DevCluster(str(tmp_path / name), f"{name}.config", "bin") for name in "ab")
    with announced(a):
        assert find_cluster() == a
        with announced(b):
            with pytest.raises(OperatorError, match="Go to the one you mean"):
                find_cluster()
            Path(a.folder, "below").mkdir(parents=True)
            monkeypatch.chdir(Path(a.folder, "below"))
            assert find_cluster() == a
