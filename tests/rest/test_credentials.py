import asyncio
import json
import os
import ssl
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from datetime import UTC, datetime

import anyio
import pytest
from cryptography.hazmat.primitives import serialization

from ctrlpy.rest import Config, ConfigError, Connection, ConnectionFailed, Unauthorized
from ctrlpy.testing import eventually
from tests.rest.clusters import (
    QUICK,
    account_token,
    b64,
    client_pair,
    connect,
    get,
    issue,
    kubectl_user_info,
    relay,
    serve_with,
    user_info,
    username,
)

EXEC_V1 = "client.authentication.k8s.io/v1"


class Plugin:
    """A credential plugin that prints what the test last gave it."""

    def __init__(self, folder, script="cat answer"):
        self.folder = folder
        path = folder / "plugin"
        path.write_text(
            f'#!/bin/sh\ncd "{folder}"\necho $$ >> runs\n'
            f'printf %s "$KUBERNETES_EXEC_INFO" > info\n{script}\n'
        )
        path.chmod(0o700)

    def user(self, **fields):
        base = {"apiVersion": EXEC_V1, "command": "./plugin", "interactiveMode": "Never"}
        return {"exec": base | fields}

    def answer(self, **status):
        credential = {"apiVersion": EXEC_V1, "kind": "ExecCredential", "status": status}
        (self.folder / "answer").write_text(json.dumps(credential))

    @property
    def runs(self):
        return [int(pid) for pid in (self.folder / "runs").read_text().split()]


@pytest.mark.parametrize("first_use", ["request", "watch"])
async def test_a_rotated_token_is_picked_up_on_the_first_401(sandbox, tmp_path, maps, first_use):
    (tmp_path / "token").write_text("revoked")
    async with connect(tmp_path, sandbox, user={"tokenFile": "token"}) as connection:
        with pytest.raises(Unauthorized):
            await username(connection)
        (tmp_path / "token").write_text(f"{sandbox.token}\n")
        if first_use == "watch":
            async with connection.watch(maps, action="watch"):
                pass
        assert await username(connection) == "admin"


async def test_a_token_file_is_reread_unprompted_and_may_briefly_vanish(
    direct, sandbox, namespace, tmp_path
):
    token, timers = tmp_path / "token", replace(QUICK, credentials=1e-6)
    token.write_text(sandbox.token)
    async with connect(tmp_path, sandbox, user={"tokenFile": "token"}, timers=timers) as connection:
        token.unlink()
        assert await username(connection) == "admin"
        token.write_text(await account_token(direct, namespace, "next"))
        assert (await username(connection)).endswith(":next")


async def test_a_rotated_client_certificate_replaces_pooled_connections(sandbox, tmp_path):
    pem = tmp_path / "client.pem"
    pem.write_bytes(b"".join(client_pair(sandbox, "old", days=-1)))
    user = {"client-certificate": "client.pem", "client-key": "client.pem"}
    async with connect(tmp_path, sandbox, user=user) as connection:
        with pytest.raises(Unauthorized):
            await username(connection)
        pem.write_bytes(b"".join(client_pair(sandbox, "new")))
        assert await username(connection) == "new"


async def test_a_rotated_authority_is_picked_up_on_the_first_failed_handshake(sandbox, tmp_path):
    (tmp_path / "ca").write_bytes(issue("previous")[0])
    async with connect(tmp_path, sandbox, cluster={"certificate-authority": "ca"}) as connection:
        with pytest.raises(ConnectionFailed, match="not trusted"):
            await username(connection)
        (tmp_path / "ca").write_bytes(sandbox.ca_cert.read_bytes())
        assert await username(connection) == "admin"


@pytest.mark.parametrize(
    ("flaw", "complaint"),
    [(None, None), ("name", "mismatch"), ("expiry", "expired"), ("chain", "not trusted")],
)
async def test_a_bare_authority_is_accepted_but_still_checked(sandbox, tmp_path, flaw, complaint):
    authority = issue("bare")
    (tmp_path / "ca").write_bytes(authority[0])
    pair = issue(
        "front",
        issue("bare") if flaw == "chain" else authority,
        host="other" if flaw == "name" else "front",
        days=-1 if flaw == "expiry" else 1,
    )
    tls = serve_with(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), pair, tmp_path)
    async with relay(sandbox, tls=tls) as port:
        cluster = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority": "ca",
            "tls-server-name": "front",
        }
        async with connect(tmp_path, sandbox, cluster=cluster) as connection:
            if flaw:
                with pytest.raises(ConnectionFailed, match=complaint):
                    await username(connection)
            else:
                expected = await kubectl_user_info(sandbox, tmp_path / "kubeconfig", tmp_path)
                assert await user_info(connection) == expected


@pytest.mark.parametrize("in_memory", [True, False])
async def test_an_embedded_key_leaves_no_file(sandbox, tmp_path, monkeypatch, in_memory):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    if not in_memory:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    certificate, key = client_pair(sandbox, "ada")
    user = {"client-certificate-data": b64(certificate), "client-key-data": b64(key)}
    async with connect(tmp_path, sandbox, user=user) as connection:
        assert await username(connection) == "ada"
        assert os.listdir(scratch) == []


