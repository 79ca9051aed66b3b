import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from hookop.testing import ApiError, wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
DATABASES = "databases.example.com"


@pytest.fixture
def start(cluster, run_operator, caplog):
    caplog.set_level("INFO", "hookop")
    cluster.apply(EXAMPLES / "databases/crd.yaml")
    return lambda name, **options: run_operator(EXAMPLES / f"features/{name}.py", **options)


def reasons(cluster):
    return {event["reason"] for event in cluster.list("events")}


def test_every_example_has_a_test():
    assert {f"test_{file.stem}" for file in EXAMPLES.glob("features/*.py")} <= globals().keys()


def test_events(start, cluster):
    start("events")
    cluster.create("configmaps", "shop", metadata={"labels": {"app": "shop"}})
    wait_until(lambda: "Empty" in reasons(cluster))


def test_indices(start, cluster):
    for name, team in (("orders", "shop"), ("carts", "shop"), ("staff", "office")):
        cluster.create(DATABASES, name, spec={"team": team})
    cluster.create("configmaps", "list", metadata={"labels": {"team": "shop"}})
    start("indices")
    assert cluster.wait_converged("configmaps", "list")["data"] == {"databases": "carts,orders"}


def test_timers(start, cluster):
    start("timers")
    cluster.create(DATABASES, "huge", spec={"size": 10**12})
    cluster.wait_for(DATABASES, "huge", lambda body: body.status["capacity"] == {"canDouble": False})


def test_daemons(start, cluster, caplog):
    start("daemons")
    cluster.create(DATABASES, "orders", spec={"size": 3})
    wait_until(lambda: "the log of a 3 GiB database" in caplog.text)
    cluster.delete(DATABASES, "orders")
    cluster.wait_gone(DATABASES, "orders")
    assert "the last of it" in caplog.text


def test_admission(start, cluster):
    start("admission")
    assert cluster.create(DATABASES, "orders")["spec"] == {"size": 1}
    cluster.patch(DATABASES, "orders", spec={"size": 2})
    with pytest.raises(ApiError, match="cannot shrink from 2 to 1"):
        cluster.patch(DATABASES, "orders", spec={"size": 1})


def test_models(start, cluster):
    start("models")
    cluster.create(DATABASES, "orders", spec={"size": 1})
    assert cluster.wait_converged(DATABASES, "orders")["status"]["provision"] == {"engine": "postgres", "bytes": 2**30}


def test_ownership(start, cluster):
    start("ownership")
    uid = cluster.create(DATABASES, "orders", metadata={"labels": {"app": "shop"}})["metadata"]["uid"]
    metadata = cluster.wait_for("configmaps", "orders")["metadata"]
    assert (metadata["labels"], metadata["ownerReferences"][0]["uid"]) == ({"app": "shop"}, uid)
    wait_until(lambda: "Published" in reasons(cluster))


def test_lifecycle(start, cluster, caplog):
    cluster.create(DATABASES, "orders")
    operator = start("lifecycle")
    assert httpx.get(f"{operator.url}/healthz", verify=operator.ssl_context()).json()["probes"] == {"databases": 1}
    operator.stop()
    assert "Closed the ledger" in caplog.text


def test_login(start, cluster, control_plane, tmp_path, monkeypatch):
    (tmp_path / "server").write_text(control_plane.url)
    (tmp_path / "token").write_text(control_plane.token)
    (tmp_path / "ca.crt").write_bytes(control_plane._bundle.trusted)
    monkeypatch.setenv("CLUSTER_CREDENTIALS", str(tmp_path))
    start("login", kubeconfig=str(tmp_path / "none"))
    cluster.create(DATABASES, "orders")
    assert cluster.wait_converged(DATABASES, "orders")["status"] == {"greet": "hello"}


def test_embedding(start, cluster):
    for name in ("orders", "carts"):
        cluster.create(DATABASES, name)
    command = [sys.executable, EXAMPLES / "features/embedding.py", cluster.namespace]
    assert subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout == "Found: carts orders\n"


def test_subhandlers(start, cluster):
    start("subhandlers")
    cluster.create(DATABASES, "orders", spec={"users": ["app", "backup"]})
    assert cluster.wait_converged(DATABASES, "orders")["status"] == {"users/app": "granted", "users/backup": "granted"}


def test_filters(start, cluster):
    prod = {"labels": {"tier": "prod"}}
    cluster.create(DATABASES, "large", metadata=prod, spec={"size": 100, "backups": True})
    cluster.create(DATABASES, "paused", metadata=prod | {"annotations": {"example.com/paused": ""}}, spec={"size": 100})
    cluster.create(DATABASES, "small", metadata=prod, spec={"size": 1, "backups": False})
    start("filters")
    assert set(cluster.wait_converged(DATABASES, "large")["status"]) == {"dedicate", "backups/spec.backups"}
    assert [cluster.get(DATABASES, name).get("status") for name in ("paused", "small")] == [None, None]


def test_an_operators_own_tests_need_nothing_but_the_fixtures(tmp_path):
    for name in ("crd.yaml", "handlers.py", "test_handlers.py"):
        (tmp_path / name).write_bytes((EXAMPLES / "databases" / name).read_bytes())
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout


def test_two_operators_in_one_test_run_each_import_their_own_neighbours(cluster, run_operator, tmp_path):
    for name in "ab":
        (folder := tmp_path / name).mkdir()
        (folder / "own_shapes.py").write_text(f"NAME = {name!r}")
        lines = ["import hookop, own_shapes", "hookop.on.create('widgets', id='from')(lambda: own_shapes.NAME)"]
        (folder / "own_handlers.py").write_text("\n".join(lines))
    for number, name in enumerate("aba"):
        cluster.create("widgets", f"w{number}")
        run_operator(tmp_path / name / "own_handlers.py", webhook=False).stop()
        assert cluster.get("widgets", f"w{number}")["status"] == {"from": name}
