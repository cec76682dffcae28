"""Certificates, alone, in bundles, and together with their key."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, Self, TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.utils import CryptographyDeprecationWarning
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ctrlpy.pki.errors import PkiError
from ctrlpy.pki.keys import KeyPair, as_bytes

Usage = Literal["server", "client"]
USAGES: dict[Usage, x509.ObjectIdentifier] = {
    "server": ExtendedKeyUsageOID.SERVER_AUTH,
    "client": ExtendedKeyUsageOID.CLIENT_AUTH,
}

_Extension = TypeVar("_Extension", bound=x509.ExtensionType)
_MALFORMED = (
    ValueError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)


@dataclass(frozen=True, repr=False)
class Certificate:
    """An X.509 certificate, from `read_bundle`, a `Leaf` or an `Authority`."""

    _parsed: x509.Certificate

    @property
    def pem(self) -> bytes:
        """It alone, as a `CERTIFICATE` block."""
        return self._parsed.public_bytes(Encoding.PEM)

    @property
    def common_name(self) -> str:
        """Of its subject, or empty. To Kubernetes this is the name of the user."""
        names = self._parsed.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        return str(names[-1].value) if names else ""

    @property
    def organizations(self) -> frozenset[str]:
        """Of its subject. To Kubernetes these are the groups of the user."""
        names = self._parsed.subject.get_attributes_for_oid(NameOID.ORGANIZATION_NAME)
        return frozenset(str(name.value) for name in names)

    @property
    def sans(self) -> frozenset[str]:
        """The DNS names, in lower case, and the IP addresses it is valid for."""
        names = extension(self, x509.SubjectAlternativeName) or ()
        kinds = (x509.DNSName, x509.IPAddress)
        return frozenset(str(name.value).lower() for name in names if isinstance(name, kinds))

    @property
    def usages(self) -> frozenset[Usage]:
        """What it may be used as. One that names no usage may be used as anything."""
        named = extension(self, x509.ExtendedKeyUsage)
        return frozenset(usage for usage, oid in USAGES.items() if named is None or oid in named)

    @property
    def not_before(self) -> datetime:
        """When it becomes valid, in UTC."""
        return self._parsed.not_valid_before_utc

    @property
    def not_after(self) -> datetime:
        """When it expires, in UTC."""
        return self._parsed.not_valid_after_utc

    def is_issued_by(self, issuer: "Certificate") -> bool:
        """Whether `issuer` signed it. The same name is not enough."""
        try:
            self._parsed.verify_directly_issued_by(issuer._parsed)
        except (InvalidSignature, UnsupportedAlgorithm, ValueError, TypeError):
            return False
        return True

    def time_until_renewal(self, *, before: timedelta, now: datetime | None = None) -> timedelta:
        """How long until only `before` of its life is left. Zero when renewal is due."""
        return max(self.not_after - before - (now or datetime.now(UTC)), timedelta(0))

    def __repr__(self) -> str:
        return f"<Certificate {self.common_name!r} until {self.not_after:%Y-%m-%d %H:%M} UTC>"


def extension(certificate: Certificate, kind: type[_Extension]) -> _Extension | None:
    try:
        return certificate._parsed.extensions.get_extension_for_class(kind).value
    except x509.ExtensionNotFound:
        return None


def read_bundle(pem: bytes | str) -> list[Certificate]:
    """The certificates in a PEM text, in order. There is at least one."""
    try:
        with warnings.catch_warnings():
            # Authorities made by Kubernetes' own tools have the serial number 0.
            warnings.simplefilter("ignore", CryptographyDeprecationWarning)
            found = x509.load_pem_x509_certificates(as_bytes(pem))
            for parsed in found:
                # These are parsed on first use; a fault should show here and not later.
                _ = parsed.subject, parsed.extensions, parsed.public_key()
    except _MALFORMED:
        raise PkiError("the certificate is missing, damaged or not in PEM form") from None
    return [Certificate(parsed) for parsed in found]


def bundle(certificates: Iterable[Certificate]) -> bytes:
    """One PEM text with each of the certificates once, in order."""
    return b"".join(dict.fromkeys(certificate.pem for certificate in certificates))


@dataclass(frozen=True, kw_only=True)
class CertifiedKey:
    """A certificate with the key that belongs to it, and any issuers stored along with it."""

    certificate: Certificate
    """Its own certificate."""
    key: KeyPair
    """The key that the certificate was issued for."""
    chain: tuple[Certificate, ...] = ()
    """The further certificates that were stored after its own."""

    def __post_init__(self) -> None:
        if self.certificate._parsed.public_key() != self.key._private.public_key():
            raise PkiError(f"the private key does not belong to {self.certificate}")

    @classmethod
    def from_pem(cls, cert_pem: bytes | str, key_pem: bytes | str) -> Self:
        """Reads a stored pair. Raises `PkiError` if either is damaged, or they do not match."""
        certificate, *chain = read_bundle(cert_pem)
        return cls(certificate=certificate, key=KeyPair.from_pem(key_pem), chain=tuple(chain))

    @property
    def cert_pem(self) -> bytes:
        """The certificate and then its chain, as for the `tls.crt` of a Secret."""
        return bundle((self.certificate, *self.chain))

    @property
    def key_pem(self) -> bytes:
        """The private key, unencrypted, as for the `tls.key` of a Secret."""
        return self.key.key_pem


class Leaf(CertifiedKey):
    """A server's or client's certificate and key."""
