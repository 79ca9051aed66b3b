"""`hookop new`. test_first_run.py runs its project under `hookop dev`, and test_image.py its Dockerfile."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from hookop.errors import OperatorError
from hookop.local.binaries import installed
from hookop.scaffold.names import Names
from tests.support.processes import run_hookop

ROOT = Path(__file__).parents[2]


def run(*command, cwd, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(command, cwd=cwd, env=os.environ | {"PATH": path} | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """With a kind that is a keyword in Python and a boolean in YAML, in a folder that has a file already."""
    (folder := tmp_path_factory.mktemp("new") / "My_test").mkdir()
    (folder / "notes.txt").write_text("mine")
    printed = run("hookop", "new", ".", "--kind", "True", "--group", "acme.example", cwd=folder)
    assert "hookop dev handlers.py" in printed and "cd " not in printed
    return folder


def test_its_tests_pass(project):
    assert re.search(r"2 passed in", run("pytest", "-q", "-W", "error::pytest.PytestWarning", cwd=project))


def test_it_passes_ruff_and_strict_mypy(project):
    assert "All checks passed" in run("ruff", "check", cwd=project)
    assert "already formatted" in run("ruff", "format", "--check", cwd=project)
    # From the checkout, whose cache has hookop in it already.
    checked = run("mypy", "--config-file=", "--strict", *project.glob("*.py"), cwd=ROOT)
    assert "no issues found in 2 source files" in checked


def test_the_readmes_commands_write_the_same_values_and_install_the_chart(project, cluster, tmp_path):
    before, readme = (project / "values.yaml").read_text(), (project / "README.md").read_text()
    commands = re.findall(r"^(?:hookop manifests|helm upgrade) .*", readme, re.MULTILINE)
    script = " && ".join(commands).replace("-n operators", f"-n {cluster.namespace}")
    (tmp_path / "helm").symlink_to(installed("helm", "kubernetes-helm") / "helm")
    homes = dict.fromkeys(("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "KUBECACHEDIR"), str(tmp_path / "home"))
    run("sh", "-c", f'PATH="{tmp_path}:$PATH"; {script}', cwd=project, IMAGE="my-test:v1", **homes)
    try:
        assert (project / "values.yaml").read_text() == before
        (container,) = cluster.get("deployments", "my-test")["spec"]["template"]["spec"]["containers"]
        assert container["image"] == "my-test:v1" and "handlers.py" in container["args"]
        assert cluster.get("crds", "trues.acme.example")["spec"]["names"]["kind"] == "True"
    finally:
        run(tmp_path / "helm", "uninstall", "my-test", "-n", cluster.namespace, cwd=project, **homes)


def test_nothing_is_overwritten(project, tmp_path):
    assert (project / "notes.txt").read_text() == "mine"
    (folder := tmp_path / "shop").mkdir()
    (folder / "README.md").write_text("mine")
    done = run_hookop("new", folder)
    assert done.returncode == 1 and "already has README.md" in done.stderr
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"README.md": "mine"}
    assert "is no folder" in run_hookop("new", folder / "README.md").stderr


@pytest.mark.parametrize(
    ("folder", "operator", "kind"),
    [
        ("redis-cache-operator", "redis-cache-operator", "RedisCache"),
        ("DNSRecord", "dnsrecord", "DNSRecord"),
        ("s3_bucket.v2", "s3-bucket-v2", "S3BucketV2"),
        ("my shop", "my-shop", "MyShop"),
        ("operator", "operator", "Operator"),
        ("class", "class", "Class"),
    ],
)
def test_the_operator_and_the_kind_are_named_after_the_folder(folder, operator, kind):
    assert Names.of(folder, None, "example.com") == Names(operator, kind, "example.com")


@pytest.mark.parametrize(
    ("folder", "kind", "group", "message"),
    [
        ("2048", None, "example.com", "Name one with --kind"),
        ("---", None, "example.com", "cannot name an operator"),
        ("café", None, "example.com", "use ASCII letters"),
        ("a" * 41, None, "example.com", "up to 40"),
        ("shop", "shop", "example.com", "--kind takes one capitalized word"),
        ("shop", "", "example.com", "--kind takes one capitalized word"),
        ("shop", None, "acme", "--group takes a lower-case domain with a dot"),
        ("shop", None, "shop.k8s.io", "reserved for Kubernetes"),
    ],
)
def test_a_name_that_cannot_work_is_explained(folder, kind, group, message):
    with pytest.raises(OperatorError, match=message):
        Names.of(folder, kind, group)


def test_manifests_takes_an_image_apart(project):
    def with_image(reference):
        return run_hookop("manifests", project / "handlers.py", "--offline", "--image", reference)

    image = yaml.safe_load(with_image("localhost:5000/team/shop:1.10").stdout)["image"]
    assert image == {"repository": "localhost:5000/team/shop", "tag": "1.10"}
    assert "--image takes REPOSITORY" in with_image("").stderr
