import json

import pytest

from ctrlpy import pki

ADMIN = pki.LeafSpec(common_name="admin", organizations=["a-team"], usages=["client"])


@pytest.fixture
async def config():
    ca = await pki.Authority.generate("ca", algorithm="ec")
    client = await ca.issue(pki.LeafSpec(common_name="me", usages=["client"], algorithm="ec"))
    server = pki.server_url("::1", 6443)
    return pki.Kubeconfig(cluster="1e3", server=server, ca_pem=ca.cert_pem, user="y", client=client)


async def test_kubectl_logs_in_with_a_kubeconfig(sandbox, tmp_path):
    ca = pki.Authority.from_pem(sandbox.ca_cert.read_bytes(), sandbox.ca_key.read_bytes())
    config = pki.Kubeconfig(
        cluster="1e3",
        server=sandbox.url,
        ca_pem=ca.cert_pem,
        user="y",
        client=await ca.issue(ADMIN),
    )
    (tmp_path / "config").write_bytes(config.to_yaml())
    answer = sandbox.kubectl("--kubeconfig", tmp_path / "config", "auth", "whoami", "-o=json")
    user = json.loads(answer)["status"]["userInfo"]
    assert (user["username"], user["groups"][0]) == ("admin", "a-team")


def test_a_kubeconfig_reads_back(config):
    read = pki.Kubeconfig.from_yaml(config.to_yaml())
    assert (read.server, read.ca_pem) == ("https://[::1]:6443", config.ca_pem)
    assert read.to_yaml() == config.to_yaml()
    assert "BEGIN" not in repr(read)


def test_an_edited_kubeconfig_reads_the_same(config):
    text = config.to_yaml().replace(b'"1e3"', b"1e3").replace(b'"y"', b"y")
    read = pki.Kubeconfig.from_yaml(text.replace(b"\n", b"\t\r\n") + b"---\n")
    assert read.to_yaml() == config.to_yaml()


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (b"client-key-data", b"client-key", "no client-key-data"),
        (b'client-key-data: "', b'client-key-data: ["', "not valid YAML"),
        (b'client-key-data: "', b'client-key-data: "AAAA" #', "private key"),
        (b"users:", b"others:", "lacks the user"),
        (b"https:", b"http:", "https://host:port"),
        (b"kind: Config", b"kind: " + b"- " * 5000, "not valid YAML"),
        (b"kind: Config", b"kind: " + b"[" * 20_000, "100 levels"),
        (b"users:", b"users: 1.5\nothers:", "lacks the user"),
        (b"https://", b"https://" + b"a" * 5000, "limit of 4,096"),
    ],
    ids=range(9),
)
def test_a_broken_kubeconfig_is_explained(config, old, new, problem):
    with pytest.raises(pki.PkiError, match=problem):
        pki.Kubeconfig.from_yaml(config.to_yaml().replace(old, new))


@pytest.mark.parametrize(("host", "port"), [("", 1), ("a", 0), ("https://a", 1), ("a/b", 1)])
def test_a_senseless_endpoint_is_refused(host, port):
    with pytest.raises(pki.PkiError):
        pki.server_url(host, port)
