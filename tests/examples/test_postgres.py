"""examples/postgres, against a real PostgreSQL. No pod runs, so the tests do what the Job and the application would."""

import ast
import base64
import json
import os
import re
import secrets
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
import yaml
from psycopg.sql import SQL, Identifier, Literal

from hookop.testing import ApiError, Cluster, wait_until
from tests.support.postgres import Postgres
from tests.support.processes import run_hookop

EXAMPLE = Path(__file__).parents[2] / "examples/postgres"
DATABASES, GRANTS = "databases.postgres.example.com", "grants.postgres.example.com"
SPEC = {"image": "shop:1.0", "migrate": ["shop", "migrate"]}
ADMIN_NAMESPACE = "postgres"
SCHEMA = "CREATE TABLE IF NOT EXISTS items (name text)"


@pytest.fixture(scope="session")
def postgres(control_plane):
    with Cluster(control_plane.kubeconfig) as cluster, Postgres() as server:
        cluster.apply(*yaml.safe_load_all(run_hookop("crds", EXAMPLE / "handlers.py").stdout))
        cluster.create("namespaces", ADMIN_NAMESPACE)
        yield server


@pytest.fixture
def start(cluster, postgres, run_operator, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{postgres.binaries}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("DUMPS", str(tmp_path / "dumps"))
    (tmp_path / "dumps").mkdir()
    write_admin_secret(cluster, postgres)
    return lambda *more: run_operator(EXAMPLE / "handlers.py", namespaces=[cluster.namespace, ADMIN_NAMESPACE, *more])


@pytest.fixture
def analyst(postgres):
    """The login of a role that is not the operator's, with a name that needs quoting."""
    login = {"user": f'An "analyst"; {{0}} %s --{secrets.token_hex(4)}', "password": secrets.token_hex()}
    postgres.run(SQL("CREATE ROLE {} LOGIN PASSWORD {}").format(Identifier(login["user"]), Literal(login["password"])))
    return login


def write_admin_secret(cluster, postgres):
    metadata = {"name": "admin", "namespace": ADMIN_NAMESPACE}
    cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": postgres.environment})


def login_in(cluster, workload):
    """What a container of that Job or Deployment would find in its environment."""

    def value(variable):
        if "value" in variable:
            return variable["value"]
        source = variable["valueFrom"]["secretKeyRef"]
        return base64.b64decode(cluster.get("secrets", source["name"])["data"][source["key"]]).decode()

    env = {each["name"]: value(each) for each in workload["spec"]["template"]["spec"]["containers"][0]["env"]}
    keys = {"host": "PGHOST", "port": "PGPORT", "dbname": "PGDATABASE", "user": "PGUSER", "password": "PGPASSWORD"}
    return {key: env[variable] for key, variable in keys.items()}


def migrate(cluster, postgres, name="orders"):
    job = cluster.wait_for("jobs", name, lambda body: "completionTime" not in body.status)
    postgres.run(SCHEMA, **login_in(cluster, job))
    now = job["metadata"]["creationTimestamp"]
    conditions = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
    status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
    cluster.patch("jobs", name, subresource="status", status=status)


def bring_up(cluster, postgres, name="orders"):
    """Run the migration and roll the Deployment out. Returns the application's login."""
    migrate(cluster, postgres, name)
    deployment = cluster.wait_for("deployments", name)
    status = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 1)
    status["observedGeneration"] = deployment["metadata"]["generation"]
    status["conditions"] = [
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
    ]
    cluster.patch("deployments", name, subresource="status", status=status)
    cluster.wait_converged(DATABASES, name)
    return login_in(cluster, deployment)


def shop(cluster, postgres, name="orders"):
    """A converged Database with one row. Returns the application's login."""
    cluster.create(DATABASES, name, spec=SPEC)
    app = bring_up(cluster, postgres, name)
    postgres.run("INSERT INTO items VALUES ('tea')", **app)
    return app


def grant(cluster, analyst, name="reports"):
    cluster.create(GRANTS, name, spec={"database": "orders", "role": analyst["user"]})


def items(postgres, login, **other):
    return postgres.run("SELECT name FROM items", **login | other)


def wait_condition(cluster, resource, name, kind, text=""):
    def holds(body):
        conditions = body.status["conditions"]
        return any(each["type"] == kind and each["status"] == "True" and text in each["message"] for each in conditions)

    return cluster.wait_for(resource, name, holds)


def on_server(postgres, namespace):
    """The names of the databases, and of the roles, that have the namespace in them."""
    queries = ("SELECT datname FROM pg_database", "SELECT rolname FROM pg_roles")
    return tuple({name for name in postgres.run(query) if namespace in name} for query in queries)


