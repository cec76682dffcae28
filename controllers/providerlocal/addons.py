"""Two Extension types that deploy a ServiceAccount each, for Gardener's tests of add-on order."""

from datetime import timedelta

from controllers.providerlocal import managedresources
from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.contract import ExtensionReconciler
from controllers.providerlocal.kinds import Extension
from controllers.providerlocal.managedresources import ManagedResource, ManagedResourceSpec
from ctrlpy import Builder, ObjectMeta
from ctrlpy.api.core_v1 import ServiceAccount


class _AddOnReconciler(ExtensionReconciler[Extension]):
    kind = Extension
    follows_spec_on_request = False
    repeat_after = timedelta(hours=1)

    def setup(self, builder: Builder) -> None:
        super().setup(builder)
        managedresources.declare(builder)
        builder.watches(ManagedResource, self.of_same_shoot, where=lambda r: r.name == self.name)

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

    async def on_reconcile(self, extension: Extension, _: Cluster) -> None:
        spec = ManagedResourceSpec(class_="seed", keep_objects=False)
        managedresources.require_healthy(await self._deploy(extension, extension.namespace, spec))


class ShootAddOnReconciler(_AddOnReconciler):
    name = extension_type = "local-ext-shoot"

    async def on_reconcile(self, extension: Extension, _: Cluster) -> None:
        await self._deploy(extension, "kube-system", managedresources.for_shoot())

    async def on_migrate(self, extension: Extension, cluster: Cluster) -> None:
        await managedresources.keep_objects(self.client, self.name, extension.namespace)
        await self.on_delete(extension, cluster)
