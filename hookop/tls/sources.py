"""Where the serving certificate comes from. Each source is asked again every few seconds."""

import base64
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from hookop.core.annotations import DOMAIN
from hookop.core.documents import Object, annotations_of
from hookop.core.resources import SECRETS
from hookop.errors import OperatorError
from hookop.kube.client import Client
from hookop.kube.errors import ApiError
from hookop.logs import log
from hookop.tls.certificates import Bundle, KeyPair, flaw, hosts_of, joined, reason_to_renew, self_signed

_FILES = ("tls.crt", "tls.key", "ca.crt")
_OWN = f"{DOMAIN}/issued"


class Source(Protocol):
    async def __call__(self) -> Bundle: ...


class InMemory:
    """A CA that lasts no longer than the process."""

    def __init__(self, hosts: Sequence[str]) -> None:
        self._hosts, self._bundle = hosts, self_signed(hosts)

    async def __call__(self) -> Bundle:
        if reason_to_renew(self._bundle, self._hosts, datetime.now(UTC)):
            self._bundle = self_signed(self._hosts)
        return self._bundle


class SharedSecret:
    """Whichever replica first finds it empty or old fills it in. A CA signs one certificate, and its key is dropped."""

    def __init__(self, client: Client, name: str, hosts: Sequence[str], required_hosts: Sequence[str]) -> None:
        self._client, self._name, self._hosts, self._required = client, name, hosts, required_hosts
        self._namespace = client.credentials.namespace

    def __str__(self) -> str:
        return f"the Secret {self._namespace}/{self._name}"

    async def __call__(self) -> Bundle:
        while True:
            found = await self._client.find(SECRETS.url(self._namespace, self._name))
            data = (found or {}).get("data") or {}
            bundle = _bundle(*(base64.b64decode(data.get(key) or "") for key in _FILES))
            if any(data.values()) and _OWN not in annotations_of(found or {}):
                raise OperatorError(
                    f"hookop did not fill in {self}, and will not overwrite it. To serve a certificate of your own, "
                    "mount it and give --tls-dir; otherwise name another Secret with --tls-secret."
                )
            reason = reason_to_renew(bundle, self._required, datetime.now(UTC)) if data else "there was none"
            if reason is None:
                return bundle
            # The old names stay, or replicas that differ in theirs would renew by turns.
            bundle = self_signed([*self._hosts, *hosts_of(bundle)])
            if await self._store(found, bundle):
                log.info("Put a new certificate in %s: %s", self, reason)
                return bundle

    async def _store(self, found: Object | None, bundle: Bundle) -> bool:
        """False where another replica was first."""
        contents = (bundle.serving.certificate, bundle.serving.key, bundle.trusted)
        data = {key: base64.b64encode(content).decode() for key, content in zip(_FILES, contents, strict=True)}
        secret = found or {"metadata": {"name": self._name}, "type": "kubernetes.io/tls"}
        metadata = secret["metadata"] | {"annotations": annotations_of(secret) | {_OWN: "true"}}
        method, url = ("PUT", self._name) if found else ("POST", None)
        try:
            body = secret | {"metadata": metadata, "data": data}
            await self._client.send(method, SECRETS.url(self._namespace, url), body)
        except ApiError as error:
            if error.code != 409:
                raise
            return False
        return True


class Folder:
    """As a mounted kubernetes.io/tls Secret has them; ca.crt may be missing."""

    def __init__(self, path: Path) -> None:
        self._path = path

    async def __call__(self) -> Bundle:
        certificate, key, authority = (self._path / name for name in _FILES)
        try:
            trusted = authority.read_bytes() if authority.exists() else b""
            bundle = _bundle(certificate.read_bytes(), key.read_bytes(), trusted)
        except OSError as error:
            raise OperatorError(f"--tls-dir: cannot read {error.filename}: {error.strerror}.") from None
        if problem := flaw(bundle):
            raise OperatorError(f"--tls-dir {self._path}: {problem}.")
        return Bundle(bundle.serving, joined(trusted))  # it is published, so a key in that file must stay out


def _bundle(certificate: bytes, key: bytes, trusted: bytes) -> Bundle:
    return Bundle(KeyPair(certificate, key), trusted)