def assert_kept_secret(cluster, postgres, log, *passwords):
    kinds = (DATABASES, GRANTS, "jobs", "deployments", "events")
    objects = [cluster.list(kind) for kind in kinds] + [each["metadata"] for each in cluster.list("secrets")]
    seen = json.dumps(objects) + log + postgres.log
    assert "provision" in log and "CREATE DATABASE" in postgres.log
    for password in passwords:
        assert password not in seen and base64.b64encode(password.encode()).decode() not in seen


def test_the_migration_comes_before_the_deployment_and_health_waits_for_both(start, cluster, postgres):
    assert cluster.create(DATABASES, "orders", spec=SPEC)["status"] == {"observedGeneration": -1}
    start()
    wait_condition(cluster, DATABASES, "orders", "Reconciling", "Waiting for Job orders")
    assert cluster.list("deployments") == []
    app = bring_up(cluster, postgres)
    assert wait_condition(cluster, DATABASES, "orders", "Ready")["status"]["observedGeneration"] == 1
    assert items(postgres, app) == []
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        items(postgres, app, password="guess")

    def image(kind):
        return cluster.get(kind, "orders")["spec"]["template"]["spec"]["containers"][0]["image"]

    cluster.patch(DATABASES, "orders", spec={"image": "shop:2.0"})
    cluster.wait_for("jobs", "orders", lambda body: "shop:2.0" in json.dumps(body.spec))
    wait_condition(cluster, DATABASES, "orders", "Reconciling", "Waiting for Job orders")
    assert image("deployments") == "shop:1.0"
    migrate(cluster, postgres)
    wait_condition(cluster, DATABASES, "orders", "Reconciling", "Waiting for Deployment orders")
    assert image("deployments") == "shop:2.0"


def test_a_grant_waits_for_its_database_and_is_revoked_with_the_last_of_its_like(start, cluster, postgres, analyst):
    start()
    grant(cluster, analyst)
    wait_condition(cluster, GRANTS, "reports", "Reconciling", "the Database orders is not ready")
    app = shop(cluster, postgres)
    reader = app | analyst
    cluster.wait_converged(GRANTS, "reports")
    assert items(postgres, reader) == ["tea"]
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        postgres.run("DELETE FROM items", **reader)
    with pytest.raises(ApiError, match="cannot be changed"):
        cluster.patch(GRANTS, "reports", spec={"role": "another"})
    with pytest.raises(ApiError, match="63 bytes"):
        grant(cluster, {"user": "é" * 32}, "long")

    grant(cluster, analyst, "audits")
    cluster.wait_converged(GRANTS, "audits")
    cluster.delete(GRANTS, "reports")
    cluster.wait_gone(GRANTS, "reports")
    assert items(postgres, reader) == ["tea"]
    with postgres.connect(**reader) as session:
        cluster.delete(GRANTS, "audits")
        cluster.wait_gone(GRANTS, "audits")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            session.execute("SELECT name FROM items")
    with pytest.raises(psycopg.OperationalError, match="permission denied for database"):
        items(postgres, reader)
    assert on_server(postgres, cluster.namespace) == ({app["dbname"]}, {app["user"]})


def test_a_grant_covers_a_table_whose_migration_was_under_way(start, cluster, postgres, analyst):
    start()
    cluster.create(DATABASES, "orders", spec=SPEC)
    app = login_in(cluster, cluster.wait_for("jobs", "orders"))
    with postgres.connect(**app) as migration, migration.transaction():
        migration.execute(SCHEMA)
        grant(cluster, analyst)
        wait_until(lambda: "PgSleep" in postgres.run("SELECT wait_event FROM pg_stat_activity"), "the Grant to wait")
    cluster.wait_converged(GRANTS, "reports")
    assert items(postgres, app | analyst) == []


def test_a_rotated_admin_secret_is_used_at_once(start, cluster, postgres, analyst, caplog):
    caplog.set_level("DEBUG", "hookop")
    start()
    app = shop(cluster, postgres)
    grant(cluster, analyst)
    cluster.wait_converged(GRANTS, "reports")
    group = Identifier(f"grant_{cluster.namespace}_reports")
    old, new = postgres.password, secrets.token_urlsafe()
    # Only new runs of the handlers let the application and the analyst in again.
    postgres.run(SQL("REVOKE {} FROM {}").format(group, Identifier(analyst["user"])))
    postgres.run(SQL("ALTER ROLE {} NOLOGIN").format(Identifier(app["user"])))
    postgres.change_password(new)
    cluster.create(DATABASES, "carts", spec=SPEC)
    wait_condition(cluster, DATABASES, "carts", "Reconciling", "password authentication failed")

    write_admin_secret(cluster, postgres)
    cluster.wait_converged(DATABASES, "orders")
    cluster.wait_converged(GRANTS, "reports")
    assert items(postgres, app) == items(postgres, app | analyst) == ["tea"]
    carts = bring_up(cluster, postgres, "carts")
    assert_kept_secret(cluster, postgres, caplog.text, old, new, app["password"], carts["password"])


