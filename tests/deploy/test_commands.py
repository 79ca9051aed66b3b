"""`hookop manifests` and `hookop release`."""

import secrets
import textwrap

import pytest
import yaml
from typer.testing import CliRunner

import hookop
from hookop.cli import app
from hookop.errors import OperatorError
from hookop.testing import wait_until
from tests.support.accounts import rule, token_for

MUTATING = "mutatingwebhookconfigurations"
WRITE, CHILD = ["get", "list", "watch", "patch"], ["get", "list", "watch", "create", "patch", "delete"]


def command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture
def manifests(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(source, *arguments):
        (file := tmp_path / f"h{secrets.token_hex(4)}.py").write_text(f"import hookop\n{textwrap.dedent(source)}")
        return command("manifests", file, *arguments)

    return run


def verbs_by_resource(rules):
    return {f"{name}.{each['apiGroups'][0]}": each["verbs"] for each in rules for name in each["resources"]}


def test_each_kind_of_handler_gets_the_verbs_it_needs_and_no_more(cluster, manifests):
    source = """
        print("not YAML: {")
        hookop.on.sync("widx", id="a", children=["deploy"], related={"secrets": lambda: "s"})(lambda: [])
        hookop.on.timer("Gadget", id="b", interval=1)(lambda: None)
        hookop.on.delete("planets", id="c")(lambda: None)
        hookop.on.index("pods", id="d")(lambda: None)
        hookop.on.event("services", id="e")(lambda: None)
        hookop.on.event("configmaps", id="f")(lambda patch: None)
        hookop.on.validate("jobs", id="g")(lambda: None)
    """
    rbac = yaml.safe_load(manifests(source).stdout)["rbac"]
    assert verbs_by_resource(rbac["rules"]) == {
        "widgets.test.example": WRITE,
        "widgets/status.test.example": ["patch"],
        "widgets/finalizers.test.example": ["update"],
        "deployments.apps": CHILD,
        "gadgets.test.example": WRITE,
        "configmaps.": WRITE,
        **{name: ["list", "watch"] for name in ("secrets.", "pods.", "services.")},
    }
    assert verbs_by_resource(rbac["clusterRules"]) == {
        "planets.test.example": WRITE,
        "planets/status.test.example": ["patch"],
        "events.": ["create", "patch"],
    }


def test_with_no_cluster_kinds_are_taken_as_spelt_and_that_is_said(manifests, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    result = manifests('hookop.on.sync("a.example", "v1", "cats", id="a", children=["jobs"])(lambda: [])')
    verbs = verbs_by_resource(yaml.safe_load(result.stdout)["rbac"]["rules"])
    assert (verbs["cats.a.example"], verbs["jobs.batch"]) == (WRITE, CHILD)
    assert "without a cluster" in result.stderr and "Taken as spelt: cats.a.example, jobs.batch" in result.stderr


@pytest.mark.parametrize("words", ["'cats'", "'a.example', 'v1', 'Cat'", "'a.example', hookop.EVERYTHING"])
def test_with_no_cluster_a_kind_is_never_guessed(manifests, words):
    with pytest.raises(OperatorError, match="Cannot tell which kind"):
        manifests(f"hookop.on.create({words}, id='a')(lambda: None)", "--offline")


def test_decorator_controllers_point_at_the_secrets_that_are_named(cluster, manifests):
    flags = ["--metacontroller", "--reconcile-url=https://db.ops.svc", "--token-secret=ops/token"]
    (controller,) = yaml.safe_load_all(manifests("hookop.on.create('widgets', id='a')(lambda: 1)", *flags).stdout)
    webhook = controller["spec"]["hooks"]["sync"]["webhook"]
    assert webhook["url"] == "https://db.ops.svc/reconcile"
    assert webhook["authorization"]["secretRef"] == {"namespace": "ops", "name": "token", "key": "token"}
    assert webhook["caBundle"]["secretRef"] == {"namespace": "ops", "name": "hookop-default-tls", "key": "ca.crt"}


@pytest.fixture
def handled(cluster, replica, registry):
    """Starts an operator with a name of its own, and has it handle a widget and a ConfigMap."""
    name = f"o{secrets.token_hex(4)}"
    for kind in ("widgets", "configmaps"):
        hookop.on.create(kind, id="made")(lambda: None)
        hookop.on.delete(kind, id="gone")(lambda: None)

    def start(**options):
        operator = replica(registry, name=name, webhook=True, failure_policy="Fail", **options)
        for kind in ("widgets", "configmaps"):
            others = {"finalizers": ["test.example/other"], "annotations": {"b.hookop.dev/seq": "7"}}
            cluster.create(kind, "x", metadata=others)
            cluster.wait_converged(kind, "x", operator=name)
        return operator, name

    return start


def marks(cluster, kind):
    metadata = cluster.get(kind, "x")["metadata"]
    return {*metadata["annotations"], *metadata["finalizers"]} - {"test.example/other", "b.hookop.dev/seq"}


def test_release_takes_away_all_of_one_operators_marks_and_no_one_elses(cluster, handled):
    settings = hookop.OperatorSettings()
    settings.persistence.finalizer = "test.example/custom"
    operator, name = handled(settings=settings)
    with pytest.raises(OperatorError, match="still runs"):
        command("release", "--name", name)
    operator.stop()
    before = cluster.get("widgets", "x")
    assert "Objects freed: 2 (dry run)" in command("release", "--name", name, "--dry-run").stdout
    assert cluster.get("widgets", "x") == before and cluster.get(MUTATING, f"hookop-{name}")

    command("release", "--name", name, "--finalizer=test.example/custom")
    assert cluster.get(MUTATING, f"hookop-{name}") is None
    for kind in ("widgets", "configmaps"):
        metadata = cluster.get(kind, "x")["metadata"]
        assert (metadata["finalizers"], metadata["annotations"]) == (["test.example/other"], {"b.hookop.dev/seq": "7"})


def test_a_partial_release_leaves_the_webhook_and_gets_past_it(cluster, handled):
    operator, name = handled()
    operator.stop()
    command("release", "widgets", "-n", cluster.namespace, "--name", name, "--keep-finalizers")
    assert marks(cluster, "widgets") == {f"{name}.hookop.dev/finalizer"}
    assert f"{name}.hookop.dev/progress" in marks(cluster, "configmaps")
    assert cluster.get(MUTATING, f"hookop-{name}")["webhooks"]


def test_a_kind_that_is_refused_is_reported_and_the_others_are_freed(cluster, control_plane, handled, tmp_path):
    operator, name = handled()
    operator.stop()
    user = {"token": token_for(cluster, "limited", [rule("widgets", "list patch")])}
    flags = ["-n", cluster.namespace, "--name", name, "--force"]
    flags += ["--kubeconfig", control_plane.write_kubeconfig(tmp_path / "limited", user)]

    def freed():  # a new Role takes a moment
        with pytest.raises(OperatorError, match="Cannot list configmaps: 403"):
            command("release", "configmaps", "widgets", *flags)
        return not marks(cluster, "widgets")

    wait_until(freed)


def test_release_names_a_kind_that_does_not_exist(cluster):
    with pytest.raises(OperatorError, match="serves no wodgets"):
        command("release", "wodgets")
