"""All of provider-local under the rights of Gardener's chart, beside its resource manager.

The same scenario runs beside the sandbox's stand-in, which must agree with the real program.
"""

import contextlib
import json

import pytest

from controllers.providerlocal import ProviderLocalOptions, ProviderLocalPlugin
from controllers.providerlocal.extensions import ExtensionObject
from controllers.providerlocal.heartbeat import LEASE_NAME
from controllers.providerlocal.kinds import DNSRecord, Extension
from controllers.providerlocal.managedresources import ManagedResource
from controllers.providerlocal.resourcemanager import ResourceManagerStandIn
from controllers.providerlocal.worker import MachineControllerStandIn
from ctrlpy import LeaseTimers, Unstructured, conditions, manifests
from ctrlpy.api.coordination_v1 import Lease
from ctrlpy.api.core_v1 import Event, Secret, ServiceAccount
from ctrlpy.api.networking_v1 import Ingress
from ctrlpy.applyset import apply_all
from ctrlpy.testing import eventually
from ctrlpy.webhook import WebhookOptions
from tests.controllers.providerlocal.chart import chart_rules
from tests.controllers.providerlocal.garden import gone, perform, seed
from tests.controllers.providerlocal.parts.objects import create
from tests.peers.gardener import resource_manager
from tests.samples import SAMPLES

FINALIZER = "resources.gardener.cloud/gardener-resource-manager"
USER = "system:serviceaccount:garden:extension"
EXTENSIONS = [kind for kind in ProviderLocalPlugin.defines if issubclass(kind, ExtensionObject)]


@pytest.fixture
def sandbox(tmp_path):
    with seed("upstream", tmp_path) as running:
        yield running


@pytest.fixture
def chart_kubeconfig(sandbox, tmp_path):
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    role |= {"metadata": {"name": "extension"}, "rules": chart_rules()}
    sandbox.kubectl("create", "--filename=-", input=json.dumps(role))
    sandbox.kubectl("create", "serviceaccount", "extension", "--namespace=garden")
    sandbox.kubectl(
        "create", "clusterrolebinding", "extension", "--clusterrole=extension", f"--user={USER}"
    )
    config = manifests.parse_yaml(sandbox.kubeconfig.read_text(), source="the kubeconfig")
    token = sandbox.kubectl("create", "token", "extension", "--namespace=garden")
    config["users"][0]["user"] = {"token": token.strip()}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    return tmp_path / "kubeconfig"


@pytest.fixture(params=["real", "stand-in"])
def real(request, sandbox, tmp_path):
    with contextlib.ExitStack() as stack:
        for name in ("seed", "resources") if request.param == "real" else ():
            stack.enter_context(resource_manager(sandbox, tmp_path / name, name))
        yield request.param == "real"


async def patiently(check):
    return await eventually(check, timeout=150, interval=0.5)


async def test_the_samples_are_deployed_and_removed(
    real, sandbox, client, operate, chart_kubeconfig, tmp_path
):
    stand_ins = [MachineControllerStandIn(), *([] if real else [ResourceManagerStandIn()])]
    await operate(*stand_ins, namespaces=[], stand_ins=True, controller_manager=True)
    options = ProviderLocalOptions(
        backup_dir=tmp_path / "backups",
        host_ip="127.0.0.1",
        heartbeat_namespace="garden",
        heartbeat_seconds=2,
    )
    await operate(
        ProviderLocalPlugin(options),
        kubeconfig=chart_kubeconfig,
        namespaces=[],
        install_crds=False,
        leader_elect=True,
        leader_election_namespace="garden",
        lease_timers=LeaseTimers(lease_duration=120, renew_deadline=100, retry_period=2),
        webhooks=WebhookOptions(namespace="garden"),
    )
    for path in sorted(SAMPLES.glob("providerlocal*.yaml")):
        await apply_all(client, manifests.load(path), namespace="default")

    async def extension_objects():
        return [obj for kind in EXTENSIONS for obj in await client.list(kind)]

    async def all_is_applied():
        for obj in await extension_objects():
            last = obj.status.last_operation
            assert last and last.state == "Succeeded", (str(obj), last)
        resources = await client.list(ManagedResource)
        for resource in resources:
            assert conditions.is_true(resource, "ResourcesApplied"), resource.to_dict()
            assert resource.status.observed_generation == resource.metadata.generation
            secret = await client.get(Secret, resource.spec.secret_refs[0].name, resource.namespace)
            held = [f"{FINALIZER}-seed" if resource.spec.class_ else FINALIZER]
            assert secret.metadata.finalizers == resource.metadata.finalizers == held
        return resources

    resources = await patiently(all_is_applied)
    assert {each.name for each in resources} == {
        *("local-ext-seed", "local-ext-shoot", "extension-worker-mcm-shoot"),
        *(f"extension-controlplane-{x}" for x in ("shoot", "shoot-webhooks", "storageclasses")),
    }
    secrets = [
        await client.get(Secret, each.spec.secret_refs[0].name, each.namespace)
        for each in resources
    ]
    shipped = [
        Unstructured.from_dict(manifests.parse_yaml(text, source=str(secret)))
        for secret in secrets
        for data in secret.data.values()
        for text in data.decode().split("\n---\n")
    ]

    async def deployed():
        kinds = [(Unstructured.of(obj.api_version, obj.kind), obj) for obj in shipped]
        return [str(obj) for kind, obj in kinds if await client.find(kind, *obj.key)]

    assert await deployed() == ([str(obj) for obj in shipped] if real else [])

    (add_on,) = (x for x in await client.list(Extension) if x.spec.type == "local-ext-shoot")
    await perform(client, add_on, "migrate")
    assert bool(await client.find(ServiceAccount, "local-ext-shoot", "kube-system")) == real
    await perform(client, add_on, "restore")
    await patiently(all_is_applied)

    await check_an_unreadable_secret(client)
    await check_an_unused_record(client)
    first = await client.get(Lease, LEASE_NAME, "garden")

    async def beats():
        return (await client.get(Lease, LEASE_NAME, "garden")).spec != first.spec

    await patiently(beats)

    for obj in (*await client.list(Ingress), *await extension_objects()):
        await client.delete(obj)

    async def all_is_removed():
        left = [*await extension_objects(), *await client.list(ManagedResource)]
        left += [each for each in secrets if await client.find(Secret, *each.key)]
        assert [*map(str, left), *await deployed()] == []

    await patiently(all_is_removed)
    refused = [each for each in sandbox.requests() if (each.user, each.code) == (USER, 403)]
    assert {(each.verb, each.resource) for each in refused} == {("delete", "dnsrecords")}


async def check_an_unreadable_secret(client):
    broken = await create(client, ManagedResource, "broken", "garden", secretRefs=[{"name": "no"}])

    async def reported():
        found = conditions.get(await client.get(ManagedResource, *broken.key), "ResourcesApplied")
        assert found and (found.status, found.reason) == ("False", "CannotReadSecret")

    await patiently(reported)
    await client.delete(broken)
    await gone(client, broken)


async def check_an_unused_record(client):
    """The chart does not let the extension delete a DNSRecord."""
    ingress = await create(client, Ingress, "moving", "garden", rules=[{"host": "a.test"}])
    status = {"status": {"loadBalancer": {"ingress": [{"ip": "127.0.0.2"}]}}}
    await client.patch(ingress, status, subresource="status")
    await patiently(lambda: client.list(DNSRecord, namespace="garden", owner=ingress))
    await client.patch(ingress, {"spec": {"rules": [{"host": "b.test"}]}})
    await patiently(lambda: client.list(Event, namespace="garden", fields="reason=StaleRecord"))
