"""Making credentials of a kubeconfig's context, a pod's service account or a login handler's answer. It all blocks."""

import base64
import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from datetime import UTC
from pathlib import Path
from urllib.parse import quote, urlsplit

from hookop.core.copying import replace
from hookop.core.documents import Object
from hookop.kube.connection import Credentials, CredentialsError, Pem, Tls, basic, before
from hookop.kube.connection_info import ConnectionInfo
from hookop.kube.exec_plugin import run_plugin
from hookop.kube.kubeconfig import Context, Section
from hookop.kube.proxies import proxy_for

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# As often as client-go looks at a token file, which the kubelet replaces well before it expires.
_REREAD_SECONDS = 60

Remark = Callable[[str], None]


def from_service_account() -> Credentials:
    """The pod's own."""
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not host or not port:
        raise CredentialsError("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT must both be set")
    server = _server(f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}")
    try:
        token, namespace = (_text(_SERVICE_ACCOUNT / name) for name in ("token", "namespace"))
    except OSError as error:
        raise CredentialsError(f"cannot read {error.filename}: {error.strerror}") from None
    return Credentials(
        server=server,
        namespace=namespace,
        tls=Tls(Pem.read(str(_SERVICE_ACCOUNT / "ca.crt"), "its CA")),
        proxy=proxy_for(server),
        authorization=f"Bearer {token}",
        renew_at=time.time() + _REREAD_SECONDS,
    )


def from_context(context: Context, remark: Remark) -> Credentials:
    """As kubectl would sign in. `remark` is told of each field that has no effect."""
    cluster, user = context.cluster.fields, context.user.fields
    server = _server(cluster.get("server", ""))
    uncompressed = [("Accept-Encoding", "identity")] if "disable-compression" in cluster else []
    anonymous = Credentials(
        server=server,
        namespace=context.namespace,
        proxy=proxy_for(server, cluster.get("proxy-url")),
        headers=(*_impersonation(user), *uncompressed),
        renew_at=time.time() + _REREAD_SECONDS,
    )
    if server.startswith("http://"):
        if unused := [key for key in user if key.partition("-")[0] not in ("as", "extensions")]:
            remark(f"the server is not https, so the user's {', '.join(unused)} is not used")
        return anonymous
    authority, insecure = _pem(cluster, "certificate-authority"), "insecure-skip-tls-verify" in cluster
    if authority and insecure:
        raise CredentialsError("give certificate-authority or insecure-skip-tls-verify, not both")
    tls = Tls(authority, insecure, cluster.get("tls-server-name"), *_client_pair(user, remark))
    own = replace(anonymous, tls=tls, authorization=_authorization(user, remark))
    if "exec" in user and "auth-provider" in user:
        raise CredentialsError("give exec or auth-provider, not both")
    if "exec" in user:
        if not own.authorization and not tls.certificate:
            return _with_plugin(own, user["exec"], cluster)
        remark("exec is not run, as the user has a token, a password or a client certificate")
    if "auth-provider" in user:
        if not own.authorization:
            return _with_provider(own, context.user)
        remark("auth-provider is not used, as the user has a token or a password")
    return own


def from_connection_info(info: ConnectionInfo) -> Credentials:
    """A login handler's answer."""
    server, expiry = _server(info.server), info.expiration
    authorization = basic(info.username, info.password or "") if info.username else None
    if info.token or info.scheme:
        authorization = f"{info.scheme or 'Bearer'} {info.token or ''}".strip()
    authority, certificate, key = (_given_pem(info, stem) for stem in ("ca", "certificate", "private_key"))
    return Credentials(
        server=server,
        namespace=info.default_namespace or "default",
        tls=Tls(authority, bool(info.insecure), info.tls_server_name, certificate, key),
        proxy=proxy_for(server, info.proxy_url),
        authorization=authorization,
        headers=tuple(info.headers),
        renew_at=before(expiry.replace(tzinfo=expiry.tzinfo or UTC).timestamp()) if expiry else math.inf,
    )


