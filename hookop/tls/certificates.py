"""Making certificates, and reading them."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

LIFETIME = timedelta(days=365)
# Clocks differ a little between nodes.
_BACKDATING = timedelta(minutes=5)


@dataclass(frozen=True, slots=True, repr=False)
class KeyPair:
    certificate: bytes
    key: bytes


@dataclass(frozen=True, slots=True)
class Bundle:
    """What a server presents, and what its clients should trust. All is PEM."""

    serving: KeyPair
    trusted: bytes


def self_signed(hosts: Iterable[str], lifetime: timedelta = LIFETIME) -> Bundle:
    authority = new_authority(lifetime)
    return Bundle(issue(authority, hosts, lifetime), authority.certificate)


def new_authority(lifetime: timedelta = LIFETIME) -> KeyPair:
    key = new_key()
    # A name of its own, so that two CAs in one bundle cannot be taken for each other.
    name = _name(f"hookop CA {x509.random_serial_number() % 16**8:08x}")
    builder = (
        _builder(name, name, key, key, lifetime)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage(signs_certificates=True), critical=True)
    )
    return _pair(builder.sign(key, hashes.SHA256()), key)


def issue(authority: KeyPair, hosts: Iterable[str], lifetime: timedelta = LIFETIME) -> KeyPair:
    signer = serialization.load_pem_private_key(authority.key, password=None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    issuer, key = x509.load_pem_x509_certificate(authority.certificate).subject, new_key()
    builder = (
        _builder(_name("hookop"), issuer, key, signer, lifetime)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_usage(signs_certificates=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, dict.fromkeys(hosts))), critical=False)
    )
    return _pair(builder.sign(signer, hashes.SHA256()), key)


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())


def _builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    lifetime: timedelta,
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _BACKDATING)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )


def _usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pair(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> KeyPair:
    return KeyPair(certificate.public_bytes(serialization.Encoding.PEM), key_pem(key))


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
    if _public_bytes(key) != _public_bytes(certificate):
        return "tls.key is not the key of tls.crt"
    if bundle.trusted and not certificates(bundle.trusted):
        return "ca.crt is not a PEM certificate"
    return None


def reason_to_renew(bundle: Bundle, hosts: Iterable[str], now: datetime) -> str | None:
    if problem := flaw(bundle) or (None if bundle.trusted else "ca.crt is missing"):
        return problem
    certificate = x509.load_pem_x509_certificate(bundle.serving.certificate)
    start, end = _validity(certificate)
    if now > end - (end - start) / 3:
        return f"the last one is valid until {end:%Y-%m-%d %H:%M} UTC"
    covered = {_general_name(host) for host in hosts_of(bundle)}
    missing = [host for host in hosts if _general_name(host) not in covered]
    return f"the last one is not for {', '.join(missing)}" if missing else None


def _public_bytes(holder: "x509.Certificate | PrivateKeyTypes") -> bytes:
    """Before cryptography 41, no two keys are equal."""
    return holder.public_key().public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)


def _validity(certificate: x509.Certificate) -> tuple[datetime, datetime]:
    if hasattr(certificate, "not_valid_before_utc"):  # from cryptography 42, which deprecates the others
        return certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return certificate.not_valid_before.replace(tzinfo=UTC), certificate.not_valid_after.replace(tzinfo=UTC)


def hosts_of(bundle: Bundle) -> list[str]:
    try:
        extensions = x509.load_pem_x509_certificate(bundle.serving.certificate).extensions
        return [str(name.value) for name in extensions.get_extension_for_class(x509.SubjectAlternativeName).value]
    except (ValueError, x509.ExtensionNotFound):
        return []
