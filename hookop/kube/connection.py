"""All that a request needs to reach the cluster and be let in."""

import base64
import contextlib
import math
import ssl
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

Headers = tuple[tuple[str, str], ...]


class CredentialsError(Exception):
    """Why a login failed. The message names fields and files, and never quotes a value that may be secret."""


@dataclass(frozen=True, slots=True)
class Pem:
    """Certificates or a key, and the file that they came from, if any."""

    content: bytes = field(repr=False)
    path: str | None = None

    @classmethod
    def read(cls, path: str, what: str) -> Self:
        """`what` names the file in an error, as a key that was pasted in place of a path must not."""
        try:
            return cls(Path(path).read_bytes(), path)
        except OSError as error:
            shown = f" at {path}" if Path(path).suffix and path.isprintable() else ""
            raise CredentialsError(f"cannot read {what}{shown}: {error.strerror}") from None

    @contextlib.contextmanager
    def as_file(self) -> Iterator[str]:
        """The ssl module takes a client's certificate and key from files alone."""
        if self.path:
            yield self.path
            return
        with tempfile.NamedTemporaryFile() as file:
            file.write(self.content)
            file.flush()
            yield file.name


@dataclass(frozen=True, slots=True)
class Tls:
    """Whom a client trusts, and the certificate that it shows."""

    authority: Pem | None = None
    insecure: bool = False
    server_name: str | None = None
    certificate: Pem | None = None
    key: Pem | None = None

    def context(self) -> ssl.SSLContext:
        """Verifies as Go does. Python 3.13's default would refuse the many cluster CAs with no key identifiers."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the authority need not be a root
        if self.insecure:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif self.authority is None:
            context.load_default_certs()
        else:
            try:
                context.load_verify_locations(cadata=self.authority.content.decode("ascii", "ignore"))
            except (ssl.SSLError, ValueError):
                raise CredentialsError("the certificate authority is not a PEM certificate") from None
        if self.certificate:
            try:
                with self.certificate.as_file() as certificate, (self.key or self.certificate).as_file() as key:
                    context.load_cert_chain(certificate, key, password="")  # or OpenSSL would prompt for one
            except ssl.SSLError:
                raise CredentialsError("the client certificate and key are not a PEM pair with no password") from None
            except OSError as error:
                raise CredentialsError(f"cannot load the client certificate: {error}") from None
        return context


@dataclass(frozen=True, slots=True, kw_only=True)
class Credentials:
    """The result of a login."""

    server: str
    namespace: str
    """The pod's own namespace, or that of the kubeconfig's context."""
    tls: Tls = Tls()
    proxy: str | None = field(default=None, repr=False)
    authorization: str | None = field(default=None, repr=False)
    headers: Headers = field(default=(), repr=False)
    """Sent with every request, as for impersonation."""
    renew_at: float = math.inf

    def __post_init__(self) -> None:
        for name, value in (("Authorization", self.authorization or ""), *self.headers):
            if not value.isprintable():
                raise CredentialsError(f"the value for the {name} header has a line break or a control character")


def basic(username: str, password: str) -> str:
    """The Authorization header for a password."""
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def before(expiry: float) -> float:
    """When to renew what expires then: with a fifth of its time left."""
    now = time.time()
    return now + max(1.0, (expiry - now) * 0.8)
