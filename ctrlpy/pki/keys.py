"""Private keys: made off the event loop, read cheaply on it, and never shown."""

from typing import Literal, Self

import anyio.to_thread
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from ctrlpy.pki.errors import PkiError

Algorithm = Literal["rsa", "ec"]
PrivateKey = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey

_RSA_BITS = range(1024, 8193)


def as_bytes(pem: bytes | str) -> bytes:
    return pem.encode(errors="replace") if isinstance(pem, str) else pem


class KeyPair:
    """An RSA or EC key, from `generate` or `from_pem`."""

    __slots__ = ("_private",)

    def __init__(self, private: PrivateKey) -> None:
        self._private = private

    @classmethod
    async def generate(cls, *, algorithm: Algorithm = "rsa") -> Self:
        """A new key: RSA 2048 for "rsa", made in a worker thread, or P-256 for "ec"."""
        if algorithm == "ec":
            return cls(ec.generate_private_key(ec.SECP256R1()))
        if algorithm != "rsa":
            raise PkiError(f"unknown key algorithm {algorithm!r}; use 'rsa' or 'ec'")
        return cls(await anyio.to_thread.run_sync(rsa.generate_private_key, 65537, 2048))

    @classmethod
    def from_pem(cls, key_pem: bytes | str) -> Self:
        """Reads an unencrypted PKCS#1, PKCS#8 or SEC 1 key."""
        # OpenSSL's validation of an RSA key holds the GIL for some 60 ms, so that not even a
        # thread would spare the event loop. `_is_consistent` stands in for it.
        try:
            key = serialization.load_pem_private_key(
                as_bytes(key_pem), None, unsafe_skip_rsa_key_validation=True
            )
        except TypeError:
            raise PkiError("the private key is encrypted; store it without a password") from None
        except (ValueError, UnsupportedAlgorithm):
            raise PkiError("the private key is missing or not in PEM form") from None
        if not isinstance(key, PrivateKey):
            raise PkiError("the private key is neither RSA nor EC")
        if isinstance(key, rsa.RSAPrivateKey):
            if key.key_size not in _RSA_BITS:
                raise PkiError(f"the RSA key has {key.key_size} bits; use 2048 to 8192")
            if not _is_consistent(key.private_numbers()):
                raise PkiError("the RSA key is damaged: its numbers do not fit together")
        return cls(key)

    @property
    def key_pem(self) -> bytes:
        """The private key: PKCS#1 for RSA, SEC 1 for EC."""
        return self._private.private_bytes(
            Encoding.PEM, PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )

    @property
    def public_pem(self) -> bytes:
        """The public key, as a `PUBLIC KEY` block."""
        public = self._private.public_key()
        return public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)

    def __repr__(self) -> str:
        kind = "RSA" if isinstance(self._private, rsa.RSAPrivateKey) else "EC"
        return f"<KeyPair {kind} {self._private.key_size}>"


def _is_consistent(key: rsa.RSAPrivateNumbers) -> bool:
    """The checks Go makes on reading a key: everything but that p and q are prime."""
    p, q, e, n = key.p, key.q, key.public_numbers.e, key.public_numbers.n
    return (
        min(p, q, e) > 2
        and max(e, key.d) < n
        and n % 2 == 1
        and p * q == n
        and (key.dmp1, key.dmq1) == (key.d % (p - 1), key.d % (q - 1))
        and e * key.dmp1 % (p - 1) == e * key.dmq1 % (q - 1) == 1
        and key.iqmp < p
        and key.iqmp * q % p == 1
    )
