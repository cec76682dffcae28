"""Deploying and removing a shoot's machine-controller-manager."""

import functools
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

from controllers.providerlocal import managedresources
from controllers.providerlocal.cluster import Cluster
from ctrlpy import Builder, Client, Unstructured, manifests, owners
from ctrlpy.api.apps_v1 import Deployment
from ctrlpy.api.core_v1 import ConfigMap, Namespace, Pod, Secret, Service, ServiceAccount
from ctrlpy.api.policy_v1 import PodDisruptionBudget
from ctrlpy.api.rbac_v1 import ClusterRole, ClusterRoleBinding

NAME = "machine-controller-manager"
LABELS = {"app": "kubernetes", "role": NAME}

_TEMPLATES = Path(__file__).with_name("templates")
_SHOOT_RESOURCES = "extension-worker-mcm-shoot"
_KUBECONFIG_ANNOTATION = "generic-token-kubeconfig.secret.gardener.cloud/name"
_VPA = Unstructured.of("autoscaling.k8s.io/v1", "VerticalPodAutoscaler")


def declare(builder: Builder) -> None:
    managedresources.declare(builder)
    for kind in (ConfigMap, Deployment, PodDisruptionBudget, Secret, Service, ServiceAccount, _VPA):
        builder.needs(kind, "apply", "delete")
    builder.needs(ClusterRole, "apply", "delete", "escalate", "bind")
    builder.needs(ClusterRoleBinding, "apply", "delete")
    builder.needs(Namespace, "get")
    builder.needs(Pod, "list", "delete")


def is_needed(cluster: Cluster, *, machines_exist: bool) -> bool:
    last = cluster.shoot.status.last_operation
    being_created = last.type is None or (last.type == "Create" and last.state != "Succeeded")
    asleep = cluster.hibernating and (cluster.shoot.status.hibernated or being_created)
    return machines_exist or not asleep


class MachineManager:
    def __init__(self, client: Client, images: Mapping[str, str], cluster: Cluster) -> None:
        self._client, self._images, self._cluster = client, images, cluster
        self._namespace = cluster.name

    async def deploy(self, *, replicas: int) -> None:
        namespace = await self._client.get(Namespace, self._namespace)
        for obj in await self._objects(replicas):
            if not obj.namespace:
                owners.add(obj, namespace)
            await self._client.apply(obj)
        await managedresources.apply(
            self._client,
            _SHOOT_RESOURCES,
            self._namespace,
            {NAME: _shoot_objects()},
            spec=managedresources.for_shoot(),
        )

    async def remove(self) -> None:
        for obj in reversed(await self._objects(0)):
            await self._client.delete(obj)
        await managedresources.remove(self._client, _SHOOT_RESOURCES, self._namespace)

    async def restart(self, *, older_than: timedelta) -> None:
        """A younger Pod is spared, or every poll would end it before it could act."""
        for pod in await self._client.live.list(Pod, namespace=self._namespace, labels=LABELS):
            created = pod.metadata.creation_timestamp
            if created and datetime.now(UTC) - created >= older_than and not pod.deleting:
                await self._client.delete(pod)

    async def _objects(self, replicas: int) -> list[Unstructured]:
        annotations = self._cluster.metadata.annotations
        kubeconfig = annotations.get(_KUBECONFIG_ANNOTATION, "generic-token-kubeconfig")
        rendered = _seed_objects(self._namespace, replicas, kubeconfig, **self._images)
        objects = [obj.model_copy(deep=True) for obj in rendered]
        if await self._client.served(_VPA):
            return objects
        return [obj for obj in objects if obj.gvk != _VPA.definition.gvk]


# Rendering takes tens of milliseconds, and a waiting Worker would repeat it at every poll.
@functools.lru_cache(maxsize=64)
def _seed_objects(
    namespace: str, replicas: int, kubeconfig: str, **images: str
) -> list[Unstructured]:
    variables = {"namespace": namespace, "replicas": replicas, "kubeconfig_secret": kubeconfig}
    return manifests.render(_TEMPLATES / "seed", {**variables, "images": images})


@functools.cache
def _shoot_objects() -> list[Unstructured]:
    return manifests.render(_TEMPLATES / "shoot", {})