def test_a_database_that_is_dropped_comes_back_with_its_migration_and_its_grant(
    start, cluster, postgres, analyst, monkeypatch
):
    monkeypatch.setenv("CHECK_SECONDS", "1")
    start()
    app = shop(cluster, postgres)
    grant(cluster, analyst)
    cluster.wait_converged(GRANTS, "reports")

    postgres.run(SQL("DROP DATABASE {} WITH (FORCE)").format(Identifier(app["dbname"])))
    assert bring_up(cluster, postgres) == app  # it waits for a new Job
    cluster.wait_converged(GRANTS, "reports")
    assert items(postgres, app | analyst) == []


def test_the_password_outlives_a_crash(start, cluster, postgres, spawn):
    def run():
        flags = ["--standalone", "--listen=127.0.0.1:0", "--verbose", "-n", cluster.namespace, "-n", ADMIN_NAMESPACE]
        return spawn("run", EXAMPLE / "handlers.py", *flags)

    cluster.create(DATABASES, "orders", spec=SPEC)
    first = run()
    password = base64.b64decode(cluster.wait_for("secrets", "orders-login")["data"]["password"]).decode()
    first.kill()
    second = run().wait_ready()
    assert bring_up(cluster, postgres)["password"] == password
    assert_kept_secret(cluster, postgres, first.log + second.log, password, postgres.password)


def test_a_restore_keeps_the_data_the_password_and_the_grant(start, cluster, postgres, analyst):
    operator = start()
    app = shop(cluster, postgres)
    grant(cluster, analyst)
    cluster.wait_converged(GRANTS, "reports")
    operator.stop()

    saved = {GRANTS: "reports", DATABASES: "orders", "secrets": "orders-login"}
    backup = {kind: cluster.get(kind, name) for kind, name in saved.items()}
    for kind, name in reversed({**saved, "jobs": "orders", "deployments": "orders"}.items()):
        cluster.patch(kind, name, metadata={"finalizers": None})  # lost with its cluster, so with no cleanup
        cluster.delete(kind, name)
        cluster.wait_gone(kind, name)
    for kind, body in backup.items():
        for key in ("uid", "resourceVersion", "managedFields", "ownerReferences"):
            body["metadata"].pop(key, None)
        cluster.request("POST", cluster.url(kind), body)

    start()
    assert bring_up(cluster, postgres) == app
    cluster.wait_converged(GRANTS, "reports")
    assert items(postgres, app) == items(postgres, app | analyst) == ["tea"]
    owners = cluster.get("secrets", "orders-login")["metadata"]["ownerReferences"]
    assert [each["uid"] for each in owners] == [cluster.get(DATABASES, "orders")["metadata"]["uid"]]


def test_a_database_is_dropped_only_after_a_dump_that_restores(start, cluster, postgres, analyst, tmp_path):
    start()
    app = shop(cluster, postgres)
    grant(cluster, analyst)
    cluster.wait_converged(GRANTS, "reports")

    (tmp_path / "dumps").rmdir()
    with postgres.connect(**app) as session:
        cluster.delete(DATABASES, "orders")
        wait_condition(cluster, DATABASES, "orders", "Reconciling", "could not open output file")
        with pytest.raises(psycopg.OperationalError):
            session.execute("INSERT INTO items VALUES ('in no dump')")
    with pytest.raises(psycopg.OperationalError, match="not permitted to log in"):
        items(postgres, app)
    # By the second try, a `drop` that did not wait would have run.
    wait_until(lambda: postgres.log.count(f'"{app["user"]}" NOLOGIN') > 1, "another try")
    assert items(postgres, app | analyst) == ["tea"]

    (tmp_path / "dumps").mkdir()
    cluster.wait_gone(DATABASES, "orders")
    wait_condition(cluster, GRANTS, "reports", "Reconciling", "the Database orders is not ready")
    cluster.delete(GRANTS, "reports")
    cluster.wait_gone(GRANTS, "reports")
    assert on_server(postgres, cluster.namespace) == (set(), set())

    [dump] = (tmp_path / "dumps").iterdir()
    again = shop(cluster, postgres, "again")
    options = ["--clean", "--if-exists", "--no-owner", "--no-acl", "--exit-on-error", f"--role={again['user']}"]
    postgres.run("DELETE FROM items", **again)
    command = ["pg_restore", *options, f"--dbname={again['dbname']}", dump]
    subprocess.run(command, env=os.environ | postgres.environment, check=True)
    assert items(postgres, again) == ["tea"]


