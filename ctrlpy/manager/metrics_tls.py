"""The certificate of the metrics endpoint: made for this process alone, or read from a folder."""

import ssl
from datetime import timedelta
from pathlib import Path

from ctrlpy import pki
from ctrlpy.rest.tls import as_file
from ctrlpy.telemetry.logs import get_logger

log = get_logger(__name__)


async def server_context(folder: Path | None) -> ssl.SSLContext:
    """Serves the folder's tls.crt and tls.key as they change, or else a self-signed certificate."""
    if folder:
        return _Folder(folder).front
    lifetime = timedelta(days=3650)
    authority = await pki.Authority.generate("metrics-ca", lifetime=lifetime, algorithm="ec")
    spec = pki.LeafSpec(
        common_name="metrics-server",
        usages=["server"],
        sans=["localhost", "127.0.0.1"],
        lifetime=lifetime,
        algorithm="ec",
    )
    leaf = await authority.issue(spec)
    return _context(leaf.cert_pem, leaf.key_pem)


class _Folder:
    """Reads the two small files at each handshake, and keeps the last pair that was usable."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: tuple[bytes, bytes] | None = None
        self._problem: str | None = None
        self._load()
        self.front = self._current
        self.front.sni_callback = self._choose

    def _choose(
        self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _front: object
    ) -> None:
        try:
            self._load()
            self._problem = None
        except pki.PkiError as error:
            if str(error) != self._problem:
                log.warning("keeping the previous certificate for the metrics", error=error)
            self._problem = str(error)
        connection.context = self._current

    def _load(self) -> None:
        try:
            files = (self._folder / "tls.crt").read_bytes(), (self._folder / "tls.key").read_bytes()
            if files != self._files:
                leaf = pki.Leaf.from_pem(*files)
                self._current, self._files = _context(leaf.cert_pem, leaf.key_pem), files
        except (OSError, pki.PkiError) as error:
            raise pki.PkiError(
                f"the metrics need a matching tls.crt and tls.key in {self._folder}: {error}"
            ) from None


def _context(cert_pem: bytes, key_pem: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    with as_file(cert_pem + b"\n" + key_pem) as path:
        context.load_cert_chain(path, password=b"")
    return context
