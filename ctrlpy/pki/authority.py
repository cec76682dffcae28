"""Certificate authorities: making one, issuing leaves, and judging the leaves that exist."""

import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import NameOID

from ctrlpy.pki.certificates import USAGES, Certificate, CertifiedKey, Leaf, Usage, extension
from ctrlpy.pki.errors import PkiError
from ctrlpy.pki.keys import Algorithm, KeyPair

_CLOCK_SKEW = timedelta(minutes=5)
_DNS_NAME = re.compile(r"(\*\.)?[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")


@dataclass(frozen=True, kw_only=True)
class LeafSpec:
    """What a leaf should be. One that makes no sense raises `PkiError`."""

    common_name: str
    """Of 1 to 64 bytes. To Kubernetes this is the name of the user."""
    usages: Collection[Usage]
    """One or both of "server" and "client"."""
    organizations: Collection[str] = ()
    """To Kubernetes these are the groups of the user."""
    sans: Collection[str] = ()
    """The DNS names and IP addresses that it is valid for. A server needs at least one."""
    lifetime: timedelta = timedelta(days=365)
    """From being issued until it expires."""
    renew_before: timedelta | None = None
    """How long before its expiry renewal is due. Default: a third of `lifetime`."""
    algorithm: Algorithm = "rsa"
    """Of its key: "rsa" or "ec". A change takes effect at the next renewal."""

    def __post_init__(self) -> None:
        leaf = f"leaf {self.common_name!r}"
        for name in ("usages", "organizations", "sans"):
            if isinstance(getattr(self, name), str):
                raise PkiError(f"{leaf}: {name} must be a list of strings, not one string")
        if not self.usages or not set(self.usages) <= USAGES.keys():
            raise PkiError(f"{leaf}: usages must be 'server', 'client' or both")
        if "server" in self.usages and not self.sans:
            raise PkiError(f"{leaf}: a server needs sans, since clients ignore the common name")
        if not timedelta(0) <= self._margin < self.lifetime:
            raise PkiError(f"{leaf}: lifetime must be positive and longer than renew_before")
        _subject(self.common_name, self.organizations)
        _sans(self.sans)

    @property
    def _margin(self) -> timedelta:
        return self.lifetime / 3 if self.renew_before is None else self.renew_before

    def time_until_renewal(self, leaf: Leaf, *, now: datetime | None = None) -> timedelta:
        """When to look at `leaf` again. Zero when renewal is due."""
        return leaf.certificate.time_until_renewal(before=self._margin, now=now)


