import asyncio
import contextlib
import ssl
import sys
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from ctrlpy import pki

NOW = datetime.now(UTC).replace(microsecond=0)
SERVER = pki.LeafSpec(
    common_name="server",
    usages=["server"],
    sans=["Example.SVC.", "127.0.0.1", "[0:0::1]", "*.wild.svc"],
    renew_before=timedelta(days=182.5),
    algorithm="ec",
)
CLIENT = pki.LeafSpec(common_name="me", organizations=["a", "b"], usages=["client"], algorithm="ec")


@pytest.fixture
async def ca():
    return await pki.Authority.generate("ca", algorithm="ec", now=NOW)


@pytest.fixture(scope="module")
def rsa_key():
    return pki.KeyPair(rsa.generate_private_key(65537, 2048))


def handshake(folder, trusted, server, client, host):
    """A mutual TLS handshake in memory. Returns the client's subject as the server saw it."""

    def context(protocol, leaf):
        context = ssl.SSLContext(protocol)
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.load_verify_locations(cadata=trusted.decode())
        (folder / "leaf.pem").write_bytes(leaf.cert_pem + leaf.key_pem)
        context.load_cert_chain(folder / "leaf.pem")
        return context

    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = (
        context(ssl.PROTOCOL_TLS_CLIENT, client).wrap_bio(down, up, server_hostname=host),
        context(ssl.PROTOCOL_TLS_SERVER, server).wrap_bio(up, down, server_side=True),
    )
    for end in ends * 3:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return {value for part in ends[1].getpeercert()["subject"] for _, value in part}


@pytest.mark.parametrize("algorithm", ["rsa", "ec"])
async def test_leaves_pass_a_strict_handshake(tmp_path, algorithm):
    made = await pki.Authority.generate("ca", algorithm=algorithm)
    ca = pki.Authority.from_pem(made.cert_pem, made.key_pem)
    server, client = [await ca.issue(replace(s, algorithm=algorithm)) for s in (SERVER, CLIENT)]
    for host in ("example.svc", "127.0.0.1", "::1", "a.wild.svc"):
        assert handshake(tmp_path, ca.cert_pem, server, client, host) == {"me", "a", "b"}
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        handshake(tmp_path, ca.cert_pem, server, client, "other.svc")
    with pytest.raises(ssl.SSLCertVerificationError, match="purpose"):
        handshake(tmp_path, ca.cert_pem, server, server, "example.svc")


async def test_a_bundle_trusts_the_old_authority_and_the_new(tmp_path, ca):
    new = await pki.Authority.generate("ca", algorithm="ec")
    both = pki.bundle([new.certificate, ca.certificate, new.certificate])
    assert pki.read_bundle(both) == [new.certificate, ca.certificate]
    assert handshake(tmp_path, both, await ca.issue(SERVER), await new.issue(CLIENT), "::1")


async def test_an_authority_with_serial_zero_and_no_key_identifier_can_issue(rsa_key):
    name = x509.Name.from_rfc4514_string("CN=kubernetes")
    public, end = rsa_key._private.public_key(), NOW + timedelta(days=9)
    builder = x509.CertificateBuilder(name, name, public, 0, NOW.replace(tzinfo=None), end)
    builder = builder.add_extension(x509.BasicConstraints(True, None), critical=True)
    with pytest.warns(UserWarning, match="serial"):
        pem = builder.sign(rsa_key._private, hashes.SHA256()).public_bytes(
            serialization.Encoding.PEM
        )
    ca = pki.Authority.from_pem(pem, rsa_key.key_pem)
    assert ca.renewal_reason(await ca.issue(CLIENT), CLIENT) is None


async def test_renewal_is_due_for_each_way_a_leaf_can_be_wrong(ca):
    leaf = await ca.issue(SERVER, now=NOW)
    assert leaf.certificate.not_before == NOW - timedelta(minutes=5)
    assert SERVER.time_until_renewal(leaf, now=NOW) == timedelta(days=182.5)
    assert ca.renewal_reason(leaf, SERVER, now=NOW + timedelta(days=182)) is None
    assert "expires" in ca.renewal_reason(leaf, SERVER, now=NOW + timedelta(days=183))
    assert "not valid yet" in ca.renewal_reason(leaf, SERVER, now=NOW - timedelta(days=1))
    assert "SANs" in ca.renewal_reason(leaf, replace(SERVER, sans=["example.svc"]))
    assert "subject" in ca.renewal_reason(leaf, replace(SERVER, organizations=["x"]))
    assert "usages" in ca.renewal_reason(leaf, replace(SERVER, usages=["server", "client"]))
    namesake = await pki.Authority.generate("ca", algorithm="ec")
    assert "another authority" in namesake.renewal_reason(leaf, SERVER)


