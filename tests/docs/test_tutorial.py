"""The tutorial's files are written and its commands typed, in order. Only Docker's are left out."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hookop.local.binaries import installed
from hookop.local.processes import free_port
from hookop.testing import wait_until

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()


class Reader:
    """Its own cluster is the tests'. No pod runs there, so the chart's operator is started as a process."""

    def __init__(self, folder, cluster, control_plane, spawn):
        self.folder, self.dev, self._cluster, self._plane, self._spawn = folder, None, cluster, control_plane, spawn
        self._home, self._port = folder.parent, free_port()
        programs = [Path(sys.executable).parent, control_plane.binaries, installed("helm", "kubernetes-helm")]
        own = control_plane.write_kubeconfig(
            self._home / "own", {"token": control_plane.token}, namespace=cluster.namespace
        )
        self._env = dict.fromkeys(
            ("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"), str(self._home)
        )
        self._env |= {"PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]), "KUBECONFIG": str(own)}
        self._env |= {"IMAGE": "registry.example/pool:v1", "PYTEST_ADDOPTS": "-p no:cacheprovider"}

    def save(self, name, text, *, append):
        file, starts = self.folder / name, self.dev.log.count("Ready: ")
        file.write_text(f"{file.read_text()}\n\n{text}" if append else text)
        if name == "handlers.py":
            wait_until(lambda: self.dev.log.count("Ready: ") > starts, "a reload")

    def type(self, command, shown):
        words = shlex.split(command)
        if words[0] == "cd":
            self.folder /= words[1]
        elif words[:2] == ["hookop", "dev"]:
            self.dev = self._spawn(*words[1:], cwd=self.folder, env=self._env).wait_ready()
        elif words[:2] == ["helm", "install"]:
            self.run(f"{command} --set service.port={self._port}", shown)  # 443 is root's
            self._start_a_pod()
        else:
            self.run(command, shown)

    def run(self, command, shown=""):
        """`...` stands for any text. A command that only looks is typed again, as a reader would be slower."""
        pattern = ".*".join(r"\s+".join(map(re.escape, part.split())) for part in shown.split("..."))
        looks, output = re.search(r" (get|status) ", command), [""]

        def prints_it():
            done = subprocess.run(
                command, shell=True, cwd=self.folder, env=os.environ | self._env, capture_output=True, text=True
            )
            output[0] = f"$ {command}\n{done.stdout}{done.stderr}"
            if shown:
                return re.fullmatch(pattern, (done.stdout + done.stderr).strip(), re.DOTALL)
            return done.returncode == 0

        assert wait_until(prints_it, lambda: output[0]) if looks else prints_it(), output[0]

    def _start_a_pod(self):
        cluster, where = self._cluster, {"namespace": "operators"}
        token = cluster.request(
            "POST", cluster.url("serviceaccounts", "pool", subresource="token", **where), {"spec": {}}
        )
        config = self._plane.write_kubeconfig(self._home / "pod", {"token": token["status"]["token"]}, **where)
        [container] = cluster.get("deployments", "pool", **where)["spec"]["template"]["spec"]["containers"]
        assert container["image"] == self._env["IMAGE"]
        listen = f"--listen={cluster.get('services', 'pool', **where)['spec']['clusterIP']}:{self._port}"
        self.pod = self._spawn(
            *container["args"], listen, env={"KUBECONFIG": str(config)}, cwd=self.folder
        ).wait_ready()


@pytest.mark.timeout(600)
def test_the_tutorial_leads_from_an_empty_folder_to_a_deployed_operator(tmp_path, cluster, control_plane, spawn):
    (tmp_path / "empty").mkdir()
    reader = Reader(tmp_path / "empty", cluster, control_plane, spawn)
    for language, how, name, text in re.findall(
        r'^```(\w+)(?: (\w+)="(.+?)")?\n(.*?)^```', TUTORIAL, re.MULTILINE | re.DOTALL
    ):
        if language == "python":
            reader.save(name, text, append=how == "append")
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                reader.type(command, shown.strip())
        else:
            assert all("docker build" in line for line in text.splitlines())
            reader.dev.process.send_signal(signal.SIGINT)
            assert reader.dev.process.wait(120) == 0

    assert "Deregistering sample" in reader.dev.log
    assert "with the token" in reader.dev.log and "not-a-real-token" not in reader.dev.log
    assert (
        cluster.get("deployments", "sample") and "forbidden" not in reader.pod.log and "differs" not in reader.pod.log
    )
    reader.run("kubectl delete -f sample.yaml && helm uninstall pool -n operators")
    assert cluster.get("customresourcedefinitions", "pools.example.com")
    cluster.delete("customresourcedefinitions", "pools.example.com")
