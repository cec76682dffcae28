"""Serving certificates that need no cluster: made for this process alone, or read from a folder."""

import os
import tempfile
import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio

from ctrlpy import pki
from ctrlpy.webhook.options import WebhookSettings

_FOLDER_SECONDS = 2.0
_MOUNT_SKEW_SECONDS = 120.0
"""How much later than another replica's the leader's mounted Secret may change."""
_THROWAWAY_LIFETIME = timedelta(days=3650)


@dataclass(frozen=True)
class ServingCertificate:
    """A certificate with its key, and the CA bundle that makes the API server trust it."""

    cert_pem: bytes
    key_pem: bytes = field(repr=False)
    certificate: pki.Certificate
    bundle: bytes | None
    """The authorities that callers should trust. None if someone else tells them."""

    @classmethod
    def of(cls, leaf: pki.Leaf, bundle: bytes | None) -> "ServingCertificate":
        return cls(leaf.cert_pem, leaf.key_pem, leaf.certificate, bundle)

    @property
    def seconds_left(self) -> float:
        return (self.certificate.not_after - datetime.now(UTC)).total_seconds()


class Source:
    """Every replica calls `load`. The leader also calls `renew`, registers, and calls `trusted`."""

    def __init__(self, settings: WebhookSettings) -> None:
        self.settings = settings
        self.interval = settings.interval

    async def load(self, serving: ServingCertificate | None) -> ServingCertificate:
        raise NotImplementedError

    async def renew(self) -> None:
        """Add the next authority to the bundle, if that is due."""

    async def trusted(self, bundle: bytes | None) -> None:
        """All callers have been given this bundle."""


class Throwaway(Source):
    """Makes a certificate that lasts as long as the process."""

    async def load(self, serving: ServingCertificate | None) -> ServingCertificate:
        if serving:
            return serving
        lifetime = _THROWAWAY_LIFETIME
        authority = await pki.Authority.generate("webhook-ca", lifetime=lifetime, algorithm="ec")
        spec = pki.LeafSpec(
            common_name="webhook-server",
            usages=["server"],
            sans=self.settings.sans,
            lifetime=lifetime,
            algorithm="ec",
        )
        return ServingCertificate.of(await authority.issue(spec), authority.cert_pem)


class Folder(Source):
    """When ca.crt changes, the bundle grows at once, and the new certificate is served later."""

    def __init__(self, settings: WebhookSettings, folder: Path) -> None:
        super().__init__(settings)
        self.interval = min(_FOLDER_SECONDS, settings.interval)
        self._folder = folder
        self._files: tuple[bytes, bytes, bytes] | None = None
        self._found: ServingCertificate | None = None
        self._retiring: dict[bytes, float] = {}
        self._switch_at = 0.0

    async def load(self, serving: ServingCertificate | None) -> ServingCertificate:
        files, now = await anyio.to_thread.run_sync(self._read), time.monotonic()
        if self._found is None or files != self._files:
            earlier, self._found, self._files = self._found, self._parse(*files), files
            if serving and earlier and earlier.bundle and earlier.bundle != self._found.bundle:
                overlap = self.settings.overlap.total_seconds()
                self._retiring[earlier.bundle] = now + overlap
                wait = min(_MOUNT_SKEW_SECONDS, overlap / 2, serving.seconds_left / 2)
                self._switch_at = now + wait
        self._retiring = {pem: until for pem, until in self._retiring.items() if until > now}
        bundle = self._found.bundle and b"".join(
            dict.fromkeys([self._found.bundle, *self._retiring])
        )
        return replace(serving if serving and now < self._switch_at else self._found, bundle=bundle)

    def _read(self) -> tuple[bytes, bytes, bytes]:
        authority = self._folder / "ca.crt"
        try:
            return (
                (self._folder / "tls.crt").read_bytes(),
                (self._folder / "tls.key").read_bytes(),
                authority.read_bytes() if authority.exists() else b"",
            )
        except OSError as error:
            raise pki.PkiError(f"cannot read {error.filename}: {error.strerror}") from None

    def _parse(self, cert_pem: bytes, key_pem: bytes, ca_pem: bytes) -> ServingCertificate:
        try:
            leaf = pki.Leaf.from_pem(cert_pem, key_pem)
            authorities = pki.read_bundle(ca_pem) if ca_pem.strip() else []
        except pki.PkiError as error:
            raise pki.PkiError(f"the certificate in {self._folder}: {error}") from None
        chain = (leaf.certificate, *leaf.chain)
        # Files that are written one by one may be seen half way.
        vouched = any(c == a or c.is_issued_by(a) for c in chain for a in authorities)
        if authorities and not vouched:
            raise pki.PkiError(f"in {self._folder}, ca.crt did not issue tls.crt")
        return ServingCertificate.of(leaf, pki.bundle(authorities) or None)


def export(credentials: ServingCertificate, folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in (("tls.key", credentials.key_pem), ("tls.crt", credentials.cert_pem)):
        # A new file has mode 0600 from the start, and replacing follows no link that was there.
        descriptor, temporary = tempfile.mkstemp(dir=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
            os.replace(temporary, folder / name)
        except OSError:
            os.unlink(temporary)
            raise
