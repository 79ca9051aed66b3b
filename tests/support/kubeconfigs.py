"""A cluster with several ways to sign in, and kubeconfigs for it."""

import asyncio
import base64
import ipaddress
import json
import secrets
import time
from datetime import UTC, datetime, timedelta

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from hookop.kube.client import Client
from hookop.testing import ControlPlane
from hookop.tls.certificates import Bundle, KeyPair, key_pem, new_key

EXEC = "client.authentication.k8s.io/v1"
# In every credential, so that a test can look for any of them in what was printed.
SECRET = "s3cr3t"


def b64(content):
    return base64.b64encode(content).decode()


def jwt(expiry):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(expiry)}).encode()).decode().rstrip("=")
    return f"e30.{claims}.{SECRET}"


class Site(ControlPlane):
    """Its certificates have no key identifiers, like those of many clusters. alice and bob are administrators."""

    def __init__(self, folder):
        self._key = new_key()
        self.authority = self._signed("old CA", self._key, x509.BasicConstraints(ca=True, path_length=None))
        self.tokens = {name: f"{SECRET}{secrets.token_hex(8)}" for name in ("alice", "bob")}
        self.tokens["olga"] = jwt(time.time() + 86400)
        super().__init__(
            controllers=(), api_server_flags=[f"--client-ca-file={folder}/ca.crt", f"--token-auth-file={folder}/tokens"]
        )
        hosts = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("api.test.example")]
        self._bundle = Bundle(self.issue("server", x509.SubjectAlternativeName(hosts)), self.authority)
        self.carol = self.issue("carol", x509.ExtendedKeyUsage([x509.OID_CLIENT_AUTH]))
        (folder / "ca.crt").write_bytes(self.authority)
        accounts = (self.tokens | {"admin": self.token}).items()
        (folder / "tokens").write_text("".join(f"{token},{name},{name},system:masters\n" for name, token in accounts))

    def ssl_context(self):
        context = super().ssl_context()
        context.verify_flags = 0
        return context

    def issue(self, name, extension):
        key = new_key()
        return KeyPair(self._signed(name, key, extension), key_pem(key))

    def _signed(self, name, key, extension):
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (name, "old CA"))
        now, day = datetime.now(UTC), timedelta(days=1)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), serial, now - day, now + day)
        certificate = builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM)

    def config(self, user=None, cluster=None, name="dev", namespace=None):
        """A kubeconfig of one context. By default it is alice's."""
        cluster = {"server": self.url, "certificate-authority-data": b64(self.authority)} | (cluster or {})
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": self.tokens["alice"]} if user is None else user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
        }


def write(path, content):
    """A kubeconfig, a script or any other file."""
    content = yaml.safe_dump(content) if isinstance(content, dict) else content
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(0o700)
    return path


def plugin(command="./login.sh", **fields):
    return {"exec": {"apiVersion": EXEC, "command": command, "interactiveMode": "Never"} | fields}


def script(status, first="", version=EXEC):
    """A plugin that does `first`, and answers with `status`."""
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    return f"#!/bin/sh\n{first}\ncat <<EOF\n{answer}\nEOF\n"


async def user_of(client):
    return (await client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", {}))["status"]["userInfo"]


def whoami(login):
    """The user that a new client is taken for, and its namespace."""

    async def ask():
        async with Client(login) as client:
            return await user_of(client), client.credentials.namespace

    return asyncio.run(ask())
