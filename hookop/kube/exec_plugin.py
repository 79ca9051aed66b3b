"""Running a kubeconfig's credential plugin, by the protocol client.authentication.k8s.io."""

import base64
import math
import os
import subprocess
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import orjson

from hookop.core.documents import Object
from hookop.kube import go_yaml
from hookop.kube.connection import CredentialsError, Pem

_GROUP = "client.authentication.k8s.io"
_VERSIONS = (f"{_GROUP}/v1", f"{_GROUP}/v1beta1", f"{_GROUP}/v1alpha1")
_CLUSTER_FIELDS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
_STATUS_FIELDS = ("token", "clientCertificateData", "clientKeyData", "expirationTimestamp")


@dataclass(frozen=True, slots=True)
class ExecCredential:
    """A plugin's answer: a token, a certificate with its key, or both."""

    token: str = field(repr=False)
    certificate: Pem | None
    key: Pem | None
    expiry: float


def run_plugin(plugin: Object, cluster: Object, authority: Pem | None) -> ExecCredential:
    """Blocks until the plugin ends. Its stderr is this process's, so that a prompt is seen."""
    if not (command := plugin.get("command")):
        raise CredentialsError("exec needs a command")
    if (version := plugin.get("apiVersion")) not in _VERSIONS:
        raise CredentialsError(f"exec.apiVersion must be {_VERSIONS[0]} or {_VERSIONS[1]}")
    if not all("name" in variable for variable in plugin.get("env", ())):
        raise CredentialsError("each of exec.env needs a name")
    spec: Object = {"interactive": _is_interactive(plugin.get("interactiveMode", "IfAvailable"))}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster, authority)
    request = orjson.dumps({"kind": "ExecCredential", "apiVersion": version, "spec": spec}).decode()
    variables = {variable["name"]: variable.get("value", "") for variable in plugin.get("env", ())}
    try:
        done = subprocess.run(
            [command, *plugin.get("args", ())],
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": request},
            stdin=None if spec["interactive"] else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            check=False,
        )
    except OSError as error:
        hint = f"\n{plugin['installHint']}" if "installHint" in plugin and isinstance(error, FileNotFoundError) else ""
        raise CredentialsError(f"cannot run the exec plugin {command}: {error.strerror}{hint}") from None
    except ValueError as error:
        raise CredentialsError(f"cannot run the exec plugin {command}: {error}") from None
    if done.returncode:
        raise CredentialsError(f"the exec plugin {command} ended with code {done.returncode}")
    try:
        return _credential(done.stdout, version)
    except CredentialsError as error:
        raise CredentialsError(f"the exec plugin {command} {error}") from None


def _is_interactive(mode: str) -> bool:
    if mode not in ("Never", "IfAvailable", "Always"):
        raise CredentialsError("exec.interactiveMode must be Never, IfAvailable or Always")
    if mode == "Always" and not os.isatty(0):
        raise CredentialsError("exec.interactiveMode is Always, but standard input is not a terminal")
    return mode != "Never" and os.isatty(0)


def _cluster_info(cluster: Object, authority: Pem | None) -> Object:
    extensions = {each.get("name"): each.get("extension") for each in cluster.get("extensions", ())}
    info: Object = {key: cluster[key] for key in _CLUSTER_FIELDS if key in cluster}
    if authority:
        info["certificate-authority-data"] = base64.b64encode(authority.content).decode()
    return info | {"config": extensions.get(f"{_GROUP}/exec")}


def _credential(output: bytes, version: str) -> ExecCredential:
    """An error never quotes the output."""
    try:
        (answer,) = go_yaml.load_all(output)
        status: Any = answer.get("status") or {}
        token, certificate, key, expiry = values = [status.get(name) or "" for name in _STATUS_FIELDS]
    except (ValueError, AttributeError):
        raise CredentialsError("printed something other than an ExecCredential") from None
    if answer.get("kind", "ExecCredential") != "ExecCredential" or not all(isinstance(each, str) for each in values):
        raise CredentialsError("printed something other than an ExecCredential")
    if answer.get("apiVersion") != version:
        raise CredentialsError(f"did not answer in {version}, which exec.apiVersion asks for")
    if bool(certificate) != bool(key) or not (token or certificate):
        raise CredentialsError("must give a status.token, or both status.clientCertificateData and clientKeyData")
    try:
        expires = datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
    except ValueError:
        raise CredentialsError("gave a status.expirationTimestamp that is no RFC 3339 time") from None
    if not certificate:
        return ExecCredential(token, None, None, expires)
    return ExecCredential(token, Pem(certificate.encode()), Pem(key.encode()), expires)
