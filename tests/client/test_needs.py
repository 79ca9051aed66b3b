"""`hookop.needs`, at start-up and in `hookop manifests`."""

import subprocess
from pathlib import Path

import pytest
import yaml

import hookop
from hookop.local.binaries import installed
from hookop.testing import wait_until
from tests.support import crds
from tests.support.accounts import rule, token_for
from tests.support.objects import logged, wait_for_state
from tests.support.processes import run_hookop

HANDLERS = """
import hookop

hookop.needs("jobs.batch", "apply", "get")
hookop.needs("deployments.apps/scale", "patch")
hookop.needs("nodes", "list")
hookop.needs("services", "list", namespace="*")
hookop.needs("services", "get", namespace="default")

@hookop.on.create("test.example", "v1", "widgets")
def look(client):
    return client.get("services", "kubernetes", "default")["kind"]
"""


@pytest.fixture
def account(cluster, control_plane, tmp_path):
    """Options for an operator that may handle widgets, and do little else."""
    token = token_for(cluster, "operator", [rule("widgets widgets/status", "*"), rule("jobs", "get", "batch")])
    return {"kubeconfig": str(control_plane.write_kubeconfig(tmp_path / "k", {"token": token})), "webhook": False}


@pytest.mark.parametrize("split", [False, True], ids=["run", "serve"])
def test_one_message_names_all_that_is_missing(cluster, registry, run_operator, services, account, split):
    hookop.on.create("widgets", id="create")(lambda: None)
    hookop.needs("jobs.batch", "get", "apply")
    hookop.needs("jobs.batch/status", "get")
    hookop.needs("widgets/status", "patch")
    hookop.needs("secrets", "get", namespace="default")
    hookop.needs("pods", "list", namespace="*")
    hookop.needs("nodes", "get")
    with pytest.raises(hookop.OperatorError) as refusal:
        (services.serve if split else run_operator)(registry, **account).wait_ready()
    here = f"in namespace {cluster.namespace}"
    assert str(refusal.value) == (
        f"The operator lacks permission to: create, patch jobs.batch {here}; get jobs.batch/status {here}; "
        "get secrets in namespace default; list pods cluster-wide; get nodes cluster-wide."
    )


def test_a_403_says_what_to_declare(cluster, registry, run_operator, account):
    hookop.on.create("widgets", id="a")(lambda client: client.delete("jobs", "j"))
    hookop.on.create("widgets", id="b")(lambda client: client.get("deploy", "d", subresource="scale"))
    hookop.on.create("widgets", id="c")(lambda client: client.patch("secrets", "s", {"type": "x"}))
    cluster.create("widgets", "w", spec={})
    run_operator(registry, **account)
    needs = {"a": '"jobs.batch", "delete"', "b": '"deployments.apps/scale", "get"', "c": '"secrets", "patch"'}
    for handler, need in needs.items():
        assert f"hookop.needs({need})" in wait_for_state(cluster, handler, "retrying").attempts.error


@pytest.mark.parametrize(
    ("need", "message"),
    [
        (["jobs.batch", "craete"], "'craete' is no verb. Did you mean 'create'"),
        (["jobs.batch"], "give the verbs too"),
        (["batch/v1/jobs", "get"], "name one kind in one word"),
        (["tokenreviews", "list"], "have no verb 'list'. They have: create"),
        (["deployments.apps/scael", "get"], "no subresource 'scael'. They have: scale, status"),
    ],
)
def test_a_wrong_need_is_named(registry, run_operator, need, message):
    def start():
        hookop.needs(*need)
        run_operator(registry, webhook=False)

    with pytest.raises(hookop.OperatorError, match=rf"hookop.needs\('{need[0]}'\): .*{message}"):
        start()


def test_a_kind_that_is_not_served_is_named_and_waited_for(cluster, registry, run_operator, caplog):
    group = f"{cluster.namespace}.example"
    hookop.needs(f"moons.{group}", "get")
    operator = run_operator(registry, webhook=False, wait=False)
    logged(caplog, f"Waiting for the cluster to serve moons.{group} (in hookop.needs)")
    cluster.apply(crds.crd("Moon", group=group))
    operator.wait_ready()


def test_the_chart_grants_exactly_what_is_needed(cluster, control_plane, run_operator, tmp_path):
    (source := tmp_path / "handlers.py").write_text(HANDLERS)
    flags = ["-n", cluster.namespace, f"--name={cluster.namespace}"]
    printed = run_hookop("manifests", source, *flags).stdout
    rbac = yaml.safe_load(printed)["rbac"]
    assert rule("jobs", "get create patch", "batch") in rbac["rules"]
    assert rule("deployments/scale", "patch", "apps") in rbac["rules"]
    assert rbac["clusterRules"] == [rule("nodes services", "list", "")]
    assert rbac["namespaceRules"] == {"default": [rule("services", "get", "")]}
    assert yaml.safe_load(run_hookop("manifests", source, *flags, "--offline").stdout)["rbac"] == rbac

    (values := tmp_path / "values.yaml").write_text(printed)
    helm, chart = installed("helm", "kubernetes-helm") / "helm", Path(__file__).parents[2] / "charts/hookop"
    options = ["-n", cluster.namespace, "-f", values, "--set=image.repository=x,serviceAccount.name=charted"]
    rendered = subprocess.run([helm, "template", "db", chart, *options], capture_output=True, text=True, check=True)
    cluster.apply(*(each for each in yaml.safe_load_all(rendered.stdout) if each and "Role" in each["kind"]))
    kubeconfig = control_plane.write_kubeconfig(tmp_path / "k", {"token": token_for(cluster, "charted")})
    run_operator(source, kubeconfig=str(kubeconfig), webhook=False)
    cluster.create("widgets", "w", spec={})
    assert wait_until(lambda: cluster.get("widgets", "w").get("status")) == {"look": "Service"}