async def test_unusable_files_fail_at_the_start(sandbox, tmp_path):
    mismatched = {
        "client-certificate-data": b64(issue("a")[0]),
        "client-key-data": b64(issue("b")[1]),
    }
    for parts, complaint in [
        ({"user": {"tokenFile": "absent"}}, "cannot read the token file .*absent"),
        ({"user": mismatched}, "not a matching"),
        ({"cluster": {"certificate-authority": "kubeconfig"}}, "no valid PEM"),
    ]:
        with pytest.raises(ConfigError, match=complaint):
            async with connect(tmp_path, sandbox, **parts):
                pass


async def test_a_rejected_plugin_token_causes_one_rerun_for_all(sandbox, tmp_path):
    plugin = Plugin(tmp_path, "cat answer; cp next answer")
    plugin.answer(token=sandbox.token)
    (tmp_path / "answer").rename(tmp_path / "next")
    plugin.answer(token="revoked")
    async with connect(tmp_path, sandbox, user=plugin.user()) as connection:
        assert set(await asyncio.gather(*(username(connection) for _ in range(20)))) == {"admin"}
    assert len(plugin.runs) == 2


async def test_a_plugins_certificate_is_renewed_when_it_expires(sandbox, tmp_path, monkeypatch):
    plugin, now = Plugin(tmp_path), time.time()

    def answer(name, until):
        certificate, key = client_pair(sandbox, name)
        plugin.answer(
            clientCertificateData=certificate.decode(),
            clientKeyData=key.decode(),
            expirationTimestamp=datetime.fromtimestamp(until, UTC).isoformat(),
        )

    answer("first", now + 3600)
    async with connect(tmp_path, sandbox, user=plugin.user()) as connection:
        assert await username(connection) == "first"
        answer("second", now + 7200)
        assert await username(connection) == "first"
        monkeypatch.setattr(time, "time", lambda: now + 3600)
        assert set(await asyncio.gather(*(username(connection) for _ in range(5)))) == {"second"}
    assert len(plugin.runs) == 2


async def test_a_plugin_is_told_what_kubectl_tells_it(sandbox, tmp_path):
    plugin = Plugin(tmp_path, 'test "$1$MOOD" = --quietcalm && cat answer')
    plugin.answer(token=sandbox.token)
    user = plugin.user(
        provideClusterInfo=True, args=["--quiet"], env=[{"name": "MOOD", "value": "calm"}]
    )
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    cluster = {"extensions": [extension], "tls-server-name": "kubernetes"}
    async with connect(tmp_path, sandbox, user=user, cluster=cluster) as connection:
        ours = await user_info(connection), json.loads((tmp_path / "info").read_text())
    theirs = await kubectl_user_info(sandbox, tmp_path / "kubeconfig", tmp_path)
    assert ours == (theirs, json.loads((tmp_path / "info").read_text()))


async def test_a_hung_plugin_is_killed_and_fails_all_callers_at_once(sandbox, tmp_path):
    plugin, timers = Plugin(tmp_path, "exec sleep 20"), replace(QUICK, exec_plugin=0.7)
    async with connect(tmp_path, sandbox, user=plugin.user(), timers=timers) as connection:
        calls = (username(connection) for _ in range(5))
        errors = await asyncio.gather(*calls, return_exceptions=True)
    assert all(isinstance(e, Unauthorized) and "did not finish" in e.message for e in errors)
    (pid,) = plugin.runs
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_a_plugin_does_not_outlive_a_connection_that_is_cancelled(sandbox, tmp_path):
    plugin = Plugin(tmp_path, "exec sleep 20")
    with anyio.CancelScope() as scope:
        async with (
            connect(tmp_path, sandbox, user=plugin.user()) as connection,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(username, connection)
            await eventually(lambda: (tmp_path / "info").exists())
            scope.cancel()
    assert "ctrlpy credentials" not in [task.get_name() for task in asyncio.all_tasks()]
    with pytest.raises(ProcessLookupError):
        os.kill(plugin.runs[0], 0)


async def test_a_cancelled_caller_does_not_cancel_the_plugin_for_others(sandbox, tmp_path):
    plugin = Plugin(tmp_path, "until test -e go; do sleep 0.02; done; cat answer")
    plugin.answer(token=sandbox.token)
    async with connect(tmp_path, sandbox, user=plugin.user()) as connection:
        first, second = (asyncio.create_task(username(connection)) for _ in range(2))
        await eventually((tmp_path / "runs").exists)
        first.cancel()
        (tmp_path / "go").touch()
        assert await second == "admin"
    assert len(plugin.runs) == 1


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("yes noise | head -c 20000000 >&2; echo log in first >&2; exit 3", "3: .*log in first"),
        ("cat answer >&2; exit 1", "exit code 1"),
        ("head -c 120 answer", "did not print an ExecCredential"),
        ("sed s,io/v1,io/v1beta1, answer", f"ExecCredential of {EXEC_V1}"),
        ("yes [ | head -c 40000", "100 levels"),
        ("head -c 3000000 /dev/zero", "more than 1 MiB"),
    ],
)
async def test_a_failing_plugin_gives_a_short_clear_error(sandbox, tmp_path, script, complaint):
    plugin = Plugin(tmp_path, script)
    plugin.answer(token=sandbox.token)
    async with connect(tmp_path, sandbox, user=plugin.user()) as connection:
        with pytest.raises(Unauthorized, match=complaint) as caught:
            await username(connection)
    assert len(caught.value.message) < 1500
    assert sandbox.token[:10] not in caught.value.message


