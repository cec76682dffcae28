"""The controller controlplane, with its managed secrets and the shoots' webhooks."""

from datetime import UTC, datetime, timedelta

import pytest

from controllers.providerlocal.controlplane import ControlPlane
from controllers.providerlocal.controlplane.secrets import ensure_secrets, renewal_time
from controllers.providerlocal.managedresources import ManagedResource
from controllers.providerlocal.names import EXTENSION
from ctrlpy import ObjectMeta, Unstructured
from ctrlpy.api.core_v1 import Secret
from ctrlpy.api.networking_v1 import NetworkPolicy
from ctrlpy.pki import read_bundle
from ctrlpy.testing import eventually
from ctrlpy.webhook import WebhookOptions
from tests.controllers.providerlocal.garden import annotate, gone, perform, reaches, set_cluster
from tests.controllers.providerlocal.shoots import (
    Parts,
    add_controlplane,
    deployment,
    extension,
    shipped,
)

CA, DUMMY = "ca-provider-local-controlplane", "provider-local-dummy"
SHOOT, STORAGE = "extension-controlplane-shoot", "extension-controlplane-storageclasses"
HOOKS = f"{SHOOT}-webhooks"
HOOKS_FILE = f"mutatingwebhookconfiguration____{EXTENSION}-shoot.yaml"
FIVE = [CA, f"{CA}-bundle", f"{DUMMY}-auth", f"{DUMMY}-client", f"{DUMMY}-server"]


@pytest.fixture
def start(operate, shoot):
    async def start(**options):
        parts = Parts(add_controlplane)
        return await operate(parts, namespaces=[shoot], least_privilege=True, **options)

    return start


async def managed(client, shoot):
    labels = {"managed-by": "secrets-manager", "manager-identity": "provider-local-controlplane"}
    found = await client.list(Secret, namespace=shoot, labels=labels)
    return sorted(found, key=lambda secret: secret.metadata.labels["name"])


async def traces(client, shoot):
    found = [
        await client.list(kind, namespace=shoot)
        for kind in (ManagedResource, Secret, NetworkPolicy)
    ]
    given = ("cloudprovider", "user-data")
    return [obj for objects in found for obj in objects if obj.name not in given]


async def test_a_control_plane_is_created_migrated_restored_and_deleted(client, shoot, start):
    await start(webhooks=WebhookOptions(namespace="garden"))
    exposure = extension(ControlPlane, shoot, "exposure", purpose="exposure")
    # Today's Gardener has no such purpose, and its CRD drops the field.
    if (await client.create(exposure, dry_run=True)).spec.purpose:
        await reaches(client, await client.create(exposure), "Create")
    assert await traces(client, shoot) == []

    plane = await client.create(extension(ControlPlane, shoot))
    await reaches(client, plane, "Create")
    resources = {each.name: each for each in await client.list(ManagedResource, namespace=shoot)}
    assert list(resources) == [SHOOT, HOOKS, STORAGE]
    assert resources[SHOOT].spec.keep_objects is False
    assert resources[STORAGE].spec.force_overwrite_annotations
    secrets = await managed(client, shoot)
    assert [each.metadata.labels["name"] for each in secrets] == FIVE
    assert all(each.immutable for each in secrets)
    assert len(secrets[2].data["password"]) == 32
    components = await shipped(client, SHOOT, shoot, "shoot-system-components")
    storage = await shipped(client, STORAGE, shoot, "shoot-storageclasses")
    for obj in components + storage:
        kind = Unstructured.of(obj["apiVersion"], obj["kind"])
        await client.create(kind.from_dict(obj), dry_run=True)
    assert (len(components), storage[0]["provisioner"]) == (5, "rancher.io/local-path")
    [egress] = (await client.get(NetworkPolicy, EXTENSION, shoot)).spec.egress
    assert egress.to[0].namespace_selector.match_labels == {"kubernetes.io/metadata.name": "garden"}
    ingress = await client.get(NetworkPolicy, "ingress-from-all-shoots-kube-apiserver", "garden")
    assert ingress.spec.ingress[0].ports == egress.ports

    await client.delete(exposure)
    await gone(client, exposure)
    count = len(await traces(client, shoot))
    assert count == 12

    await client.patch(resources[SHOOT], {"metadata": {"finalizers": ["example.com/manager"]}})
    await annotate(client, plane, "migrate")

    async def kept_on_its_way_out():
        resource = await client.get(ManagedResource, SHOOT, shoot)
        assert resource.deleting and resource.spec.keep_objects

    await eventually(kept_on_its_way_out)
    await client.patch(resources[SHOOT], {"metadata": {"finalizers": None}})
    assert not (await reaches(client, plane, "Migrate")).metadata.finalizers
    assert await traces(client, shoot) == []

    await perform(client, plane, "restore")
    assert len(await traces(client, shoot)) == count
    await client.delete(plane)
    await gone(client, plane)
    assert await traces(client, shoot) == []


