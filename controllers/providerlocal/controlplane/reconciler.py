"""The ControlPlane controller."""

from collections.abc import Mapping
from pathlib import Path

from controllers.providerlocal import managedresources
from controllers.providerlocal.cluster import Cluster
from controllers.providerlocal.contract import ExtensionReconciler, Waiting
from controllers.providerlocal.controlplane.controlplanes import ControlPlane
from controllers.providerlocal.managedresources import ManagedResource, for_shoot
from controllers.providerlocal.options import ProviderLocalOptions
from controllers.providerlocal.webhooks.delivery import ShootWebhooks
from ctrlpy import Builder, manifests
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.core_v1 import Secret
from ctrlpy.api.networking_v1 import NetworkPolicy

_TEMPLATES = Path(__file__).with_name("templates")
_COMPONENTS = "extension-controlplane-shoot"
_STORAGE_CLASSES = "extension-controlplane-storageclasses"


class ControlPlaneReconciler(ExtensionReconciler[ControlPlane]):
    name = "controlplane"
    finalizer = "extensions.gardener.cloud/controlplane"
    kind = ControlPlane
    concurrency = 5

    def __init__(
        self, options: ProviderLocalOptions, images: Mapping[str, str], webhooks: ShootWebhooks
    ) -> None:
        super().__init__(options)
        self._images, self._webhooks = images, webhooks

    def setup(self, builder: Builder) -> None:
        super().setup(builder)
        managedresources.declare(builder)
        builder.watches(ManagedResource, self.of_same_shoot)
        builder.needs(Secret, "list")
        builder.needs(NetworkPolicy, "apply", "delete")
        builder.needs(Deployment, "get", names=["kube-apiserver"])

    async def on_reconcile(self, plane: ControlPlane, cluster: Cluster) -> None:
        from controllers.providerlocal.controlplane.secrets import ensure_secrets

        if plane.spec.purpose == "exposure":
            return
        client, namespace = self.client, plane.namespace
        await client.get(Secret, "cloudprovider", namespace)
        await self._webhooks.deliver(client, namespace)
        await self._deploy_to_shoot(namespace)
        if cluster.hibernating:
            server = await client.live.find(Deployment, "kube-apiserver", namespace)
            if server and server.spec.replicas:
                raise Waiting("kube-apiserver to be scaled to zero", poll=2)
        # The password lasts an hour and so is always due: it is not made anew at each poll.
        rotation = cluster.shoot.status.credentials.rotation.certificate_authorities
        await ensure_secrets(
            client,
            namespace,
            rotation_started=rotation.last_initiation_time,
            rotation_completing=rotation.phase in ("Completing", "Completed"),
        )

    async def on_delete(self, plane: ControlPlane, cluster: Cluster) -> None:
        from controllers.providerlocal.controlplane.secrets import delete_secrets

        if plane.spec.purpose == "exposure":
            return
        for name in (_STORAGE_CLASSES, _COMPONENTS):
            await managedresources.remove(self.client, name, plane.namespace)
        await self._webhooks.withdraw(self.client, plane.namespace)
        await delete_secrets(self.client, plane.namespace)

    async def on_migrate(self, plane: ControlPlane, cluster: Cluster) -> None:
        if plane.spec.purpose != "exposure":
            for name in (_STORAGE_CLASSES, _COMPONENTS):
                await managedresources.keep_objects(self.client, name, plane.namespace)
            await self.on_delete(plane, cluster)

    async def _deploy_to_shoot(self, namespace: str) -> None:
        components = manifests.render(
            _TEMPLATES / "local-path.yaml.j2", {"images": dict(self._images)}
        )
        files = {"shoot-system-components": components}
        await managedresources.apply(self.client, _COMPONENTS, namespace, files, spec=for_shoot())
        files = {"shoot-storageclasses": manifests.load(_TEMPLATES / "storageclasses.yaml")}
        spec = for_shoot(force_overwrite_annotations=True)
        await managedresources.apply(self.client, _STORAGE_CLASSES, namespace, files, spec=spec)