@pytest.mark.parametrize(
    "answer",
    [
        f"apiVersion: {EXEC_V1}\nkind: ExecCredential\t\nstatus:\n  token: %s\n"
        "  expirationTimestamp: 2999-01-01T00:00:00Z\n---\n",
        f'\ufeff{{"apiVersion": "{EXEC_V1}", "kind": "ExecCredential",\r\n'
        '\t"status": {"token": "%s", "clientKeyData": null},}',
    ],
    ids=["yaml", "loose json"],
)
async def test_a_plugins_output_is_read_as_kubectl_reads_it(sandbox, tmp_path, answer):
    (tmp_path / "answer").write_text(answer % sandbox.token)
    async with connect(tmp_path, sandbox, user=Plugin(tmp_path).user()) as connection:
        ours = await user_info(connection)
    assert ours == await kubectl_user_info(sandbox, tmp_path / "kubeconfig", tmp_path)


async def test_a_prompt_shows_while_the_plugin_waits(sandbox, tmp_path, capsys):
    address = "https://login.example.com/authorize?state=0123456789abcdef0123456789abcdef"
    prompt = f"Open {address}\nor login.example.com/devicelogin, and type ABCD-1234: "
    script = f"printf '{prompt}' >&2; until test -e go; do sleep 0.02; done; cat answer"
    plugin, shown = Plugin(tmp_path, script), []
    plugin.answer(token=sandbox.token)

    def is_shown():
        shown.append(capsys.readouterr().err)
        return prompt in "".join(shown)

    user = plugin.user(args=["--issuer=https://login.example.com"])
    async with connect(tmp_path, sandbox, user=user) as connection:
        request = asyncio.create_task(username(connection))
        await eventually(is_shown)
        (tmp_path / "go").touch()
        assert await request == "admin"


@pytest.mark.parametrize("in_pod", [False, True])
async def test_a_plugins_stderr_shows_no_secret_no_flood_and_nothing_in_a_pod(
    sandbox, tmp_path, capsys, monkeypatch, in_pod
):
    if in_pod:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    noise = 'echo "using $2 $PASSWORD https://me:hunter4@a/?id_token=hunter5"; cat answer; echo'
    plugin = Plugin(tmp_path, f"({noise}; yes | head -c 1000000) >&2; cat answer")
    plugin.answer(token=sandbox.token)
    secrets = {"args": ["--secret", "hunter2"], "env": [{"name": "PASSWORD", "value": "hunter3"}]}
    async with connect(tmp_path, sandbox, user=plugin.user(**secrets)) as connection:
        assert await username(connection) == "admin"
    shown = capsys.readouterr().err
    assert ("using" in shown) != in_pod
    assert "hunter" not in shown and sandbox.token[:10] not in shown
    assert len(shown) < 40_000


async def test_an_encrypted_key_is_refused_before_any_password_is_hashed(sandbox, tmp_path):
    certificate, key = issue("a")
    encrypted = serialization.load_pem_private_key(key, None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"password"),
    )
    user = {"client-certificate-data": b64(certificate), "client-key-data": b64(encrypted)}
    with pytest.raises(ConfigError, match="the key is encrypted"):
        async with connect(tmp_path, sandbox, user=user):
            pass


async def test_a_missing_plugin_shows_its_install_hint(sandbox, tmp_path):
    user = Plugin(tmp_path).user(command="./absent", installHint="Ask for the login tool.")
    async with connect(tmp_path, sandbox, user=user) as connection:
        with pytest.raises(Unauthorized, match=r"cannot run .*absent.*Ask for the login tool"):
            await username(connection)


async def test_in_a_cluster_the_service_account_is_used_without_heavy_imports(
    sandbox, tmp_path, monkeypatch
):
    account = tmp_path / "account"
    account.mkdir()
    (account / "token").write_text(sandbox.token)
    (account / "ca.crt").write_bytes(sandbox.ca_cert.read_bytes())
    (account / "namespace").write_text("operators\n")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", sandbox.url.rpartition(":")[2])
    config = Config.load()
    assert (config.in_cluster, config.namespace, config.server) == (True, "operators", sandbox.url)
    async with Connection(config) as connection:
        assert (await get(connection, "/api"))["versions"] == ["v1"]
    program = """
import asyncio, sys
from ctrlpy.rest import Config, Connection, to_wire
async def main():
    async with Connection(Config.load()) as connection:
        await connection.request("GET", "/api", action="get")
asyncio.run(main())
to_wire(object())
print({"yaml", "cryptography", "kubernetes_asyncio"} & set(sys.modules))
"""
    output = await asyncio.to_thread(subprocess.check_output, [sys.executable, "-c", program])
    assert output == b"set()\n"
