"""Two Extension types that deploy a ServiceAccount each, for Gardener's tests of add-on order."""

from datetime import UTC, datetime, timedelta

from controllers.providerlocal import managedresources
from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.contract import ExtensionReconciler
from controllers.providerlocal.kinds import Extension
from controllers.providerlocal.managedresources import ManagedResource, ManagedResourceSpec
from controllers.providerlocal.operations import is_due
from ctrlpy import Builder, ObjectMeta, Result
from ctrlpy.api.core_v1 import ServiceAccount

_REPEAT_AFTER = timedelta(hours=1)


class _AddOnReconciler(ExtensionReconciler[Extension]):
    kind = Extension

    def setup(self, builder: Builder) -> None:
        super().setup(builder)
        managedresources.declare(builder)
        builder.watches(ManagedResource, self.of_same_shoot, where=lambda r: r.name == self.name)

    def is_due(self, extension: Extension) -> bool:
        return is_due(extension, on_spec_change=False) or _until_repeat(extension) <= 0

    async def reconcile(self, extension: Extension) -> Result | None:
        result, left = await super().reconcile(extension), _until_repeat(extension)
        return result or (Result(requeue_after=left) if left > 0 else None)

    async def on_delete(self, extension: Extension, _: Cluster) -> None:
        await managedresources.remove(
            self.client, self.name, extension.namespace, secret_name=self._secret_name
        )

    async def _deploy(
        self, extension: Extension, target_namespace: str, spec: ManagedResourceSpec
    ) -> ManagedResource:
        account = ServiceAccount(
            metadata=ObjectMeta(name=self.name, namespace=target_namespace),
            automount_service_account_token=False,
        )
        files = {f"serviceaccount__{target_namespace}__{self.name}.yaml": [account]}
        return await managedresources.apply(
            self.client,
            self.name,
            extension.namespace,
            files,
            spec=spec,
            secret_name=self._secret_name,
        )

    @property
    def _secret_name(self) -> str:
        return f"managedresource-{self.name}"


class SeedAddOnReconciler(_AddOnReconciler):
    name = extension_type = "local-ext-seed"
    finalizer = "extensions.gardener.cloud/local-ext-seed"

    async def on_reconcile(self, extension: Extension, _: Cluster) -> None:
        spec = ManagedResourceSpec(class_="seed", keep_objects=False)
        managedresources.require_healthy(await self._deploy(extension, extension.namespace, spec))


class ShootAddOnReconciler(_AddOnReconciler):
    name = extension_type = "local-ext-shoot"
    finalizer = "extensions.gardener.cloud/local-ext-shoot"

    async def on_reconcile(self, extension: Extension, _: Cluster) -> None:
        await self._deploy(extension, "kube-system", managedresources.for_shoot())

    async def on_migrate(self, extension: Extension, cluster: Cluster) -> None:
        await managedresources.keep_objects(self.client, self.name, extension.namespace)
        await self.on_delete(extension, cluster)


def _until_repeat(extension: Extension) -> float:
    """Counted from the status, so that a restart neither repeats nor postpones the work."""
    if (last := extension.status.last_operation) is None:
        return 0
    return (last.last_update_time + _REPEAT_AFTER - datetime.now(UTC)).total_seconds()
