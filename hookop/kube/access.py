"""Asking the cluster who someone is and what they may do."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from hookop.core.documents import Object
from hookop.errors import OperatorError
from hookop.kube.client import Client
from hookop.kube.errors import ApiError
from hookop.kube.retry import retry_transient
from hookop.logs import log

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
    subresource: str | None = None

    @property
    def attributes(self) -> Object:
        if self.path:
            return {"nonResourceAttributes": {"verb": self.verb, "path": self.path}}
        target = {
            "group": self.group,
            "resource": self.plural,
            "namespace": self.namespace,
            "name": self.name,
            "subresource": self.subresource,
        }
        return {"resourceAttributes": {"verb": self.verb, **target}}

    @property
    def target(self) -> str:
        if self.path:
            return self.path
        kind = ".".join(filter(None, (self.plural, self.group))) + (f"/{self.subresource}" if self.subresource else "")
        where = f"in namespace {self.namespace}" if self.namespace else "cluster-wide"
        return " ".join(filter(None, (kind, self.name, where)))

    def __str__(self) -> str:
        return f"{self.verb} {self.target}"


async def lacking(client: Client, permissions: Iterable[Permission]) -> list[Permission]:
    """Those that the client's own identity does not have."""
    missing = []
    for permission in dict.fromkeys(permissions):
        review = partial(client.post, f"{_AUTHORIZATION}/selfsubjectaccessreviews", {"spec": permission.attributes})
        if not (await retry_transient("check permissions", review))["status"].get("allowed"):
            missing.append(permission)
    return missing


async def require(client: Client, permissions: Sequence[Permission], namespaces: Sequence[str] = ()) -> None:
    """Some of `namespaces`, but not all, may allow nothing: a namespace that is deleted takes its Role along."""
    denied = await lacking(client, permissions)
    allowed = {each.namespace for each in permissions if each not in denied}
    gone = set(namespaces) - allowed if allowed.intersection(namespaces) else set()
    verbs: dict[str, list[str]] = {}
    for permission in (each for each in denied if each.namespace not in gone):
        verbs.setdefault(permission.target, []).append(permission.verb)
    if verbs:
        missing = "; ".join(f"{', '.join(names)} {target}" for target, names in verbs.items())
        raise OperatorError(f"The operator lacks permission to: {missing}.")


async def own_username(client: Client) -> str | None:
    """None where the cluster does not tell."""

    async def ask() -> str | None:
        try:
            review = await client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        except ApiError as error:
            if error.code not in (403, 404):
                raise
            log.warning("The cluster refuses a SelfSubjectReview, so bookkeeping is known by field manager alone")
            return None
        username: str | None = review["status"]["userInfo"].get("username")
        return username

    return await retry_transient("ask for its own name", ask)


async def authenticate(client: Client, token: str) -> Object | None:
    """The user whose token this is, or None."""
    review = await client.post("/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}})
    user: Object | None = review["status"]["user"] if review["status"].get("authenticated") else None
    return user


async def allows(client: Client, user: Object, permission: Permission) -> bool:
    who = {"user": user.get("username"), **{key: user.get(key) for key in ("uid", "groups", "extra")}}
    review = await client.post(f"{_AUTHORIZATION}/subjectaccessreviews", {"spec": who | permission.attributes})
    return bool(review["status"].get("allowed"))