async def test_ensure_keeps_a_sound_leaf_and_replaces_any_other(ca):
    leaf, other = await ca.issue(SERVER), await ca.issue(CLIENT)
    kept = await ca.ensure(SERVER, cert_pem=leaf.cert_pem, key_pem=leaf.key_pem)
    assert (kept.cert_pem, kept.key_pem) == (leaf.cert_pem, leaf.key_pem)
    broken = [(None, None), (leaf.cert_pem, other.key_pem), (other.cert_pem, other.key_pem)]
    for cert, key in broken:
        new = await ca.ensure(SERVER, cert_pem=cert, key_pem=key)
        assert new.cert_pem != cert and ca.renewal_reason(new, SERVER) is None


async def test_only_a_valid_authority_issues(ca):
    leaf = await ca.issue(CLIENT)
    with pytest.raises(pki.PkiError, match="not an authority"):
        pki.Authority.from_pem(leaf.cert_pem, leaf.key_pem)
    with pytest.raises(pki.PkiError, match="expired"):
        await ca.issue(CLIENT, now=NOW + timedelta(days=3651))


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"sans": "a.svc"}, "not one string"),
        ({"sans": ["a.svc:443"]}, "without scheme or port"),
        ({"sans": []}, "needs sans"),
        ({"usages": ["signing"]}, "usages"),
        ({"common_name": "x" * 65}, "64 bytes"),
        ({"organizations": [""]}, "organization"),
        ({"lifetime": timedelta(days=1)}, "longer than renew_before"),
    ],
)
def test_a_senseless_spec_is_refused(change, problem):
    with pytest.raises(pki.PkiError, match=problem):
        replace(SERVER, **change)


def test_rsa_keys_are_written_as_pkcs1_and_also_read_as_pkcs8(rsa_key):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    pkcs8 = rsa_key._private.private_bytes(*form, serialization.NoEncryption())
    assert pki.KeyPair.from_pem(pkcs8.decode().replace("\n", "\r\n")).key_pem == rsa_key.key_pem
    assert b"BEGIN RSA PRIVATE KEY" in rsa_key.key_pem
    assert b"BEGIN PUBLIC KEY" in rsa_key.public_pem
    encrypted = rsa_key._private.private_bytes(*form, serialization.BestAvailableEncryption(b"x"))
    with pytest.raises(pki.PkiError, match="encrypted"):
        pki.KeyPair.from_pem(encrypted)


def test_a_key_damaged_in_any_line_is_refused_without_being_quoted(rsa_key):
    lines = rsa_key.key_pem.decode().splitlines()
    for index, line in enumerate(lines[1:-2], 1):
        damaged = [*lines[:index], line[::-1], *lines[index + 1 :]]
        with pytest.raises(pki.PkiError) as caught:
            pki.KeyPair.from_pem("\n".join(damaged))
        assert line[:8] not in str(caught.value)


async def test_no_repr_shows_a_key(ca):
    assert repr(ca).endswith("key=<KeyPair EC 256>, chain=())")


async def test_the_event_loop_runs_while_a_key_is_generated(monkeypatch):
    generate, generating = rsa.generate_private_key, threading.Event()

    def observed(*args):
        generating.set()
        key = generate(*args)
        generating.clear()
        return key

    monkeypatch.setattr(rsa, "generate_private_key", observed)
    interval = sys.getswitchinterval()
    # With no forced switches, the loop can see the flag only if generation gives up the GIL.
    sys.setswitchinterval(100)
    try:
        seen = False
        for _ in range(10):
            task = asyncio.ensure_future(pki.KeyPair.generate())
            while not task.done():
                seen = seen or generating.is_set()
                await asyncio.wait([task], timeout=0.001)
            if seen:
                break
    finally:
        sys.setswitchinterval(interval)
    assert seen
    assert task.result()._private.key_size == 2048
