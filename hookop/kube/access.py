"""Asking the cluster who someone is and what they may do."""

from collections.abc import Iterable
from dataclasses import dataclass

from hookop.core.documents import Object
from hookop.kube.client import Client
from hookop.kube.errors import ApiError

_AUTHORIZATION = "/apis/authorization.k8s.io/v1"


@dataclass(frozen=True, slots=True)
class Permission:
    verb: str
    group: str = ""
    plural: str = ""
    namespace: str | None = None
    name: str | None = None
    path: str | None = None
    """A URL that is no resource's, in place of all but the verb."""

    @property
    def attributes(self) -> Object:
        if self.path:
            return {"nonResourceAttributes": {"verb": self.verb, "path": self.path}}
        target = {
            "group": self.group,
            "resource": self.plural,
            "namespace": self.namespace,
            "name": self.name,
        }
        return {"resourceAttributes": {"verb": self.verb, **target}}

    @property
    def target(self) -> str:
        if self.path:
            return self.path
        kind = ".".join(filter(None, (self.plural, self.group)))
        where = f"in namespace {self.namespace}" if self.namespace else "cluster-wide"
        return " ".join(filter(None, (kind, self.name, where)))

    def __str__(self) -> str:
        return f"{self.verb} {self.target}"


async def lacking(client: Client, permissions: Iterable[Permission]) -> list[Permission]:
    """Those that the client's own identity does not have."""
    missing = []
    for permission in permissions:
        review = await client.post(f"{_AUTHORIZATION}/selfsubjectaccessreviews", {"spec": permission.attributes})
        if not review["status"].get("allowed"):
            missing.append(permission)
    return missing


async def own_username(client: Client) -> str | None:
    """None where the cluster does not tell."""
    try:
        review = await client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return None
    username: str | None = review["status"]["userInfo"].get("username")
    return username


async def authenticate(client: Client, token: str) -> Object | None:
    """The user whose token this is, or None."""
    review = await client.post("/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}})
    user: Object | None = review["status"]["user"] if review["status"].get("authenticated") else None
    return user


async def allows(client: Client, user: Object, permission: Permission) -> bool:
    who = {"user": user.get("username"), **{key: user.get(key) for key in ("uid", "groups", "extra")}}
    review = await client.post(f"{_AUTHORIZATION}/subjectaccessreviews", {"spec": who | permission.attributes})
    return bool(review["status"].get("allowed"))
