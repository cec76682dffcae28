"""What Cluster API's own controller would do, for a sandbox. It writes no status."""

from controllers.nestedcontrolplane.clusters import (
    CLUSTER_VERSIONS,
    Cluster,
    ClusterV1beta1,
    cluster_name,
    is_paused,
)
from controllers.nestedcontrolplane.kinds import NestedCluster, NestedControlPlane
from controllers.nestedcontrolplane.names import Names
from ctrlpy import (
    Builder,
    MetadataOnly,
    PatchHelper,
    Reconciler,
    Request,
    Resource,
    Unstructured,
    owners,
)

_CRD = MetadataOnly.of(
    Unstructured.of("apiextensions.k8s.io/v1", "CustomResourceDefinition", scope="Cluster")
)
_CURRENT, _FORMER = "cluster.x-k8s.io/v1beta2", "cluster.x-k8s.io/v1beta1"
_PROVIDED = (NestedCluster, NestedControlPlane)


class ClusterApiStandIn(Reconciler[Cluster | ClusterV1beta1]):
    """Plays Cluster API: a Cluster adopts what it names, and takes its NestedCluster's endpoint."""

    name = "sandbox-cluster-api"

    def setup(self, builder: Builder) -> None:
        crds = {_crd_name(kind) for kind in _PROVIDED}
        builder.watches(_CRD, self._all, where=lambda crd: crd.name in crds)
        for kind in _PROVIDED:
            builder.watches(kind, self._all)
            builder.needs(kind, "patch", "delete")

    async def accepts(self, cluster: Cluster) -> bool:
        return any(cluster.names(kind) for kind in _PROVIDED) and not is_paused(cluster, cluster)

    async def reconcile(self, cluster: Cluster) -> None:
        if cluster.spec.infrastructure_ref is None:
            self._warn(cluster, "NoInfrastructure", "it needs an infrastructureRef to be Available")
        for kind in _PROVIDED:
            name = cluster.names(kind)
            obj = await self.client.find(kind, name, cluster.namespace) if name else None
            if obj is None:
                continue
            labels = (await self.client.get(_CRD, _crd_name(kind))).metadata.labels
            if not (labels.get(_CURRENT) or labels.get(_FORMER)):
                message = f"the CRD {_crd_name(kind)} needs the label {_CURRENT} or {_FORMER}"
                self._warn(cluster, "NoContractLabel", message)
                continue
            await self._adopt(cluster, obj)
            if isinstance(obj, NestedCluster) and not cluster.endpoint:
                _take_endpoint(cluster, obj, current_contract=bool(labels.get(_CURRENT)))

    async def _adopt(self, cluster: Cluster, obj: Resource) -> None:
        if cluster_name(obj) == cluster.name:
            return
        helper = PatchHelper(self.client, obj)
        # A Cluster becomes the controller only if it has a ClusterClass.
        owners.add(obj, cluster)
        obj.metadata.labels |= Names(cluster.name, cluster.namespace).labels
        await helper.patch()

    def _warn(self, cluster: Cluster, reason: str, message: str) -> None:
        self.log.warning("Cluster API would not accept this Cluster", why=message)
        self.events.warning(cluster, reason, message)

    async def _all(self, changed: Resource) -> list[Request]:
        kind = await self.client.served(*CLUSTER_VERSIONS)
        return await self.client.keys(kind, namespace=changed.namespace or None) if kind else []


def _crd_name(kind: type[Resource]) -> str:
    return f"{kind.definition.plural}.{kind.definition.gvk.group}"


def _take_endpoint(cluster: Cluster, source: NestedCluster, *, current_contract: bool) -> None:
    status, endpoint = source.status, source.spec.control_plane_endpoint
    provisioned = bool(status.initialization and status.initialization.provisioned)
    if endpoint and (provisioned if current_contract else status.ready):
        cluster.spec.control_plane_endpoint.host = endpoint.host
        cluster.spec.control_plane_endpoint.port = endpoint.port
