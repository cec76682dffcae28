"""Cluster API's Cluster, reduced to the fields that its two versions share."""

from ctrlpy import Client, Model, Resource, owners

_GROUP = "cluster.x-k8s.io"
_PAUSED = "cluster.x-k8s.io/paused"


class Endpoint(Model):
    host: str = ""
    port: int = 0


class Reference(Model):
    """It has `apiGroup` in v1beta2, and `apiVersion` in v1beta1."""

    api_group: str = ""
    api_version: str = ""
    kind: str = ""
    name: str = ""

    @property
    def group(self) -> str:
        return self.api_group or self.api_version.rpartition("/")[0]


class ClusterSpec(Model):
    paused: bool = False
    control_plane_endpoint: Endpoint = Endpoint()
    control_plane_ref: Reference | None = None
    infrastructure_ref: Reference | None = None


class Cluster(Resource, group=_GROUP, version="v1beta2"):
    spec: ClusterSpec = ClusterSpec()

    @property
    def endpoint(self) -> Endpoint | None:
        endpoint = self.spec.control_plane_endpoint
        return endpoint if endpoint.host and endpoint.port else None

    def names(self, kind: type[Resource]) -> str | None:
        """The name of its control plane or infrastructure, whichever is of this kind."""
        wanted = kind.definition.gvk
        for reference in (self.spec.control_plane_ref, self.spec.infrastructure_ref):
            if reference and (reference.group, reference.kind) == (wanted.group, wanted.kind):
                return reference.name or None
        return None


class ClusterV1beta1(Cluster, version="v1beta1"):
    pass


CLUSTER_VERSIONS: list[type[Cluster]] = [Cluster, ClusterV1beta1]


def cluster_name(obj: Resource) -> str | None:
    reference = owners.find(obj, group=_GROUP, kind="Cluster")
    return reference.name if reference else None


async def cluster_of(client: Client, obj: Resource) -> Cluster | None:
    name, kind = cluster_name(obj), await client.served(*CLUSTER_VERSIONS)
    return await client.find(kind, name, obj.namespace) if name and kind else None


def is_paused(cluster: Cluster | None, *objects: Resource) -> bool:
    annotated = any(_PAUSED in obj.metadata.annotations for obj in objects)
    return annotated or (cluster is not None and cluster.spec.paused)
