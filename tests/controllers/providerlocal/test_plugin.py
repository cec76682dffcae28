"""The plugin as a whole: two replicas, the command line, and the samples."""

import os
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

import ctrlpy
from controllers.providerlocal import ProviderLocalOptions, ProviderLocalPlugin
from controllers.providerlocal.heartbeat import LEASE_NAME
from ctrlpy import ObjectMeta
from ctrlpy.api.admissionregistration_v1 import MutatingWebhookConfiguration
from ctrlpy.api.apiextensions_v1 import CustomResourceDefinition
from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.testing import eventually
from ctrlpy.webhook import WebhookOptions
from tests.controllers.providerlocal.garden import gone

ROOT = Path(__file__).parents[3]
MAIN = "import ctrlpy, controllers.providerlocal as p; ctrlpy.main(p.ProviderLocalPlugin())"
MACHINE_CRDS = [
    f"{plural}.machine.sapcloud.io"
    for plural in ("machines", "machinesets", "machinedeployments", "machineclasses")
]
SEED_WEBHOOKS = {"controlplaneexposure", "controlplane", "dnsconfig", "networkpolicy", "node"}
CONTROLLERS = {
    *("backupbucket", "backupentry", "controlplane", "dnsrecord", "infrastructure", "ingress"),
    *("service", "worker", "operatingsystemconfig", "healthcheck", "heartbeat", "networkpolicy"),
    *("local-ext-seed", "local-ext-shoot"),
}


async def probe(operator, path):
    url = f"http://{operator.manager.addresses['health']}/{path}?verbose"
    async with aiohttp.ClientSession() as session, session.get(url) as response:
        text = await response.text()
    assert response.status == 200, text
    return text


async def test_two_replicas_are_ready_and_one_leads(sandbox, client, operate):
    removed = CustomResourceDefinition(metadata=ObjectMeta(name=MACHINE_CRDS[0]))
    await client.delete(removed)
    await gone(client, removed)
    options = ProviderLocalOptions(
        heartbeat_namespace="garden", heartbeat_seconds=1, host_ip="127.0.0.1"
    )
    replicas = [
        await operate(
            ProviderLocalPlugin(options),
            namespaces=[],
            install_crds=False,
            least_privilege=True,
            leader_elect=True,
            leader_election_namespace="garden",
            health_probe_bind_address="127.0.0.1:0",
            webhooks=WebhookOptions(namespace="garden"),
        )
        for _ in range(2)
    ]
    for replica in replicas:
        checks = await eventually(lambda replica=replica: probe(replica, "readyz"))
        assert "informer-sync" in checks
        assert "webhook-server" in checks
        assert "ping" in await probe(replica, "healthz")
    assert (
        await client.get(Lease, "provider-local-leader-election", "garden")
    ).spec.holder_identity

    first = (await eventually(lambda: client.get(Lease, LEASE_NAME, "garden"))).spec
    assert (first.holder_identity, first.lease_duration_seconds) == ("provider-local", 1)

    async def advanced():
        return (await client.get(Lease, LEASE_NAME, "garden")).spec.renew_time > first.renew_time

    await eventually(advanced)
    beats = [each for each in sandbox.requests() if each.name == LEASE_NAME and each.is_write]
    assert len({each.user for each in beats}) == 1

    async def protected():
        for name in MACHINE_CRDS:
            crd = await client.get(CustomResourceDefinition, name)
            assert crd.metadata.labels.get("gardener.cloud/deletion-protected") == "true"

    await eventually(protected)
    hooks = await client.get(MutatingWebhookConfiguration, "gardener-extension-provider-local")
    assert {hook.name for hook in hooks.webhooks if hook.client_config.ca_bundle} == {
        f"{name}.local.extensions.gardener.cloud" for name in SEED_WEBHOOKS
    }


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--disable-controllers=worker,dns", CONTROLLERS),
        ("--disable-webhooks=nodes", SEED_WEBHOOKS | {"node-shoot", "shoot"}),
        ("--heartbeat-renew-interval-seconds=0", ["--heartbeat-renew-interval-seconds"]),
        ("--service-zone-1-ip=zone-one", ["--service-zone-1-ip", "zone-one"]),
        ("--worker-max-concurrent-reconciles=0", ["worker"]),
        ("--leader-election-resource-lock=configmaps", ["leases"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_usage_exits_with_2(flag, named, capsys, tmp_path):
    args = ["--controllers=provider-local", f"--kubeconfig={tmp_path / 'absent'}", flag]
    with pytest.raises(SystemExit) as exit:
        ctrlpy.main(ProviderLocalPlugin(), args=args)
    assert exit.value.code == 2
    message = capsys.readouterr().err
    assert [name for name in named if name not in message] == []


def test_it_runs_outside_a_sandbox_only_when_named(capsys, tmp_path):
    with pytest.raises(SystemExit) as exit:
        ctrlpy.main(ProviderLocalPlugin(), args=[f"--kubeconfig={tmp_path / 'absent'}"])
    assert exit.value.code == 2
    assert "--controllers provider-local" in capsys.readouterr().err


def test_the_samples_settle_under_the_original_flags_and_leave_no_file(tmp_path):
    work, temporary = tmp_path / "work", tmp_path / "tmp"
    work.mkdir()
    temporary.mkdir()
    concurrent = ("controlplane", "infrastructure", "worker", "ingress", "service", "dnsrecord")
    flags = [
        "--leader-election=false",
        "--leader-election-resource-lock=leases",
        "--health-bind-address=127.0.0.1:0",
        "--gardener-version=v1.71.0",
        "--ignore-operation-annotation=false",
        "--disable-controllers=local-ext-shoot",
        *(
            f"--{name}-max-concurrent-reconciles=2"
            for name in (*concurrent, "operatingsystemconfig", "healthcheck")
        ),
        f"--dnsrecord-hosts-file={work / 'hosts'}",
        "--worker-deploy-crds=true",
        "--service-host-ip=127.0.0.2",
        "--service-apiserver-sni-enabled=true",
        "--heartbeat-namespace=default",
        *(f"--apply={path}" for path in ROOT.glob("examples/samples/providerlocal*.yaml")),
    ]
    done = subprocess.run(
        [sys.executable, "-c", MAIN, "--sandbox", "--once", *flags],
        cwd=work,
        env=os.environ | {"TMPDIR": str(temporary), "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    lines = done.stdout.splitlines()
    succeeded = {line.split()[0] for line in lines if "Create succeeded" in line}
    assert succeeded == CONTROLLERS - {
        *("ingress", "service", "healthcheck", "heartbeat", "networkpolicy", "local-ext-shoot")
    }
    assert "Load balancer at 127.0.0.2" in done.stdout
    assert "sandbox-resource-manager: " in done.stderr
    assert "sandbox-machine-controller-manager: " in done.stderr
    assert [*work.iterdir(), *temporary.iterdir()] == []
