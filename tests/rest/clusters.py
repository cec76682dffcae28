"""Ways to reach the sandbox: kubeconfigs, certificates and relays on loopback."""

import asyncio
import base64
import contextlib
import datetime
import json
import os
import ssl
import subprocess
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ctrlpy.rest import Config, Connection, Timers

QUICK = Timers(retry=0.01)
REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def b64(data):
    return base64.b64encode(data).decode()


def document(cluster, user):
    return {
        "current-context": "main",
        "contexts": [{"name": "main", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
    }


def write_kubeconfig(folder, sandbox, *, user=None, cluster=None):
    reach = {"server": sandbox.url, "certificate-authority": str(sandbox.ca_cert)}
    path = folder / "kubeconfig"
    user = {"token": sandbox.token} if user is None else user
    path.write_text(json.dumps(document(reach | (cluster or {}), user)))
    return path


def connect(folder, sandbox, *, timers=QUICK, **parts):
    path = write_kubeconfig(folder, sandbox, **parts)
    return Connection(Config.load(kubeconfig=path), timers=timers)


async def post(connection, path, content, **options):
    body = json.dumps(content).encode()
    response = await connection.request("POST", path, action="create it", body=body, **options)
    return json.loads(response.body)


async def get(connection, path, **options):
    return json.loads((await connection.request("GET", path, action="get it", **options)).body)


def named(name, **fields):
    return {"metadata": {"name": name}, **fields}


async def user_info(connection):
    return (await post(connection, REVIEWS, {}))["status"]["userInfo"]


async def username(connection):
    return (await user_info(connection))["username"]


async def kubectl_user_info(sandbox, kubeconfig, home):
    """Whom the server takes kubectl for."""
    result = await asyncio.to_thread(
        subprocess.run,
        [sandbox.binaries.kubectl, "auth", "whoami", "--output=json"],
        env={**os.environ, "KUBECONFIG": str(kubeconfig), "HOME": str(home)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["status"]["userInfo"]


async def account_token(admin, namespace, name):
    accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
    await post(admin, accounts, named(name))
    return (await post(admin, f"{accounts}/{name}/token", {"spec": {}}))["status"]["token"]


def issue(name, issuer=None, *, host=None, days=1):
    """A certificate and key in PEM, with neither key identifiers nor key usage."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now = datetime.datetime.now(datetime.UTC)
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(x509.load_pem_x509_certificate(issuer[0]).subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=2))
        .not_valid_after(now + datetime.timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
    )
    if host:
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False)
    signer = serialization.load_pem_private_key(issuer[1], None) if issuer else key
    pem = serialization.Encoding.PEM
    return (
        builder.sign(signer, hashes.SHA256()).public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )


def client_pair(sandbox, name, **options):
    return issue(name, (sandbox.ca_cert.read_bytes(), sandbox.ca_key.read_bytes()), **options)


def serve_with(context, pair, folder):
    (folder / "serving.pem").write_bytes(b"".join(pair))
    context.load_cert_chain(folder / "serving.pem")
    return context


@contextlib.asynccontextmanager
async def relay(sandbox, *, tls=None, greet=None):
    """A port that leads to the sandbox: with other TLS, or after `greet` has read a preamble."""
    writers, tasks = [], []
    trust = ssl.create_default_context(cafile=sandbox.ca_cert) if tls else None

    async def copy(reader, writer):
        with contextlib.suppress(OSError):
            while chunk := await reader.read(1 << 16):
                writer.write(chunk)
        writer.transport.abort()

    async def serve(reader, writer):
        tasks.append(asyncio.current_task())
        writers.append(writer)
        if greet and not await greet(reader, writer):
            return
        port = urlsplit(sandbox.url).port
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port, ssl=trust)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for writer in writers:
            writer.transport.abort()
        await asyncio.gather(*tasks)
