"""What an `on.login` handler returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from os import PathLike

_Path = str | PathLike[str]


@dataclass(frozen=True, kw_only=True)
class ConnectionInfo:
    """Where the API server is, and how to sign in. Each `*_data` is PEM, plain or in base64."""

    server: str
    ca_path: _Path | None = None
    ca_data: str | bytes | None = field(default=None, repr=False)
    insecure: bool | None = None
    """Do not verify the server's certificate."""
    tls_server_name: str | None = None
    """The name in the server's certificate, where it is not that of the URL."""
    token: str | None = field(default=None, repr=False)
    scheme: str | None = None
    """Of the Authorization header; `Bearer` where there is a token."""
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    certificate_path: _Path | None = None
    certificate_data: str | bytes | None = field(default=None, repr=False)
    private_key_path: _Path | None = None
    private_key_data: str | bytes | None = field(default=None, repr=False)
    proxy_url: str | None = field(default=None, repr=False)
    headers: Sequence[tuple[str, str]] = field(default=(), repr=False)
    """Names and values to send with every request, such as `Impersonate-User`."""
    default_namespace: str | None = None
    """The operator's own, where its Lease and certificate are kept."""
    expiration: datetime | None = None
    """In UTC if it has no time zone. The handler is asked again before then."""
    priority: int = 0
    """Of several handlers' answers, the highest is used."""

    def __post_init__(self) -> None:
        for stem in ("ca", "certificate", "private_key"):
            if getattr(self, f"{stem}_path") and getattr(self, f"{stem}_data"):
                raise ValueError(f"give {stem}_path or {stem}_data, not both")
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in self.headers):
            raise ValueError("headers must be a list of (name, value) pairs")
        if not str(self.server).startswith(("https://", "http://")):
            raise ValueError(f"server must be a URL such as https://host:6443, not {self.server!r}")
