import json
import os
import ssl
import traceback

import pytest

from ctrlpy.rest import Config, ConfigError, Connection, ConnectionFailed, Unauthorized
from ctrlpy.rest.proxies import choose_proxy
from tests.rest.clusters import (
    account_token,
    b64,
    connect,
    document,
    get,
    kubectl_user_info,
    relay,
    user_info,
    username,
)

SERVER = {"server": "https://127.0.0.1:1"}


async def test_several_files_merge_as_in_kubectl(direct, sandbox, namespace, tmp_path, monkeypatch):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    (tmp_path / "empty").touch()
    (tmp_path / "first/token").write_text(await account_token(direct, namespace, "first"))
    (tmp_path / "first/config").write_text(
        "current-context: main\nclusters: null\nusers:\n- name: u\n  user: {tokenFile: token}\n"
    )
    (tmp_path / "second/ca").write_bytes(sandbox.ca_cert.read_bytes())
    second = document({"server": sandbox.url, "certificate-authority": "ca"}, {"token": "other"})
    second["current-context"] = "absent"
    second["contexts"][0]["context"]["namespace"] = "team"
    (tmp_path / "second/config").write_text(json.dumps(second))
    names = ["missing", "empty", "first/config", "second/config"]
    listed = os.pathsep.join(["", *(str(tmp_path / name) for name in names)])
    monkeypatch.setenv("KUBECONFIG", listed)
    config = Config.load()
    assert (config.namespace, config.in_cluster) == ("team", False)
    async with Connection(config) as connection:
        ours = await user_info(connection)
    assert ours["username"].endswith(":first")
    assert ours == await kubectl_user_info(sandbox, listed, tmp_path)


@pytest.mark.parametrize("case", ["impersonation", "token and file", "token and exec", "insecure"])
async def test_the_server_sees_the_same_user_as_from_kubectl(
    direct, sandbox, namespace, tmp_path, case
):
    (tmp_path / "token").write_text(await account_token(direct, namespace, "filed"))
    plugin = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "./absent"}
    user = {
        "impersonation": {
            "as": "zoë",
            "as-uid": "7",
            "as-groups": ["a", "b"],
            "as-user-extra": {"example.com/scope": ["x", "y"]},
        },
        "token and file": {"tokenFile": "token"},
        "token and exec": {"exec": plugin},
    }.get(case, {}) | {"token": sandbox.token}
    insecure = {"certificate-authority": None, "insecure-skip-tls-verify": True}
    cluster = insecure if case == "insecure" else None
    async with connect(tmp_path, sandbox, user=user, cluster=cluster) as connection:
        ours = await user_info(connection)
    assert ours == await kubectl_user_info(sandbox, tmp_path / "kubeconfig", tmp_path)


async def test_proxy_url_tunnels_with_its_own_password_as_in_kubectl(sandbox, tmp_path):
    heads = []

    async def tunnel(reader, writer):
        heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
        allowed = b64(b"me:hunter2") in head
        writer.write(b"HTTP/1.1 %d Said\r\n\r\n" % (200 if allowed else 407))
        return allowed

    async with relay(sandbox, greet=tunnel) as port:
        cluster = {"proxy-url": f"http://me:hunter2@127.0.0.1:{port}"}
        async with connect(tmp_path, sandbox, cluster=cluster) as connection:
            ours = await user_info(connection)
        assert ours == await kubectl_user_info(sandbox, tmp_path / "kubeconfig", tmp_path)
        assert len({head.splitlines()[0] for head in heads}) == 1 < len(heads)
        assert sandbox.token not in "".join(heads)
        cluster = {"proxy-url": f"http://me:hunter3@127.0.0.1:{port}"}
        async with connect(tmp_path, sandbox, cluster=cluster) as connection:
            with pytest.raises(ConnectionFailed, match="proxy answered HTTP 407") as caught:
                await username(connection)
    assert "hunter3" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("server", "exempt", "proxied"),
    [
        ("api.example.com", "", True),
        ("localhost", "", False),
        ("127.0.0.2", "", False),
        ("[::1]", "", False),
        ("api.example.com", "*", False),
        ("api.example.com", "other, Example.com", False),
        ("example.com", ".example.com", True),
        ("api.example.com", "*.example.com", False),
        ("badexample.com", "example.com", True),
        ("api.example.com", "example.com:443", False),
        ("api.example.com:6443", "example.com:443", True),
        ("192.0.2.1", "192.0.2.0/24", False),
        ("192.0.2.1", "2.1", True),
        ("[2001:db8::1]", "2001:db8::/32", False),
        ("[2001:db8::1]", "[2001:db8::1]:443", False),
    ],
)
def test_proxy_variables_follow_gos_rules(server, exempt, proxied):
    environ = {"https_proxy": "proxy:3128", "NO_PROXY": exempt}
    expected = "http://proxy:3128" if proxied else None
    assert choose_proxy(f"https://{server}", None, environ) == expected


async def test_a_path_in_the_server_url_prefixes_every_request(sandbox, tmp_path):
    async with connect(tmp_path, sandbox, cluster={"server": f"{sandbox.url}/apis/"}) as connection:
        assert (await get(connection, "/apps/v1"))["groupVersion"] == "apps/v1"


