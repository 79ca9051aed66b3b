"""Databases on a shared PostgreSQL server, each with its application, and Grants that let other roles read them."""

import os
import secrets
import subprocess

import pg_models as models
import pg_sql as sql

import hookop

ADMIN = {"namespace": "postgres", "names": ["admin"]}
CLEANUP = {"related": {"secrets": lambda: ADMIN}, "backoff": hookop.exponential(1, 300)}
EVERY = float(os.environ.get("CHECK_SECONDS", 300))


@hookop.on.startup()
def configure(settings):
    settings.persistence.health = True


@hookop.on.sync(models.DATABASES, children=["secrets"])
def login(name, children):
    found = children["secrets"].get(f"{name}-login")
    return [models.secret(name, models.decoded(found)["password"] if found else secrets.token_urlsafe())]


@hookop.on.change(models.DATABASES, related={"secrets": lambda name: [ADMIN, f"{name}-login"]}, every=EVERY, limit=4)
def provision(namespace, name, related):
    password = read(related, f"{name}-login")["password"]
    database = sql.Named(read(related, "postgres/admin"), models.database_name(namespace, name))
    claim(database)
    if not database.find().oid:
        database.run(sql.CREATE_DATABASE)
    database.run(sql.LET_IN, verifier=database.verifier(password))
    # A database that is made again has a new oid, which runs its migration and its Grants again.
    return models.address(database.admin, database.name, database.find().oid)


@hookop.on.sync(models.DATABASES, children={"jobs.batch": "Recreate", "deployments.apps": "InPlace"}, after=[provision])
def workloads(name, spec: models.DatabaseSpec, status):
    app = models.App(name, spec, status["provision"])
    return [app.migration(), hookop.WHEN_READY, app.deployment(), hookop.WHEN_READY]


@hookop.on.delete(models.DATABASES, **CLEANUP, limit=2)
def dump(namespace, name, uid, related):
    database = sql.Named(read(related, "postgres/admin"), models.database_name(namespace, name))
    if database.find().oid:
        database.run(sql.LOCK_OUT)  # or what is written after the dump would be lost
        command = ["pg_dump", "--format=custom", f"--file={os.environ['DUMPS']}/{database.name}.{uid}", database.name]
        done = subprocess.run(command, env=os.environ | database.admin, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)


@hookop.on.delete(models.DATABASES, **CLEANUP, after=[dump])
def drop(namespace, name, related):
    database = sql.Named(read(related, "postgres/admin"), models.database_name(namespace, name))
    if not database.find().foreign:
        database.run(sql.DROP_DATABASE, sql.DROP_ROLE)


def its_database(spec):
    return {"names": [spec["database"]], "field": "status.provision"}


@hookop.on.change(models.GRANTS, related={"secrets": lambda: ADMIN, models.DATABASES: its_database})
def grant(namespace, name, spec: models.GrantSpec, related):
    database = sql.Named(read(related, "postgres/admin"), models.database_name(namespace, spec.database))
    if spec.database not in related[models.DATABASES] or not database.find().oid:
        raise hookop.TemporaryError(f"the Database {spec.database} is not ready", delay=3600)  # a change ends the wait
    group = sql.Named(database.admin, models.group_name(namespace, name))
    claim(group)
    group.run(sql.GRANT_NEW_TABLES, sql.AWAIT_MIGRATION, sql.GRANT, inside=database.name, role=spec.role)


@hookop.on.delete(models.GRANTS, **CLEANUP)
def revoke(namespace, name, spec: models.GrantSpec, related):
    database = sql.Named(read(related, "postgres/admin"), models.database_name(namespace, spec.database))
    group = sql.Named(database.admin, models.group_name(namespace, name))
    if group.find().role:
        group.run(sql.REVOKE, inside=database.name if database.find().oid else sql.MAINTENANCE)


def read(related, name):
    if name not in related["secrets"]:
        raise hookop.TemporaryError(f"there is no Secret {name}", delay=3600)
    return models.decoded(related["secrets"][name])


def claim(named):
    if named.find().foreign:
        raise hookop.PermanentError(f"the server has a role or a database {named.name} that this operator did not make")
    if not named.find().role:
        named.run(sql.CREATE_ROLE)
