"""The shapes of things: the kinds, names in PostgreSQL, and manifests."""

import base64
import dataclasses
import hashlib
from typing import Annotated, Any

from pydantic import BaseModel, Field

import hookop

NAME_BYTES = 63  # PostgreSQL cuts longer names short without an error

Manifest = dict[str, Any]
Manifests = list[object]
"""With `hookop.WHEN_READY` among them."""


class DatabaseSpec(BaseModel):
    """A database on the shared server, and the application that uses it."""

    image: str = Field(description="The application. It finds its database in libpq's PG* variables.")
    migrate: list[str] = Field(min_length=1, description="The migration's command.")
    replicas: int = Field(1, ge=0)


class Address(BaseModel):
    """Where a database is."""

    host: str
    port: str
    database: str
    oid: int


class DatabaseStatus(BaseModel):
    provision: Address


@hookop.rule("self == oldSelf", "a Grant cannot be changed; make another")
class GrantSpec(BaseModel):
    """Lets a role on the server read the tables in a Database's schema public."""

    database: str = Field(min_length=1, max_length=63, description="A Database in this namespace.")
    role: Annotated[
        str,
        Field(min_length=1, max_length=NAME_BYTES),
        hookop.rule(f"size(bytes(self)) <= {NAME_BYTES}", "PostgreSQL would cut a name of over 63 bytes short"),
    ]


Database = hookop.kind(
    "postgres.example.com",
    "Database",
    {"v1": DatabaseSpec},
    short_names=["pgdb"],
    status=DatabaseStatus,
    columns={"Database": "status.provision.database"},
    rules=[hookop.rule("size(self.metadata.name) <= 63", "the name becomes a label, so it may have 63 characters")],
)
Grant = hookop.kind("postgres.example.com", "Grant", {"v1": GrantSpec})


def database_name(namespace: str, name: str) -> str:
    """Of a Database's database, and of the role that owns it. It has no uid in it, as a restore changes that."""
    return _fitted(f"db_{namespace}_{name}")


def group_name(namespace: str, name: str) -> str:
    """Of the role that holds one Grant's privileges, so that revoking it leaves those of other Grants alone."""
    return _fitted(f"grant_{namespace}_{name}")


def _fitted(name: str) -> str:
    # Kubernetes names are ASCII and have no "_". So two objects never spell one name, and only a short form has "__".
    suffix = f"__{hashlib.sha256(name.encode()).hexdigest()[:24]}"
    return name if len(name) <= NAME_BYTES else name[: NAME_BYTES - len(suffix)] + suffix


def decoded(secret: Manifest) -> dict[str, str]:
    return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


def secret(name: str, password: str) -> Manifest:
    return _manifest("v1", "Secret", f"{name}-login", data={"password": base64.b64encode(password.encode()).decode()})


def address(admin: dict[str, str], database: str, oid: int) -> Address:
    return Address(host=admin["PGHOST"], port=admin["PGPORT"], database=database, oid=oid)


@dataclasses.dataclass
class App:
    """The manifests of a Database's application."""

    name: str
    spec: DatabaseSpec
    address: Address

    def migration(self) -> Manifest:
        template = {
            "metadata": {"annotations": {"postgres.example.com/oid": str(self.address.oid)}},
            "spec": {"containers": [self._container() | {"command": self.spec.migrate}], "restartPolicy": "Never"},
        }
        return _manifest("batch/v1", "Job", self.name, spec={"template": template})

    def deployment(self) -> Manifest:
        labels = {"postgres.example.com/database": self.name}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [self._container()]}}
        wanted = {"replicas": self.spec.replicas, "selector": {"matchLabels": labels}, "template": template}
        return _manifest("apps/v1", "Deployment", self.name, spec=wanted)

    def _container(self) -> Manifest:
        env = [
            {"name": "PGHOST", "value": self.address.host},
            {"name": "PGPORT", "value": self.address.port},
            {"name": "PGDATABASE", "value": self.address.database},
            {"name": "PGUSER", "value": self.address.database},
            {"name": "PGPASSWORD", "valueFrom": {"secretKeyRef": {"name": f"{self.name}-login", "key": "password"}}},
        ]
        return {"name": "app", "image": self.spec.image, "env": env}


def _manifest(api_version: str, kind: str, name: str, **content: object) -> Manifest:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **content}
