"""The reconciler of NestedCluster, which Cluster API needs before it calls a Cluster available."""

from collections.abc import Iterator

from controllers.nestedcontrolplane.clusters import (
    CLUSTER_VERSIONS,
    Cluster,
    cluster_name,
    cluster_of,
    is_paused,
)
from controllers.nestedcontrolplane.kinds import (
    InfrastructureInitialization,
    NestedCluster,
    NestedControlPlane,
)
from ctrlpy import Builder, Reconciler, Request, predicates

_MANAGED_ELSEWHERE = "cluster.x-k8s.io/managed-by"


class InfrastructureReconciler(Reconciler[NestedCluster]):
    name = "nestedcluster"
    # It has too little work to share, and the layout of the shards stays that of the first release.
    shardable = False

    def setup(self, builder: Builder) -> None:
        builder.index(NestedCluster, _owning_cluster)
        builder.watches(
            CLUSTER_VERSIONS, self._for_cluster, when=predicates.generation_changed, optional=True
        )
        builder.watches(NestedControlPlane, self._for_plane)

    async def accepts(self, infrastructure: NestedCluster) -> bool:
        if _MANAGED_ELSEWHERE in infrastructure.metadata.annotations:
            return False
        cluster = await cluster_of(self.client, infrastructure)
        return cluster is not None and not is_paused(cluster, infrastructure)

    async def reconcile(self, infrastructure: NestedCluster) -> None:
        status = infrastructure.status
        cluster = await cluster_of(self.client, infrastructure)
        becomes_ready = not status.ready and await self._is_provisioned(infrastructure, cluster)
        status.ready |= becomes_ready
        if becomes_ready or status.initialization is not None:
            status.initialization = InfrastructureInitialization(provisioned=status.ready)

    def summary(self, infrastructure: NestedCluster) -> str:
        return "Ready" if infrastructure.status.ready else "Waiting for the control plane"

    async def _is_provisioned(self, infrastructure: NestedCluster, cluster: Cluster | None) -> bool:
        if cluster is None:
            return False
        if not cluster.endpoint:
            # The control plane needs the endpoint, which Cluster API copies only once this is true.
            own = infrastructure.spec.control_plane_endpoint
            return bool(own and own.host and own.port)
        name = cluster.names(NestedControlPlane)
        plane = name and await self.client.find(NestedControlPlane, name, cluster.namespace)
        return isinstance(plane, NestedControlPlane) and plane.status.ready

    async def _for_cluster(self, cluster: Cluster) -> list[Request]:
        return await self._owned_by(cluster.name, cluster.namespace)

    async def _for_plane(self, plane: NestedControlPlane) -> list[Request]:
        name = cluster_name(plane)
        return await self._owned_by(name, plane.namespace) if name else []

    async def _owned_by(self, cluster: str, namespace: str) -> list[Request]:
        found = await self.client.list(
            NestedCluster,
            namespace=namespace,
            index=(_owning_cluster, cluster),
            skip_undecodable=True,
        )
        return [each.key for each in found]


def _owning_cluster(infrastructure: NestedCluster) -> Iterator[str]:
    if name := cluster_name(infrastructure):
        yield name