async def test_a_control_plane_waits_for_its_secret_and_for_hibernation(client, shoot, start):
    await client.delete(Secret(metadata=ObjectMeta(name="cloudprovider", namespace=shoot)))
    await set_cluster(client, shoot, shoot={"spec": {"hibernation": {"enabled": True}}})
    server = await client.create(deployment("kube-apiserver", shoot))
    await start(disable_webhooks=["shoot", "node-shoot"])
    plane = await client.create(extension(ControlPlane, shoot))
    failed = await reaches(client, plane, "Create", "Error")
    assert "cloudprovider" in failed.status.last_error.description

    await client.create(Secret(metadata=ObjectMeta(name="cloudprovider", namespace=shoot)))
    waiting = await reaches(client, plane, "Create", "Processing")
    assert "kube-apiserver" in waiting.status.last_operation.description
    await client.patch(server, {"spec": {"replicas": 0}})
    await annotate(client, plane, "reconcile")
    await reaches(client, plane, "Create")
    assert [key.name for key in await client.keys(ManagedResource, namespace=shoot)] == [
        SHOOT,
        STORAGE,
    ]


async def test_a_new_webhook_authority_reaches_the_shoots_unasked(client, shoot, start):
    first = await start()
    await reaches(client, await client.create(extension(ControlPlane, shoot)), "Create")
    assert not await client.list(NetworkPolicy, namespace=shoot)

    async def bundles():
        [configuration] = await shipped(client, HOOKS, shoot, HOOKS_FILE)
        return {hook["clientConfig"]["caBundle"] for hook in configuration["webhooks"]}

    [old] = await bundles()
    await first.stop()
    await start()

    async def replaced():
        assert old not in await bundles()

    await eventually(replaced)


async def test_the_authority_rotates_in_two_phases_and_only_when_asked(client, shoot):
    began = datetime.now(UTC)

    async def ensure(started=None, completing=False, days=0):
        now = began + timedelta(days=days)
        await ensure_secrets(
            client, shoot, rotation_started=started, rotation_completing=completing, now=now
        )
        *_, trusted, _, user, server = await managed(client, shoot)
        leaves = [read_bundle(each.data["tls.crt"])[0] for each in (user, server)]
        return read_bundle(trusted.data["bundle.crt"]), *leaves

    [old], user, server = await ensure()
    assert f"{DUMMY}-server.{shoot}.svc" in server.sans
    assert user.organizations == {"extensions.gardener.cloud:provider-local:dummy"}
    assert await ensure(days=2900) == ([old], user, server)
    trusted, renewed, _ = await ensure(days=2930)
    assert trusted == [old] and renewed != user

    [new, previous], user, server = await ensure(began, days=2931)
    assert previous == old and user.is_issued_by(new) and server.is_issued_by(old)
    trusted, _, server = await ensure(began, completing=True, days=2932)
    assert trusted == [new] and server.is_issued_by(new)
    assert len(await managed(client, shoot)) == 5


@pytest.mark.parametrize(("lifetime", "due"), [(100, 80), (30, 20)])
def test_renewal_is_at_four_fifths_or_ten_days_before_expiry(lifetime, due):
    issued = datetime(2024, 1, 1, tzinfo=UTC)
    assert renewal_time(issued, issued + timedelta(lifetime)) == issued + timedelta(due)
