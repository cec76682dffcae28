import asyncio
import base64
import json
import ssl
from urllib.parse import unquote_plus

import pytest
import yaml
from aiohttp import web

from ctrlpy.rest import Unauthorized
from tests.rest.clusters import (
    account_token,
    b64,
    connect,
    issue,
    kubectl_user_info,
    serve_with,
    user_info,
    username,
)

EXPIRED = "e30." + base64.urlsafe_b64encode(b'{"exp": 1, "a": "???>>>"}').decode().strip("=") + ".x"


class Issuer:
    """An OIDC token endpoint that honours each refresh token once.

    Its ID tokens are those of a service account, which the sandbox accepts.
    """

    def __init__(self, id_token):
        self.id_token, self.rotates, self.renewals, self.clients = id_token, True, 0, []
        self.url = self.ca = None

    def user(self, **changes):
        config = {
            "idp-issuer-url": self.url,
            "idp-certificate-authority-data": b64(self.ca),
            "client-id": "app",
            "client-secret": "hunter2+:",
            "id-token": EXPIRED,
            "refresh-token": "hunter-0",
        } | {name.replace("_", "-"): value for name, value in changes.items()}
        return {"auth-provider": {"name": "oidc", "config": config}}

    async def discovery(self, request):
        return web.json_response({"token_endpoint": f"{self.url}/token"})

    async def token(self, request):
        client = base64.b64decode(request.headers["Authorization"].split()[1]).decode()
        self.clients.append([unquote_plus(part) for part in client.split(":")])
        given = (await request.post())["refresh_token"]
        if given != f"hunter-{self.renewals}":
            return web.json_response({"error": given}, status=400, reason=given)
        self.renewals += 1
        answer = {"access_token": "unused", "id_token": self.id_token}
        if self.rotates:
            answer["refresh_token"] = f"hunter-{self.renewals}"
        return web.json_response(answer)


@pytest.fixture
async def issuer(direct, namespace, tmp_path):
    issuer = Issuer(await account_token(direct, namespace, "ada"))
    app = web.Application()
    app.router.add_get("/.well-known/openid-configuration", issuer.discovery)
    app.router.add_post("/token", issuer.token)
    authority = issue("authority")
    pair = issue("issuer", authority, host="localhost")
    tls = serve_with(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), pair, tmp_path)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    issuer.url, issuer.ca = f"https://localhost:{runner.addresses[0][1]}", authority[0]
    yield issuer
    await runner.cleanup()


def stored(folder):
    content = yaml.safe_load((folder / "kubeconfig").read_text())
    config = content["users"][0]["user"]["auth-provider"]["config"]
    return config["id-token"], config["refresh-token"]


async def test_a_valid_id_token_is_used_as_it_is(sandbox, tmp_path, issuer):
    async with connect(tmp_path, sandbox, user=issuer.user(id_token=issuer.id_token)) as connection:
        assert (await username(connection)).endswith(":ada")
    assert issuer.clients == []


@pytest.mark.parametrize("old", [EXPIRED, "revoked", None], ids=["expired", "rejected", "absent"])
async def test_a_token_is_renewed_once_for_all_and_saved_for_kubectl(
    sandbox, tmp_path, issuer, old
):
    first, second = (connect(tmp_path, sandbox, user=issuer.user(id_token=old)) for _ in range(2))
    path = tmp_path / "kubeconfig"
    path.write_text(path.read_text()[:-1] + ", preferences: {colors: true}}")
    path.chmod(0o640)
    async with first, second:
        answers = await asyncio.gather(*(user_info(each) for each in [first, second] * 5))
    assert answers == [await kubectl_user_info(sandbox, path, tmp_path)] * 10
    assert issuer.clients == [["app", "hunter2+:"]]
    assert stored(tmp_path) == (issuer.id_token, "hunter-1")
    assert path.stat().st_mode & 0o777 == 0o640


async def test_tokens_that_kubectl_renewed_are_picked_up(sandbox, tmp_path, issuer):
    async with connect(tmp_path, sandbox, user=issuer.user()) as connection:
        theirs = await kubectl_user_info(sandbox, tmp_path / "kubeconfig", tmp_path)
        assert await user_info(connection) == theirs
    assert issuer.renewals == 1


async def test_a_public_client_and_a_lasting_refresh_token_work(sandbox, tmp_path, issuer):
    issuer.rotates = False
    (tmp_path / "ca").write_bytes(issuer.ca)
    user = issuer.user(
        client_secret=None,
        idp_certificate_authority_data=None,
        idp_certificate_authority=str(tmp_path / "ca"),
    )
    async with connect(tmp_path, sandbox, user=user) as connection:
        assert (await username(connection)).endswith(":ada")
    assert stored(tmp_path) == (issuer.id_token, "hunter-0")


@pytest.mark.parametrize("obstacle", ["read-only", "locked"])
async def test_tokens_that_cannot_be_saved_are_kept_in_memory(sandbox, tmp_path, issuer, obstacle):
    good, issuer.id_token = issuer.id_token, "revoked"
    async with connect(tmp_path, sandbox, user=issuer.user()) as connection:
        if obstacle == "locked":
            (tmp_path / "kubeconfig.lock").touch()
        else:
            (tmp_path / "kubeconfig").chmod(0o400)
        with pytest.raises(Unauthorized):
            await username(connection)
        issuer.id_token = good
        assert (await username(connection)).endswith(":ada")
    assert stored(tmp_path) == (EXPIRED, "hunter-0")


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"idp_certificate_authority_data": None}, "certificate is not trusted"),
        ({"refresh_token": "hunter-used"}, "HTTP 400 to the refresh token; sign in again"),
        ({"refresh_token": None}, "no refresh-token; sign in again"),
    ],
)
async def test_a_failed_renewal_is_explained(sandbox, tmp_path, issuer, changes, complaint):
    async with connect(tmp_path, sandbox, user=issuer.user(**changes)) as connection:
        with pytest.raises(Unauthorized, match=f"auth-provider oidc: .*{complaint}") as caught:
            await username(connection)
    assert "hunter" not in str(caught.value)
    assert issuer.renewals == 0


async def test_gcp_runs_its_command_when_the_token_has_expired(sandbox, tmp_path):
    credential = {"access_token": sandbox.token, "token_expiry": "2999-01-01T00:00:00Z"}
    config = {"access-token": "old", "expiry": "2001-01-01T00:00:00Z"}
    config |= {"cmd-path": "cat", "cmd-args": str(tmp_path / "answer")}
    user = {"auth-provider": {"name": "gcp", "config": config}}
    async with connect(tmp_path, sandbox, user=user) as connection:
        with pytest.raises(Unauthorized, match="cat printed no token"):
            await username(connection)
        (tmp_path / "answer").write_text(json.dumps({"credential": credential}))
        assert await username(connection) == "admin"
