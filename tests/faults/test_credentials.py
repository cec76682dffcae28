"""A running operator whose token rotates, whose rights change, and which handles Secrets."""

import base64
import json
import secrets
import signal

import pytest

from ctrlpy.api.core_v1 import Event, Secret
from ctrlpy.testing import eventually
from tests.faults.accounts import grant, kubeconfig_with, token_of
from tests.faults.mirror import converged, edit, gadget
from tests.faults.processes import probe, ready, unready
from tests.widgets import named


async def test_a_pod_elects_and_logs_json_by_default_and_follows_its_rotated_token(
    sandbox, recorder, client, namespace, proxy, spawn, tmp_path
):
    await grant(client, namespace)
    (tmp_path / "token").write_text(await token_of(client, "old", namespace))
    (tmp_path / "namespace").write_text(namespace)
    (tmp_path / "ca.crt").write_bytes(sandbox.ca_cert.read_bytes())
    environment = {
        "CTRLPY_SERVICE_ACCOUNT_DIR": str(tmp_path),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": proxy.url.rpartition(":")[2],
    }
    operator = spawn(kubeconfig=None, environment=environment)
    await operator.logs("Acquired the Lease", lease=f"{namespace}/mirror-leader-election")
    obj = await client.create(gadget("a", namespace))
    await eventually(lambda: converged(client, namespace))

    (tmp_path / "token").write_text(await token_of(client, "new", namespace))
    # The server would go on accepting a revoked token from its cache for ten seconds.
    refusal = proxy.respond(401, method="PATCH", count=1)
    recorder.mark()
    await edit(client, obj, k="new")
    await eventually(lambda: converged(client, namespace))
    writes = [r for r in recorder.requests(namespace=namespace) if r.verb == "patch"]
    assert {r.user for r in writes} == {"admin", f"system:serviceaccount:{namespace}:new"}
    assert refusal.hits == 1
    assert not operator.lines("pass failed")


@pytest.mark.parametrize(("verb", "from_the_start"), [("list", 1), ("watch", 0), ("create", 0)])
async def test_a_missing_verb_is_named_by_readiness_until_it_is_granted(
    sandbox, client, namespace, start, tmp_path, verb, from_the_start
):
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(kubeconfig_with(sandbox, await token_of(client, "a", namespace)))
    await grant(client, namespace, configmaps=verb if from_the_start else None)
    operator = await start(kubeconfig=kubeconfig)
    if not from_the_start:
        await eventually(lambda: ready(operator))
        await grant(client, namespace, configmaps=verb)
    await client.create(gadget("a", namespace))
    await eventually(lambda: unready(operator, f'cannot {verb} resource "configmaps"'), timeout=15)
    assert await probe(operator, "/healthz") == (200, "ok")
    await grant(client, namespace)
    await eventually(lambda: converged(client, namespace))
    await eventually(lambda: ready(operator))


async def test_no_output_holds_a_token_or_a_secrets_value(sandbox, client, namespace, proxy, spawn):
    value = f"hush{secrets.token_hex(10)}"
    ways = ["own-model", "plain-model", "wrapped", "invalid", "malformed", "kubeconfig"]
    for name in ways:
        await client.create(named(Secret, name, namespace, data={"password": value.encode()}))
    operator = spawn("--controllers=vault", "--log-level=debug", kubeconfig=proxy.kubeconfig)
    for name in ways:
        for controller in ("vault", "misfit"):
            await operator.logs("pass failed", controller=controller, object=f"{namespace}/{name}")

    async def all_events():
        events = await client.list(Event, namespace=namespace)
        reasons = {"Refused", "DecodeFailed", "ReconcileFailed"}
        told = {e.involved_object.name for e in events if e.source.component == "vault"}
        return {e.reason for e in events} == reasons and told == set(ways) and events

    async def failed_readiness():
        status, text = await operator.get("health", "/readyz?verbose")
        return status == 500 and text

    outputs = {"events": json.dumps([e.to_dict() for e in await eventually(all_events)])}
    with proxy.respond(502, body=f"<p>Authorization: Bearer {sandbox.token}</p>"):
        proxy.reset()
        outputs["readiness"] = await eventually(failed_readiness)
    outputs["metrics"] = (await operator.get("metrics", "/metrics"))[1]
    assert list(operator.scratch.iterdir()) == []
    operator.popen.send_signal(signal.SIGTERM)
    assert await operator.exit_code() == 0
    outputs["log"] = operator.output

    for secret in (value, base64.b64encode(value.encode()).decode(), sandbox.token):
        assert [name for name, text in outputs.items() if secret[:16] in text] == []
    plain = await operator.logs(
        "pass failed", controller="vault", object=f"{namespace}/plain-model"
    )
    assert "port" in plain["error"]
    assert "in mishandle" in plain["exception"]
