"""A server's TLS context, whose certificate can be replaced while it serves."""

import os
import ssl
import tempfile

from hookop.errors import OperatorError
from hookop.tls.certificates import KeyPair


class ServingContext:
    def __init__(self, pair: KeyPair, client_ca: bytes | None = None) -> None:
        self.context = self._latest = _context(pair, client_ca)
        self._loaded = pair, client_ca
        # A whole new context for each certificate, so no handshake meets a new key beside an old certificate.
        self.context.sni_callback = self._choose

    def replace(self, pair: KeyPair, client_ca: bytes | None = None) -> None:
        if (pair, client_ca) != self._loaded:
            self._latest, self._loaded = _context(pair, client_ca), (pair, client_ca)

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, context: ssl.SSLContext) -> None:
        connection.context = self._latest


def _context(pair: KeyPair, client_ca: bytes | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        _load(context, pair)
    except ssl.SSLError as error:
        raise OperatorError(f"Cannot serve this certificate: {error}") from None
    if client_ca is not None:
        try:
            context.load_verify_locations(cadata=client_ca.decode())
        except (ssl.SSLError, TypeError, ValueError):
            raise OperatorError("--client-ca: the file holds no PEM certificate.") from None
        context.verify_mode = ssl.CERT_OPTIONAL  # probes have none; the admission routes insist on it
    return context


def _load(context: ssl.SSLContext, pair: KeyPair) -> None:
    pem = pair.key + b"\n" + pair.certificate
    # The ssl module loads only from a path. One in memory keeps the key off disk, and suits a read-only root.
    if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
        with open(os.memfd_create("tls"), "wb", buffering=0) as memory:
            memory.write(pem)
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}")
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(pem)
            context.load_cert_chain(file.name)