@pytest.mark.parametrize("scheme", ["https", "http"])
async def test_a_password_is_sent_as_basic_auth_and_only_over_tls(sandbox, tmp_path, scheme):
    heads = []

    async def record(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n")

    tls = None
    if scheme == "https":
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(sandbox.directory / "serving.crt", sandbox.directory / "serving.key")
    async with relay(sandbox, tls=tls, greet=record) as port:
        cluster, user = (
            {"server": f"{scheme}://127.0.0.1:{port}"},
            {"username": "a", "password": "b"},
        )
        async with connect(tmp_path, sandbox, cluster=cluster, user=user) as connection:
            with pytest.raises(Unauthorized):
                await get(connection, "/api")
    assert ("Authorization: Basic YTpi" in heads[0]) == (scheme == "https")


@pytest.mark.parametrize(
    ("cluster", "user", "complaint"),
    [
        ({}, {"auth-provider": {"name": "azure"}}, "auth-provider 'azure' is not supported"),
        ({}, {"auth-provider": {"name": "oidc"}}, "needs idp-issuer-url"),
        (
            {},
            {"auth-provider": {"name": "gcp"}, "exec": {"command": "c", "apiVersion": "v"}},
            "both",
        ),
        ({"server": "https://a" + "\u0301" * 5000}, {}, "limit of 4,096"),
        ({"proxy-url": "http://a/" + "a" * 5000}, {}, "limit of 4,096"),
        ({"tls-server-name": "a." * 5000}, {}, "must be a host name"),
        ({}, {"as": "a", "as-user-extra": {"k" * 2000: [""] * 2000}}, "limit of 1 MiB"),
        ({}, {"token:hunter2": "x"}, "unsupported field `token...`"),
        ({}, {"tokenfile": "t"}, "unsupported field `tokenfile`"),
        ({"proxy-url": "socks5://me:hunter2@127.0.0.1:1"}, {}, "socks5 proxies are not supported"),
        ({"server": "https://me:hunter2@127.0.0.1"}, {}, "without user name"),
        ({"server": "ftp://127.0.0.1"}, {}, "server must be a URL"),
        ({"server": "https://127.0.0.1:port"}, {}, "server must be a URL"),
        ({"server": "https://a..b"}, {}, "server must be a URL"),
        ({"tls-server-name": ".a"}, {}, "tls-server-name must be a host name"),
        ({"server": None}, {}, "server must be a URL"),
        ({"certificate-authority": "ca", "insecure-skip-tls-verify": True}, {}, "exclude"),
        ({"certificate-authority": "ca", "certificate-authority-data": "YQ=="}, {}, "both set"),
        ({}, {"client-key-data": "hunter2!"}, "client-key-data is not base64"),
        ({}, {"client-certificate": "c"}, "needs client-key"),
        ({}, {"token": "hunter2", "username": "me"}, "both set"),
        ({}, {"token": "hunter2\r\nX: y"}, "line break"),
        ({}, {"token": ["hunter2"]}, "token"),
        ({}, {"as-groups": ["a"]}, "need a user name"),
        ({}, {"exec": {"command": "c", "apiVersion": "v0"}}, "apiVersion 'v0'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(tmp_path, cluster, user, complaint):
    path = tmp_path / "config"
    path.write_text(json.dumps(document(SERVER | cluster, user)))
    with pytest.raises(ConfigError, match=complaint) as caught:
        Config.load(kubeconfig=path)
    assert str(path) in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "field",
    [
        "exec",
        "auth-provider",
        "tokenFile",
        "client-certificate",
        "client-key",
        "certificate-authority",
    ],
)
def test_an_untrusted_kubeconfig_names_nothing_on_this_machine(field):
    value = {field: {"name": "x"} if field in ("exec", "auth-provider") else "x"}
    cluster, user = (value, {}) if field == "certificate-authority" else ({}, value)
    with pytest.raises(ConfigError, match=f"{field} refused"):
        Config.from_kubeconfig(json.dumps(document(SERVER | cluster, user)))


async def test_an_untrusted_kubeconfig_has_only_its_own_credentials(sandbox, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
    config = Config.from_kubeconfig(sandbox.kubeconfig.read_bytes())
    assert sandbox.token not in repr(config) + repr(vars(config))
    async with Connection(config) as connection:
        assert await username(connection) == "admin"
    cluster = {
        "server": sandbox.url,
        "certificate-authority-data": b64(sandbox.ca_cert.read_bytes()),
    }
    async with Connection(Config.from_kubeconfig(json.dumps(document(cluster, {})))) as connection:
        with pytest.raises(Unauthorized):
            await username(connection)


@pytest.mark.parametrize(
    "data",
    [
        "",
        "hunter2",
        "- hunter2",
        'users:\n- token: "hunter2',
        b"\xffhunter2",
        "a: 2020-13-45",
        "a: !!bool hunter2",
        "current-context: x\ncontexts: [{name: x, context: hunter2}]",
        "current-context: x\ncontexts: [{name: x}, {name: x}]",
        pytest.param("[" * 600, id="deep"),
        pytest.param("#" * (2 << 20), id="huge"),
        "a: *hunter2",
    ],
)
def test_a_malformed_kubeconfig_is_refused_without_quoting_it(data):
    with pytest.raises(ConfigError) as caught:
        Config.from_kubeconfig(data)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_the_home_kubeconfig_comes_last_and_never_replaces_a_named_one(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(ConfigError, match=r"KUBECONFIG.*service account.*\.kube/config.*--sandbox"):
        Config.load()
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(json.dumps(document(SERVER, {})))
    assert Config.load().server == SERVER["server"]
    with pytest.raises(ConfigError, match=r"no context is named 'typo'; there are \['main'\]"):
        Config.load(context="typo")
    with pytest.raises(ConfigError, match=r"cannot read kubeconfig .*typo"):
        Config.load(kubeconfig=tmp_path / "typo")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "typo"))
    with pytest.raises(ConfigError, match=r"no cluster is configured.*typo"):
        Config.load()
