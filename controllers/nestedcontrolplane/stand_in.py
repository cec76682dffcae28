"""What Cluster API's own controller would do, for a sandbox."""

from controllers.nestedcontrolplane.clusters import CLUSTER_VERSIONS, Cluster
from controllers.nestedcontrolplane.kinds import NestedControlPlane
from ctrlpy import Builder, Reconciler, Request, owners


class ClusterApiStandIn(Reconciler[NestedControlPlane]):
    """Plays Cluster API: it makes a Cluster the owner of the control plane that it names."""

    name = "sandbox-cluster-api"

    def setup(self, builder: Builder) -> None:
        builder.watches(CLUSTER_VERSIONS, _named_planes)

    async def reconcile(self, plane: NestedControlPlane) -> None:
        kind = await self.client.served(*CLUSTER_VERSIONS)
        if kind is None or owners.controller_of(plane):
            return
        for cluster in await self.client.list(kind, namespace=plane.namespace):
            if plane.key in _named_planes(cluster) and not cluster.spec.paused:
                owners.set_controller(plane, cluster)
                return


def _named_planes(cluster: Cluster) -> list[Request]:
    reference = cluster.spec.control_plane_ref
    if reference and reference.kind == "NestedControlPlane" and reference.name:
        return [Request(reference.name, cluster.namespace)]
    return []