class Authority(CertifiedKey):
    """A certificate and key that can issue leaves."""

    def __post_init__(self) -> None:
        super().__post_init__()
        constraints = extension(self.certificate, x509.BasicConstraints)
        usage = extension(self.certificate, x509.KeyUsage)
        if not (constraints and constraints.ca) or (usage and not usage.key_cert_sign):
            raise PkiError(f"{self.certificate} is not an authority: it may not sign certificates")

    @classmethod
    async def generate(
        cls,
        common_name: str,
        *,
        organizations: Collection[str] = (),
        lifetime: timedelta = timedelta(days=3650),
        algorithm: Algorithm = "rsa",
        now: datetime | None = None,
    ) -> Self:
        """A self-signed authority, valid from five minutes ago, that can sign only leaves."""
        subject = _subject(common_name, organizations)
        if lifetime <= timedelta(0):
            raise PkiError(f"authority {common_name!r}: lifetime must be positive")
        key = await KeyPair.generate(algorithm=algorithm)
        now = now or datetime.now(UTC)
        builder = (
            _builder(subject, key, authority=True)
            .issuer_name(subject)
            .not_valid_before(now - _CLOCK_SKEW)
            .not_valid_after(now + lifetime)
        )
        return cls(certificate=Certificate(builder.sign(key._private, hashes.SHA256())), key=key)

    async def issue(self, spec: LeafSpec, *, now: datetime | None = None) -> Leaf:
        """A leaf with a new key, valid from the authority's own start until `now + lifetime`."""
        now = now or datetime.now(UTC)
        self._require_valid(now)
        key = await KeyPair.generate(algorithm=spec.algorithm)
        usages = [oid for usage, oid in USAGES.items() if usage in spec.usages]
        builder = (
            _builder(_subject(spec.common_name, spec.organizations), key, authority=False)
            .issuer_name(self.certificate._parsed.subject)
            .not_valid_before(min(self.certificate.not_before, now))
            .not_valid_after(now + spec.lifetime)
            .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
            .add_extension(self._key_identifier(), critical=False)
        )
        if spec.sans:
            names = x509.SubjectAlternativeName(_sans(spec.sans).values())
            builder = builder.add_extension(names, critical=False)
        signed = builder.sign(self.key._private, hashes.SHA256())
        return Leaf(certificate=Certificate(signed), key=key)

    def renewal_reason(
        self, leaf: Leaf, spec: LeafSpec, *, now: datetime | None = None
    ) -> str | None:
        """Why `leaf` should be issued again, or None if it is ours, as wanted and not yet due."""
        certificate = leaf.certificate
        if not certificate.is_issued_by(self.certificate):
            return "it was issued by another authority"
        subject = certificate.common_name, certificate.organizations
        if subject != (spec.common_name, frozenset(spec.organizations)):
            return "its subject differs"
        if certificate.sans != _sans(spec.sans).keys():
            return "its SANs differ"
        if certificate.usages != set(spec.usages):
            return "its usages differ"
        if certificate.not_before > (now or datetime.now(UTC)) + _CLOCK_SKEW:
            return "it is not valid yet"
        if not spec.time_until_renewal(leaf, now=now):
            return f"it expires on {certificate.not_after:%Y-%m-%d %H:%M} UTC"
        return None

    async def ensure(
        self,
        spec: LeafSpec,
        *,
        cert_pem: bytes | str | None,
        key_pem: bytes | str | None,
        now: datetime | None = None,
    ) -> Leaf:
        """The stored leaf if it is sound and needs no renewal, else a new one."""
        try:
            leaf = Leaf.from_pem(cert_pem or b"", key_pem or b"")
        except PkiError:
            return await self.issue(spec, now=now)
        return await self.issue(spec, now=now) if self.renewal_reason(leaf, spec, now=now) else leaf

    def _require_valid(self, now: datetime) -> None:
        if now >= self.certificate.not_after:
            raise PkiError(f"the authority {self.certificate} has expired; replace it")
        if now + _CLOCK_SKEW < self.certificate.not_before:
            raise PkiError(f"the authority {self.certificate} is not valid yet; check the clock")

    def _key_identifier(self) -> x509.AuthorityKeyIdentifier:
        # Tools derive the identifier in different ways, so the authority's own must be copied.
        if own := extension(self.certificate, x509.SubjectKeyIdentifier):
            return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own)
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key._private.public_key())


def _builder(subject: x509.Name, key: KeyPair, *, authority: bool) -> x509.CertificateBuilder:
    public = key._private.public_key()
    usage = x509.KeyUsage(
        digital_signature=True,
        key_encipherment=isinstance(public, rsa.RSAPublicKey),
        key_cert_sign=authority,
        content_commitment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(public)
        .serial_number(x509.random_serial_number())
        .add_extension(x509.BasicConstraints(authority, 0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
    )


def _subject(common_name: str, organizations: Collection[str]) -> x509.Name:
    if not 0 < len(common_name.encode()) <= 64:
        raise PkiError(f"the common name {common_name!r} must have 1 to 64 bytes")
    if isinstance(organizations, str) or not all(organizations):
        raise PkiError("organizations must be a list of names, none of them empty")
    parts = [
        x509.NameAttribute(NameOID.ORGANIZATION_NAME, name) for name in sorted({*organizations})
    ]
    return x509.Name([*parts, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _sans(hosts: Collection[str]) -> dict[str, x509.GeneralName]:
    """Keyed by the spelling that reading the certificate gives back."""
    return {str(name.value): name for name in map(_san, hosts)}


def _san(host: str) -> x509.GeneralName:
    try:
        address = ipaddress.ip_address(host.removeprefix("[").removesuffix("]"))
    except ValueError:
        name = host.lower().removesuffix(".")
        if len(name) > 253 or not _DNS_NAME.fullmatch(name):
            raise PkiError(
                f"the SAN {host!r} is neither an IP address nor an ASCII DNS name; "
                "give the host alone, without scheme or port"
            ) from None
        return x509.DNSName(name)
    # Packing drops an IPv6 zone, which a certificate cannot hold.
    return x509.IPAddress(ipaddress.ip_address(address.packed))
