"""A sandbox's certificate authority, keys and kubeconfig files."""

import asyncio
from pathlib import Path

from ctrlpy.pki import Authority, KeyPair, LeafSpec
from ctrlpy.pki.kubeconfig import kubeconfig_text


def write_keys(directory: Path, *, service_address: str) -> None:
    """Write the authority, a serving certificate for loopback and the token signing key.

    It needs a thread on which no event loop runs.
    """
    for name, content in asyncio.run(_new_keys(service_address)).items():
        write_private(directory / name, content)


def write_kubeconfig(path: Path, *, url: str, ca_cert: Path, token: str) -> None:
    """It logs in with a token, which unlike a client certificate passes through a proxy."""
    text = kubeconfig_text(
        cluster="sandbox",
        server=url,
        ca_pem=ca_cert.read_bytes(),
        user="sandbox",
        login={"token": token},
    )
    write_private(path, text)


def write_private(path: Path, content: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(content)


async def _new_keys(service_address: str) -> dict[str, bytes]:
    # An EC key is made at once, where each RSA key would hold up the start.
    authority = await Authority.generate("ctrlpy-sandbox-ca", algorithm="ec")
    hosts = ["127.0.0.1", service_address, "localhost", "kubernetes", "kubernetes.default.svc"]
    serving = await authority.issue(
        LeafSpec(common_name="kube-apiserver", usages=["server"], sans=hosts, algorithm="ec")
    )
    token_signer = await KeyPair.generate(algorithm="ec")
    return {
        "ca.crt": authority.cert_pem,
        "ca.key": authority.key_pem,
        "serving.crt": serving.cert_pem,
        "serving.key": serving.key_pem,
        "service-account.key": token_signer.key_pem,
    }
