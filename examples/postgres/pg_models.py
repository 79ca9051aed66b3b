"""The shapes of things: specs, names in PostgreSQL, and manifests."""

import base64
import dataclasses
import hashlib

import pydantic

DATABASES = "databases.postgres.example.com"
GRANTS = "grants.postgres.example.com"
NAME_BYTES = 63  # PostgreSQL cuts longer names short without an error


class DatabaseSpec(pydantic.BaseModel):
    image: str
    migrate: list[str]
    replicas: int


class GrantSpec(pydantic.BaseModel):
    database: str
    role: str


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


def decoded(secret: dict) -> dict[str, str]:
    return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


def secret(name: str, password: str) -> dict:
    return _manifest("v1", "Secret", f"{name}-login", data={"password": base64.b64encode(password.encode()).decode()})


def address(admin: dict[str, str], database: str, oid: int) -> dict:
    """Where a database is, as kept in `status.provision`."""
    return {"host": admin["PGHOST"], "port": admin["PGPORT"], "database": database, "oid": oid}


@dataclasses.dataclass
class App:
    """The manifests of a Database's application."""

    name: str
    spec: DatabaseSpec
    address: dict

    def migration(self) -> dict:
        template = {
            "metadata": {"annotations": {"postgres.example.com/oid": str(self.address["oid"])}},
            "spec": {"containers": [self._container() | {"command": self.spec.migrate}], "restartPolicy": "Never"},
        }
        return _manifest("batch/v1", "Job", self.name, spec={"template": template})

    def deployment(self) -> dict:
        labels = {"postgres.example.com/database": self.name}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [self._container()]}}
        wanted = {"replicas": self.spec.replicas, "selector": {"matchLabels": labels}, "template": template}
        return _manifest("apps/v1", "Deployment", self.name, spec=wanted)

    def _container(self) -> dict:
        env = [
            {"name": "PGHOST", "value": self.address["host"]},
            {"name": "PGPORT", "value": self.address["port"]},
            {"name": "PGDATABASE", "value": self.address["database"]},
            {"name": "PGUSER", "value": self.address["database"]},
            {"name": "PGPASSWORD", "valueFrom": {"secretKeyRef": {"name": f"{self.name}-login", "key": "password"}}},
        ]
        return {"name": "app", "image": self.spec.image, "env": env}


def _manifest(api_version: str, kind: str, name: str, **content: object) -> dict:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **content}
