"""Cluster API's Cluster, reduced to the fields that its two versions share."""

from controllers.nestedcontrolplane.kinds import NestedControlPlane
from ctrlpy import Client, Model, Resource, owners
from ctrlpy.api.core_v1 import ObjectReference

_GROUP = "cluster.x-k8s.io"
_PAUSED = "cluster.x-k8s.io/paused"


class Endpoint(Model):
    host: str = ""
    port: int = 0


class ClusterSpec(Model):
    paused: bool = False
    control_plane_endpoint: Endpoint = Endpoint()
    control_plane_ref: ObjectReference | None = None


class Cluster(Resource, group=_GROUP, version="v1beta2"):
    spec: ClusterSpec = ClusterSpec()

    @property
    def endpoint(self) -> Endpoint | None:
        endpoint = self.spec.control_plane_endpoint
        return endpoint if endpoint.host and endpoint.port else None


class ClusterV1beta1(Cluster, version="v1beta1"):
    pass


CLUSTER_VERSIONS: list[type[Cluster]] = [Cluster, ClusterV1beta1]


def cluster_name(plane: NestedControlPlane) -> str | None:
    reference = owners.find(plane, group=_GROUP, kind="Cluster")
    return reference.name if reference else None


async def cluster_of(client: Client, plane: NestedControlPlane) -> Cluster | None:
    name, kind = cluster_name(plane), await client.served(*CLUSTER_VERSIONS)
    return await client.find(kind, name, plane.namespace) if name and kind else None


def is_paused(cluster: Cluster | None, *objects: Resource) -> bool:
    annotated = any(_PAUSED in obj.metadata.annotations for obj in objects)
    return annotated or (cluster is not None and cluster.spec.paused)