def _server(address: str) -> str:
    """It keeps a path, which a gateway may route by. An error leaves the address out, as it may hold a password."""
    with contextlib.suppress(ValueError):
        url = urlsplit(address)
        if "@" in url.netloc:
            raise CredentialsError("server must not hold a user or a password: give username and password")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return f"{url.scheme}://{url.netloc}{url.path.rstrip('/')}"
    raise CredentialsError("server must be a URL such as https://host:6443")


def _impersonation(user: Object) -> Iterator[tuple[str, str]]:
    if "as" not in user:
        if stray := [key for key in user if key.startswith("as-")]:
            raise CredentialsError(f"{stray[0]} needs `as`, the user to act as")
        return
    yield "Impersonate-User", user["as"]
    if "as-uid" in user:
        yield "Impersonate-Uid", user["as-uid"]
    yield from (("Impersonate-Group", group) for group in user.get("as-groups", ()))
    for key, values in user.get("as-user-extra", {}).items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)


def _client_pair(user: Object, remark: Remark) -> tuple[Pem | None, Pem | None]:
    if (certificate := _pem(user, "client-certificate")) is None:
        if user.keys() & {"client-key", "client-key-data"}:
            remark("client-key is not used, as there is no client-certificate")
        return None, None
    if (key := _pem(user, "client-key")) is None:
        raise CredentialsError("client-certificate needs client-key or client-key-data")
    return certificate, key


def _authorization(user: Object, remark: Remark) -> str | None:
    token = user.get("token", "").strip()
    if "username" in user or "password" in user:
        if token or "tokenFile" in user:
            raise CredentialsError("give a token, or username and password, not both")
        return basic(user.get("username", ""), user.get("password", ""))
    if "tokenFile" in user:  # it is the fresher of the two
        try:
            token = _text(Path(user["tokenFile"]))
        except (OSError, CredentialsError) as error:
            # With no path, which could be a token in the wrong field.
            problem = f"cannot use tokenFile: {getattr(error, 'strerror', error)}"
            if not token:
                raise CredentialsError(problem) from None
            remark(f"{problem}; token is used")
    return f"Bearer {token}" if token else None


def _with_plugin(base: Credentials, plugin: Object, cluster: Object) -> Credentials:
    answer = run_plugin(plugin, cluster, base.tls.authority)
    return replace(
        base,
        tls=replace(base.tls, certificate=answer.certificate, key=answer.key),
        authorization=f"Bearer {answer.token.strip()}" if answer.token else None,
        renew_at=before(answer.expiry),
    )


def _with_provider(base: Credentials, user: Section) -> Credentials:
    provider = user.fields["auth-provider"]
    if (name := provider.get("name")) != "oidc":
        raise CredentialsError(f"the auth-provider {name!r} is in neither kubectl nor hookop: use an exec plugin")
    from hookop.kube.oidc import id_token  # it loads a second HTTP client, which few need

    token, until = id_token(user, _pem(provider.get("config", {}), "idp-certificate-authority"))
    return replace(base, authorization=f"Bearer {token}", renew_at=min(base.renew_at, until))


def _text(file: Path) -> str:
    if text := file.read_text("utf-8-sig", "replace").strip():
        return text
    raise CredentialsError(f"{file} is empty")


def _pem(fields: Object, key: str) -> Pem | None:
    """From the file that `key` names, or from `<key>-data`."""
    if f"{key}-data" not in fields:
        return Pem.read(fields[key], key) if key in fields else None
    if key in fields:
        raise CredentialsError(f"give {key} or {key}-data, not both")
    return _decoded(fields[f"{key}-data"].encode(), f"{key}-data")


def _given_pem(info: ConnectionInfo, stem: str) -> Pem | None:
    path, data = getattr(info, f"{stem}_path"), getattr(info, f"{stem}_data")
    if not data:
        return Pem.read(os.path.abspath(path), f"{stem}_path") if path else None
    content = data.encode() if isinstance(data, str) else data
    return Pem(content) if b"-----BEGIN" in content else _decoded(content, f"{stem}_data")


def _decoded(content: bytes, name: str) -> Pem:
    try:
        return Pem(base64.b64decode(b"".join(content.split()), validate=True))
    except ValueError:
        raise CredentialsError(f"{name} is not base64") from None
