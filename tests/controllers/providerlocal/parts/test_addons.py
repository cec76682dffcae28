"""The Extensions local-ext-seed and local-ext-shoot."""

from datetime import UTC, datetime, timedelta

from controllers.providerlocal import managedresources
from controllers.providerlocal.addons import SeedAddOnReconciler, ShootAddOnReconciler
from controllers.providerlocal.kinds import (
    Extension,
)
from controllers.providerlocal.managedresources import ManagedResource
from controllers.providerlocal.resourcemanager import FINALIZER, ResourceManagerStandIn
from ctrlpy import manifests
from ctrlpy.api.core_v1 import Secret
from ctrlpy.testing import eventually
from tests.controllers.providerlocal.garden import (
    annotate,
    gone,
    perform,
    reaches,
)
from tests.controllers.providerlocal.parts.objects import (
    DEFAULTS,
    create,
    fresh,
)


async def deployed_account(client, name, shoot, tmp_path):
    resource = await client.get(ManagedResource, name, shoot)
    assert [ref.name for ref in resource.spec.secret_refs] == [f"managedresource-{name}"]
    (text,) = (await client.get(Secret, f"managedresource-{name}", shoot)).data.values()
    (tmp_path / "account.yaml").write_bytes(text)
    (account,) = manifests.load(tmp_path / "account.yaml")
    return resource, str(account)


async def test_the_seed_add_on_waits_for_health_and_for_removal(
    client, run, operate, shoot, tmp_path
):
    name = "local-ext-seed"
    await run(SeedAddOnReconciler(DEFAULTS))
    extension = await create(client, Extension, "add-on", shoot, type=name)

    async def waits_for(what):
        last = (await fresh(client, extension)).status.last_operation
        return last and last.description == f"Waiting for ManagedResource {shoot}/{name} {what}"

    await eventually(lambda: waits_for("to become healthy"))
    await operate(ResourceManagerStandIn(), namespaces=[shoot])
    await reaches(client, extension, "Create")
    resource, account = await deployed_account(client, name, shoot, tmp_path)
    assert (resource.spec.class_, account) == ("seed", f"ServiceAccount {shoot}/{name}")

    # A resource manager that is slow to release the Secret must not lose the restored one.
    secret = await client.get(Secret, f"managedresource-{name}", shoot)
    assert secret.metadata.finalizers == resource.metadata.finalizers == [f"{FINALIZER}-seed"]
    await client.patch(secret, {"metadata": {"finalizers": ["example.com/slow"]}})
    await perform(client, extension, "migrate")
    assert await client.find(ManagedResource, name, shoot) is None
    await annotate(client, extension, "restore")
    await reaches(client, extension, "Restore", "Processing")

    async def waits_for_the_secret():
        return (
            f"the old {secret}"
            in (await fresh(client, extension)).status.last_operation.description
        )

    await eventually(waits_for_the_secret)
    await client.patch(secret, {"metadata": {"finalizers": None}})
    await reaches(client, extension, "Restore")
    resource = await fresh(client, resource)
    await client.patch(resource, {"metadata": {"finalizers": ["example.com/manager"]}})
    await client.delete(extension)
    await eventually(lambda: waits_for("to be deleted"))
    await client.patch(resource, {"metadata": {"finalizers": None}})
    await gone(client, extension)
    await gone(client, secret)


async def test_the_shoot_add_on_repeats_hourly_and_stays_on_migration(client, run, shoot, tmp_path):
    name = "local-ext-shoot"
    await run(ShootAddOnReconciler(DEFAULTS))
    extension = await create(client, Extension, "add-on", shoot, type=name)
    await reaches(client, extension, "Create")
    resource, account = await deployed_account(client, name, shoot, tmp_path)
    assert account == f"ServiceAccount kube-system/{name}"
    assert resource.spec.keep_objects is False
    assert resource.spec.inject_labels == managedresources.for_shoot().inject_labels

    await client.delete(resource)
    nearly_due = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=59, seconds=59)
    aged = {"status": {"lastOperation": {"lastUpdateTime": nearly_due.isoformat()}}}
    await client.patch(extension, aged, subresource="status")
    await reaches(client, extension, "Reconcile")

    resource = await fresh(client, resource)
    await client.patch(resource, {"metadata": {"finalizers": ["example.com/manager"]}})
    await annotate(client, extension, "migrate")

    async def leaving():
        found = await fresh(client, resource)
        return found.deleting and found

    assert (await eventually(leaving)).spec.keep_objects is True
    await client.patch(resource, {"metadata": {"finalizers": None}})
    await reaches(client, extension, "Migrate")
    await perform(client, extension, "restore")
    assert (await fresh(client, resource)).spec.keep_objects is False
    await client.delete(extension)
    await gone(client, extension)
    assert await client.find(ManagedResource, name, shoot) is None
