"""Databases on a shared PostgreSQL server, each with its application, and Grants that let other roles read them."""

import os
import secrets
import subprocess

import pg_models as models
import pg_sql as sql
from pg_models import Database, Grant

import hookop

ADMIN = {"namespace": "postgres", "names": ["admin"]}
AS_ADMIN, PATIENTLY = {"secrets": lambda: ADMIN}, hookop.exponential(1, 300)
EVERY = float(os.environ.get("CHECK_SECONDS", 300))


@hookop.on.sync(Database, children=["secrets"])
def login(name: str, children: hookop.Children) -> models.Manifests:
    found = children["secrets"].get(f"{name}-login")
    return [models.secret(name, models.decoded(found)["password"] if found else secrets.token_urlsafe())]


@hookop.on.change(Database, related={"secrets": lambda name: [ADMIN, f"{name}-login"]}, every=EVERY, limit=4)
def provision(namespace: str, name: str, related: hookop.Related) -> models.Address:
    password = read(related, f"{name}-login")["password"]
    database = sql.Named(read(related, "postgres/admin"), models.database_name(namespace, name))
    claim(database)
    if not database.find().oid:
        database.run(sql.CREATE_DATABASE)
    database.run(sql.LET_IN, verifier=database.verifier(password))
    # A database that is made again has a new oid, which runs its migration and its Grants again.
    return models.address(database.admin, database.name, database.find().oid)


@hookop.on.sync(Database, children={"jobs.batch": "Recreate", "deployments.apps": "InPlace"}, after=[provision])
def workloads(name: str, spec: models.DatabaseSpec, status: models.DatabaseStatus) -> models.Manifests:
    app = models.App(name, spec, status.provision)
    return [app.migration(), hookop.WHEN_READY, app.deployment(), hookop.WHEN_READY]


@hookop.on.delete(Database, related=AS_ADMIN, backoff=PATIENTLY, limit=2)
def dump(namespace: str, name: str, uid: str, related: hookop.Related) -> None:
    database = sql.Named(read(related, "postgres/admin"), models.database_name(namespace, name))
    if database.find().oid:
        database.run(sql.LOCK_OUT)  # or what is written after the dump would be lost
        command = ["pg_dump", "--format=custom", f"--file={os.environ['DUMPS']}/{database.name}.{uid}", database.name]
        done = subprocess.run(command, env=os.environ | database.admin, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)


@hookop.on.delete(Database, related=AS_ADMIN, backoff=PATIENTLY, after=[dump])
def drop(namespace: str, name: str, related: hookop.Related) -> None:
    database = sql.Named(read(related, "postgres/admin"), models.database_name(namespace, name))
    if not database.find().foreign:
        database.run(sql.DROP_DATABASE, sql.DROP_ROLE)


def its_database(spec: models.GrantSpec) -> dict[str, object]:
    return {"names": [spec.database], "field": "status.provision"}


@hookop.on.change(Grant, related={**AS_ADMIN, Database: its_database})
def grant(namespace: str, name: str, spec: models.GrantSpec, related: hookop.Related) -> None:
    database = sql.Named(read(related, "postgres/admin"), models.database_name(namespace, spec.database))
    if spec.database not in related[Database] or not database.find().oid:
        raise hookop.TemporaryError(f"the Database {spec.database} is not ready", delay=3600)  # a change ends the wait
    group = sql.Named(database.admin, models.group_name(namespace, name))
    claim(group)
    group.run(sql.GRANT_NEW_TABLES, sql.AWAIT_MIGRATION, sql.GRANT, inside=database.name, role=spec.role)


@hookop.on.delete(Grant, related=AS_ADMIN, backoff=PATIENTLY)
def revoke(namespace: str, name: str, spec: models.GrantSpec, related: hookop.Related) -> None:
    database = sql.Named(read(related, "postgres/admin"), models.database_name(namespace, spec.database))
    group = sql.Named(database.admin, models.group_name(namespace, name))
    if group.find().role:
        group.run(sql.REVOKE, inside=database.name if database.find().oid else sql.MAINTENANCE)


def read(related: hookop.Related, name: str) -> dict[str, str]:
    if name not in related["secrets"]:
        raise hookop.TemporaryError(f"there is no Secret {name}", delay=3600)
    return models.decoded(related["secrets"][name])


def claim(named: sql.Named) -> None:
    if named.find().foreign:
        raise hookop.PermanentError(f"the server has a role or a database {named.name} that this operator did not make")
    if not named.find().role:
        named.run(sql.CREATE_ROLE)
