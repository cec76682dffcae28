"""Metrics over TLS, with the API server as the judge of each caller."""

import ssl

import aiohttp
import click
import pytest

from ctrlpy import Manager, Plugin, SetupError, pki
from ctrlpy.api.authentication_v1 import TokenRequest, TokenRequestSpec
from ctrlpy.api.core_v1 import ServiceAccount
from ctrlpy.api.rbac_v1 import ClusterRole, ClusterRoleBinding
from ctrlpy.cli.offline import offline_config
from ctrlpy.cli.operator import command, resolve
from ctrlpy.manager import metrics_access
from ctrlpy.testing import eventually

SECURE = {"metrics_bind_address": "127.0.0.1:0", "metrics_secure": True}


class Idle(Plugin):
    name = "idle"

    def setup(self, manager):
        pass


async def scrape(operator, token=None, *, tls=False, scheme="https"):
    url = f"{scheme}://{operator.manager.addresses['metrics']}/metrics"
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with aiohttp.ClientSession() as http, http.get(url, headers=headers, ssl=tls) as answer:
        assert ("python_info" in await answer.text()) == (answer.status == 200)
        return answer.status


async def test_only_a_caller_with_the_right_reads_them(operate, client, namespace, monkeypatch):
    monkeypatch.setattr(metrics_access, "_REFUSED_SECONDS", 0)
    operator = await operate(Idle(), least_privilege=True, **SECURE)
    named = {"metadata": {"name": namespace}}
    account = ServiceAccount.from_dict({"metadata": {"name": "scraper", "namespace": namespace}})
    account = await client.create(account)
    issued = await client.subresource(account, "token").create(
        TokenRequest(spec=TokenRequestSpec())
    )
    token = issued.status.token

    async def gets(status):
        return await scrape(operator, token) == status

    assert [await scrape(operator, each) for each in (None, "unknown", "é")] == [401] * 3
    await eventually(lambda: gets(403))
    with pytest.raises(aiohttp.ClientError):
        await scrape(operator, token, scheme="http")

    rules = [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]
    await client.create(ClusterRole.from_dict({**named, "rules": rules}))
    binding = {
        "roleRef": {"apiGroup": "", "kind": "ClusterRole", "name": namespace},
        "subjects": [{"kind": "Group", "name": f"system:serviceaccounts:{namespace}"}],
    }
    binding = await client.create(ClusterRoleBinding.from_dict(named | binding))
    monkeypatch.setattr(metrics_access, "_ALLOWED_SECONDS", 0)
    await eventually(lambda: gets(200))
    await client.delete(binding)
    await eventually(lambda: gets(403))


async def test_answers_are_remembered_up_to_a_limit(operate, sandbox, monkeypatch):
    def reviews():
        return sum(each.resource == "tokenreviews" for each in sandbox.requests())

    monkeypatch.setattr(metrics_access, "_MOST_REMEMBERED", 1)
    operator, before = await operate(Idle(), **SECURE), reviews()
    tokens = [sandbox.token, sandbox.token, "unknown", "unknown", sandbox.token]
    assert [await scrape(operator, each) for each in tokens] == [200, 200, 401, 401, 200]
    await eventually(lambda: reviews() == before + 3)


async def test_nobody_reads_them_while_the_operator_may_not_ask(
    operate, sandbox, monkeypatch, caplog
):
    monkeypatch.setattr("ctrlpy.codegen.rbac._on_reviews", lambda spec: ())
    operator = await operate(Idle(), least_privilege=True, **SECURE)
    assert await scrape(operator, sandbox.token) == 500
    assert "create TokenReview" in caplog.text
    assert sandbox.token not in caplog.text


async def test_the_certificate_of_a_folder_is_served_as_it_changes(operate, sandbox, tmp_path):
    async def renew():
        authority = await pki.Authority.generate("ca", algorithm="ec")
        spec = pki.LeafSpec(common_name="m", usages=["server"], sans=["127.0.0.1"], algorithm="ec")
        leaf = await authority.issue(spec)
        (tmp_path / "tls.crt").write_bytes(leaf.cert_pem)
        (tmp_path / "tls.key").write_bytes(leaf.key_pem)
        return ssl.create_default_context(cadata=authority.cert_pem.decode())

    with pytest.raises(pki.PkiError, match=r"need a matching tls\.crt and tls\.key in"):
        await operate(Idle(), metrics_cert_dir=tmp_path, **SECURE)
    first = await renew()
    operator = await operate(Idle(), metrics_cert_dir=str(tmp_path), **SECURE)
    assert await scrape(operator, sandbox.token, tls=first) == 200
    second = await renew()
    assert await scrape(operator, sandbox.token, tls=second) == 200
    (tmp_path / "tls.key").write_text("half written")
    assert await scrape(operator, sandbox.token, tls=second) == 200


def options_of(part, *args):
    values = command([part]).make_context("operator", list(args)).params
    return resolve([part], **values)[1].manager_options()


def test_they_are_off_unless_asked_for():
    assert options_of(Idle())["metrics_secure"] is False
    assert options_of(Idle(), "--metrics-secure=false")["metrics_secure"] is False
    assert options_of(Idle(), "--metrics-secure")["metrics_secure"] is True


def test_a_certificate_alone_is_refused():
    with pytest.raises(click.UsageError, match="needs --metrics-secure"):
        options_of(Idle(), "--metrics-cert-dir=/certificates")
    with pytest.raises(SetupError, match="without metrics_secure"):
        Manager(config=offline_config(), metrics_cert_dir="/certificates")


def test_a_plugin_that_has_taken_the_flag_keeps_it():
    class Earlier(Idle):
        aliases = {"--leader-elect": ["--metrics-secure"]}

    options = options_of(Earlier(), "--metrics-secure")
    assert (options["leader_elect"], options["metrics_secure"]) == (True, False)
