"""How an operator is deployed: what the command line's flags say."""

import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal, TypedDict
from urllib.parse import urlsplit

from hookop.core.annotations import DEFAULT_NAME, Identity
from hookop.core.shards import MAX_SHARDS
from hookop.errors import OperatorError

DEFAULT_LISTEN = "127.0.0.1:9443"
DEFAULT_LEASE_DURATION = 15

_SERVICE = re.compile(r"(?P<namespace>[a-z0-9-]+)/(?P<name>[a-z0-9-]+)(:(?P<port>\d{1,5}))?")


class FailurePolicy(StrEnum):
    IGNORE = "Ignore"
    FAIL = "Fail"


@dataclass(frozen=True, slots=True)
class Service:
    namespace: str
    name: str
    port: int


class Flags(TypedDict, total=False):
    """The flags of `hookop run`, as keywords: the fields of Options, less `namespaces`."""

    name: str
    """The operator's name, which keeps its state apart from others'."""
    standalone: bool
    """This is the only replica: take no Lease."""
    kubeconfig: str | None
    """Instead of KUBECONFIG or ~/.kube/config."""
    context: str | None
    """Instead of the kubeconfig's current context."""
    listen: str
    """Where to serve HTTPS, as HOST:PORT."""
    webhook_url: str | None
    """Where the API server reaches `listen`."""
    webhook_service: str | None
    """The same by a Service, as NAMESPACE/NAME[:PORT]."""
    local_webhook: bool
    """The API server runs on this machine, so the webhook's URL is the address that is listened on."""
    reconcile_token_file: Path | None
    """A token that POST /reconcile accepts."""
    lease_duration: float
    """How many seconds a standby waits for a silent leader."""
    shards: int
    """Spread the objects over the replicas, in this many parts."""
    failure_policy: Literal["Ignore", "Fail"]
    """Fail refuses writes while no replica can stamp them."""
    stamp_system_namespaces: bool
    """Hook built-in kinds in kube-system and the operator's namespace too."""
    tls_secret: str | None
    """The Secret in which replicas keep their certificate, instead of hookop-NAME-tls."""
    tls_hosts: Sequence[str]
    """More names for the certificate that is made."""
    tls_dir: Path | None
    """Serve tls.crt and tls.key from here, and publish ca.crt."""
    client_ca: Path | None
    """Answer reviews only for clients that this CA signed."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    name: str = DEFAULT_NAME
    namespaces: Sequence[str] = ()
    standalone: bool = False
    kubeconfig: str | None = None
    context: str | None = None
    listen: str = DEFAULT_LISTEN
    webhook_url: str | None = None
    webhook_service: str | None = None
    local_webhook: bool = False
    reconcile_token_file: Path | None = None
    lease_duration: float = DEFAULT_LEASE_DURATION
    shards: int = 1
    failure_policy: str = FailurePolicy.IGNORE
    stamp_system_namespaces: bool = False
    tls_secret: str | None = None
    tls_hosts: Sequence[str] = ()
    tls_dir: Path | None = None
    client_ca: Path | None = None

    def __post_init__(self) -> None:
        try:
            Identity(self.name)
        except ValueError as error:
            raise OperatorError(f"--name: {error}.") from None
        if self.webhook_url and self.webhook_service:
            raise OperatorError("Give --webhook-url or --webhook-service, not both.")
        if self.webhook_url and not re.fullmatch(r"https://[^/?#@\s]+(/[^?#\s]*)?", self.webhook_url):
            raise OperatorError(f"--webhook-url takes a base URL such as https://host:9443, not {self.webhook_url!r}.")
        if self.webhook_service and not _SERVICE.fullmatch(self.webhook_service):
            raise OperatorError(f"--webhook-service takes NAMESPACE/NAME[:PORT], not {self.webhook_service!r}.")
        port = self.listen.rpartition(":")[2]
        if ":" not in self.listen or not (port.isascii() and port.isdigit() and int(port) < 2**16):
            raise OperatorError(f"--listen takes HOST:PORT, not {self.listen!r}.")
        if self.reconcile_token_file and not self.reconcile_token_file.is_file():
            raise OperatorError(f"--reconcile-token-file: there is no file {self.reconcile_token_file}.")
        if not 1 <= self.lease_duration <= 3600:
            raise OperatorError(f"--lease-duration takes 1 to 3600 seconds, not {self.lease_duration}.")
        if type(self.shards) is not int or not 1 <= self.shards <= MAX_SHARDS:
            raise OperatorError(f"--shards takes a whole number from 1 to {MAX_SHARDS}, not {self.shards!r}.")
        if self.shards > 1 and self.standalone:
            raise OperatorError("Give --shards or --standalone, not both.")
        if self.failure_policy not in list(FailurePolicy):
            raise OperatorError(f"--failure-policy takes Ignore or Fail, not {self.failure_policy!r}.")
        if self.tls_secret and self.tls_dir:
            raise OperatorError("Give --tls-secret or --tls-dir, not both.")
        for host in self.tls_hosts:
            if not re.fullmatch(r"[-*.:0-9A-Za-z]+", host):
                raise OperatorError(f"--tls-host takes a DNS name or an IP address, not {host!r}.")
        if self.tls_secret and not re.fullmatch(r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?", self.tls_secret):
            raise OperatorError(f"--tls-secret takes a name in the operator's namespace, not {self.tls_secret!r}.")

    @property
    def shared_secret(self) -> str | None:
        """The Secret that holds the certificate, if one does."""
        by_default = self.has_webhook and not (self.standalone or self.tls_dir)
        return self.tls_secret or (f"{Identity(self.name).manager}-tls" if by_default else None)

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]") or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0"), int(port)

    @property
    def has_webhook(self) -> bool:
        return bool(self.webhook_url or self.webhook_service or self.local_webhook)

    @property
    def service(self) -> Service | None:
        found = _SERVICE.fullmatch(self.webhook_service or "")
        return Service(found["namespace"], found["name"], int(found["port"] or 443)) if found else None

    @property
    def shared_hosts(self) -> list[str]:
        """The names by which clients reach any replica."""
        hosts = [urlsplit(self.webhook_url).hostname or ""] if self.webhook_url else []
        if service := self.service:
            stem = f"{service.name}.{service.namespace}"
            hosts += [f"{stem}.svc", f"{stem}.svc.cluster.local", stem]
        return [*hosts, *self.tls_hosts]

    @property
    def hosts(self) -> list[str]:
        """The names by which clients reach this one."""
        hosts = self.shared_hosts
        if self.address[0] not in ("0.0.0.0", "::"):
            hosts.append(self.address[0])
        return list(dict.fromkeys([*hosts, "localhost", "127.0.0.1", "::1"]))