def test_no_two_databases_share_a_name_or_a_login(start, cluster, postgres, control_plane):
    other = f"{cluster.namespace}-a"
    cluster.create("namespaces", other)
    start(other)
    # Pairs that one name would stand for without its namespace, with "-" between the two, or cut to 63 bytes.
    places = [
        (cluster.namespace, "a-b"),
        (other, "a-b"),
        (other, "b"),
        (other, "x" * 62 + "1"),
        (other, "x" * 62 + "2"),
    ]
    places.append((ADMIN_NAMESPACE, cluster.namespace))
    for namespace, name in places:
        cluster.create(DATABASES, name, namespace=namespace, spec=SPEC)
    logins = []
    for namespace, name in places:
        with Cluster(control_plane.kubeconfig, namespace) as there:
            logins.append(login_in(there, there.wait_for("jobs", name)))
    names = {login["dbname"] for login in logins}
    assert len(names) == len(places) and on_server(postgres, cluster.namespace) == (names, names)
    for login, neighbour in zip(logins, logins[1:] + logins[:1], strict=True):
        postgres.run(SCHEMA, **login)
        with pytest.raises(psycopg.OperationalError, match="permission denied for database"):
            items(postgres, login, dbname=neighbour["dbname"])
    cluster.delete(DATABASES, cluster.namespace, namespace=ADMIN_NAMESPACE)  # later tests watch that namespace too
    cluster.wait_gone(DATABASES, cluster.namespace, namespace=ADMIN_NAMESPACE)


def test_a_foreign_database_or_role_is_not_taken_over_shared_or_dropped(start, cluster, postgres, analyst, tmp_path):
    database, role = f"db_{cluster.namespace}_orders", f"db_{cluster.namespace}_carts"
    postgres.run(SQL("CREATE DATABASE {}").format(Identifier(database)))
    postgres.run(SQL("CREATE ROLE {} LOGIN PASSWORD 'its own'").format(Identifier(role)))
    start()
    for name in ("orders", "carts"):
        cluster.create(DATABASES, name, spec=SPEC)
        wait_condition(cluster, DATABASES, name, "Stalled", "that this operator did not make")
    grant(cluster, analyst)
    wait_condition(cluster, GRANTS, "reports", "Reconciling", "is not ready")
    assert cluster.list("jobs") == []

    for kind, name in ((GRANTS, "reports"), (DATABASES, "orders"), (DATABASES, "carts")):
        cluster.delete(kind, name)
        cluster.wait_gone(kind, name)
    assert on_server(postgres, cluster.namespace) == ({database}, {role})
    assert postgres.run("SELECT datacl FROM pg_database WHERE datname = %s", database) == [None]
    assert postgres.run("SELECT current_user", user=role, password="its own") == [role]
    assert list((tmp_path / "dumps").iterdir()) == []


def test_the_handlers_take_under_70_lines():
    """Every line of handlers.py counts, as ruff formats it, but for blank ones, comments and its docstring."""
    lines = [line.strip() for line in (EXAMPLE / "handlers.py").read_text().splitlines()[1:]]
    assert len([line for line in lines if line and not line.startswith("#")]) < 70


def test_the_models_and_the_sql_decide_nothing():
    others = sorted(file for file in EXAMPLE.glob("*.py") if file.name != "handlers.py")
    assert [file.name for file in others] == ["pg_models.py", "pg_sql.py"]
    for file in others:
        statements = {type(node) for node in ast.walk(ast.parse(file.read_text()))}
        assert not statements & {ast.If, ast.Match, ast.Try, ast.Raise}
        assert set(re.findall(r"hookop\.(\w+)\(", file.read_text())) <= {"kind", "rule"}


def test_it_passes_mypy_strict():
    command = [sys.executable, "-m", "mypy", "--config-file=", "--strict", *EXAMPLE.glob("*.py")]
    done = subprocess.run(command, capture_output=True, text=True, cwd=EXAMPLE.parents[1])
    assert "no issues found in 3 source files" in done.stdout, done.stdout


def test_its_chart_values_need_no_cluster():
    printed = run_hookop("manifests", EXAMPLE / "handlers.py", "--offline")
    assert [each["metadata"]["name"] for each in yaml.safe_load(printed.stdout)["crds"]] == [DATABASES, GRANTS], (
        printed.stderr
    )
