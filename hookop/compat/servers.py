"""kopf's webhook servers. Here they only say where hookop's own server listens, and with which certificate."""

import os
import ssl
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

from hookop.compat.notices import no_effect
from hookop.core.copying import replace
from hookop.options import DEFAULT_LISTEN, Options

# Where an operator listens that was never asked to.
ANY_PORT = "127.0.0.1:0"

_File = str | os.PathLike[str] | None
_SETTING = "settings.admission.server"
_ADDRESS = "give --webhook-url or --webhook-service"
_CERTIFICATE = "hookop makes its own certificate, or serves the unencrypted one in --tls-dir"
_INSTEAD = {
    "insecure": "the API server calls webhooks only over HTTPS",
    **dict.fromkeys(("cadump", "context", "password", "extra_sans"), _CERTIFICATE),
    **dict.fromkeys(("verify_capath", "verify_cadata"), "give --client-ca"),
    "file_check_interval": "the certificate's files are read every few seconds",
}


@dataclass(kw_only=True, eq=False)
class WebhookServer:
    DEFAULT_HOST: ClassVar[str | None] = None

    addr: str | None = None
    port: int | None = None
    path: str | None = None
    host: str | None = None
    cadata: bytes | None = None
    cafile: _File = None
    cadump: _File = None
    context: ssl.SSLContext | None = None
    insecure: bool = False
    certfile: _File = None
    pkeyfile: _File = None
    password: Any = None
    extra_sans: Any = ()
    verify_mode: ssl.VerifyMode | None = None
    verify_cafile: _File = None
    verify_capath: _File = None
    verify_cadata: str | bytes | None = None
    file_check_interval: float = 60.0


class WebhookK3dServer(WebhookServer):
    DEFAULT_HOST = "host.k3d.internal"


class WebhookMinikubeServer(WebhookServer):
    DEFAULT_HOST = "host.minikube.internal"


class WebhookDockerDesktopServer(WebhookServer):
    DEFAULT_HOST = "host.docker.internal"


class WebhookAutoServer(WebhookServer):
    pass


@dataclass(kw_only=True, eq=False)
class WebhookAutoTunnel:
    addr: str | None = None
    port: int | None = None
    path: str | None = None


@dataclass(kw_only=True, eq=False)
class WebhookNgrokTunnel(WebhookAutoTunnel):
    token: str | None = None
    region: str | None = None
    binary: _File = None


def served_as(server: object, options: Options, folder: Path, *, keep_address: bool = False) -> Options:
    """Where `server` listens and with what, where no flag says otherwise. `folder` is for the certificate."""
    if not isinstance(server, WebhookServer):
        no_effect(f"{_SETTING} = {type(server).__name__}", f"it opens no tunnels and has its own server; {_ADDRESS}")
        return options
    for each in fields(WebhookServer):
        if each.name in _INSTEAD and getattr(server, each.name, each.default) != each.default:
            no_effect(f"{_SETTING}.{each.name}", _INSTEAD[each.name])
    if not keep_address and options.listen in (DEFAULT_LISTEN, ANY_PORT):
        options = replace(options, listen=f"{_bracketed(server.addr or '0.0.0.0')}:{server.port or 0}")
    if server.certfile and not (options.tls_dir or options.tls_secret):
        options = replace(options, tls_dir=_linked(server, folder))
    if server.verify_cafile and server.verify_mode and not options.client_ca:
        options = replace(options, client_ca=Path(server.verify_cafile))
    return options


def reached(server: object, options: Options) -> Options:
    """With the address at which to register the webhooks, where no flag gives one."""
    if options.has_webhook or not isinstance(server, WebhookServer):
        return options
    host, port = server.host or server.DEFAULT_HOST, options.address[1]
    if callable(server):
        no_effect(f"{type(server).__name__}.__call__", _ADDRESS)
    elif isinstance(server, WebhookAutoServer) and not host:
        no_effect("WebhookAutoServer's guess at the host", _ADDRESS)
    if port:
        local = "127.0.0.1" if options.address[0] in ("0.0.0.0", "::") else options.address[0]
        return replace(options, webhook_url=f"https://{_bracketed(host or local)}:{port}")
    if host:
        no_effect(f"The host of {_SETTING}, without a port,", f"name the port, or {_ADDRESS}")
    return replace(options, local_webhook=True, listen=options.listen if server.addr else ANY_PORT)


def _linked(server: WebhookServer, folder: Path) -> Path:
    """Links, so that a certificate that is renewed in place is taken up."""
    authority = server.cafile or (None if server.cadata else server.certfile)  # it then vouches for itself
    files = {"tls.crt": server.certfile, "tls.key": server.pkeyfile or server.certfile, "ca.crt": authority}
    for name, file in files.items():
        if file:
            (folder / name).symlink_to(os.path.abspath(file))
    if server.cadata and not server.cafile:
        (folder / "ca.crt").write_bytes(server.cadata)
    return folder


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
