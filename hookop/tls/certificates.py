"""Reading certificates."""

from collections.abc import Iterable
from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives import serialization

from hookop.tls.issuer import Bundle, general_name


def certificates(pem: bytes) -> list[bytes]:
    """Each one in a bundle, spelt in one way so that they compare. None where the bundle is unreadable."""
    try:
        return [each.public_bytes(serialization.Encoding.PEM) for each in x509.load_pem_x509_certificates(pem)]
    except ValueError:
        return []


def joined(*bundles: bytes) -> bytes:
    """Sorted, so that replicas which trust the same CAs write the same bytes."""
    return b"".join(sorted({each for bundle in bundles for each in certificates(bundle)}))


def includes(bundle: bytes, other: bytes) -> bool:
    return set(certificates(other)) <= set(certificates(bundle))


def flaw(bundle: Bundle) -> str | None:
    """Why a server cannot use it at all."""
    try:
        certificate = x509.load_pem_x509_certificate(bundle.serving.certificate)
    except ValueError:
        return "tls.crt is not a PEM certificate"
    try:
        key = serialization.load_pem_private_key(bundle.serving.key, None, unsafe_skip_rsa_key_validation=True)
    except (TypeError, ValueError):
        return "tls.key is not a PEM key without a password"
    if key.public_key() != certificate.public_key():
        return "tls.key is not the key of tls.crt"
    if bundle.trusted and not certificates(bundle.trusted):
        return "ca.crt is not a PEM certificate"
    return None


def reason_to_renew(bundle: Bundle, hosts: Iterable[str], now: datetime) -> str | None:
    if problem := flaw(bundle) or (None if bundle.trusted else "ca.crt is missing"):
        return problem
    certificate = x509.load_pem_x509_certificate(bundle.serving.certificate)
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if now > end - (end - start) / 3:
        return f"the last one is valid until {end:%Y-%m-%d %H:%M} UTC"
    covered = {general_name(host) for host in hosts_of(bundle)}
    missing = [host for host in hosts if general_name(host) not in covered]
    return f"the last one is not for {', '.join(missing)}" if missing else None


def hosts_of(bundle: Bundle) -> list[str]:
    try:
        extensions = x509.load_pem_x509_certificate(bundle.serving.certificate).extensions
        return [str(name.value) for name in extensions.get_extension_for_class(x509.SubjectAlternativeName).value]
    except (ValueError, x509.ExtensionNotFound):
        return []
