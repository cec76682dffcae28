"""TLS contexts that accept what kubectl accepts."""

import os
import re
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from ctrlpy.rest.errors import ConfigError

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")


def client_context(
    *, ca: bytes | None, certificate: bytes | None, key: bytes | None, insecure: bool
) -> ssl.SSLContext:
    """A context that trusts `ca` alone, or else the system's authorities."""
    # From Python 3.13, create_default_context refuses CAs without key identifiers or key usage,
    # which many clusters have. A plain context still checks chain, expiry and name.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # As in Go, an intermediate may be the trust anchor, and a common name is no host name.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.hostname_checks_common_name = False
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif ca is None:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=b"\n".join(_CERTIFICATE.findall(ca)).decode())
        except (ssl.SSLError, ValueError):
            raise ConfigError("the certificate authority holds no valid PEM certificate") from None
    if certificate is not None:
        try:
            with as_file(certificate + b"\n" + (key or b"")) as path:
                context.load_cert_chain(path, password=_refuse_encrypted_key)
        except ssl.SSLError as error:
            raise ConfigError(
                "the client certificate and key are not a matching, unencrypted PEM pair "
                f"({error.reason or 'unreadable'})"
            ) from None
    return context


def _refuse_encrypted_key() -> bytes:
    """OpenSSL would ask the terminal, or hash a password as many times as the key demands."""
    raise ConfigError(
        "the client certificate and key are not a matching, unencrypted PEM pair "
        "(the key is encrypted)"
    )


@contextmanager
def as_file(content: bytes) -> Iterator[str]:
    """`ssl` reads keys only from files, so give it one that is in memory where possible."""
    if sys.platform == "linux" and hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
        with open(os.memfd_create("ctrlpy-key"), "wb") as memory:
            memory.write(content)
            memory.flush()
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile() as file:
            file.write(content)
            file.flush()
            yield file.name
