"""The two kinds of cluster, reduced to what decides whether a set may use one."""

from typing import NamedTuple, Self

from controllers.clusterset.sets import GROUP
from ctrlpy import Condition, Model, Request, Resource, conditions
from ctrlpy.api.core_v1 import ObjectReference

CAPI_GROUP = "cluster.x-k8s.io"
_KINDS = {GROUP: "SveltosCluster", CAPI_GROUP: "Cluster"}


class SveltosClusterStatus(Model):
    ready: bool = False
    connection_status: str | None = None


class SveltosCluster(Resource, group=GROUP, version="v1beta1"):
    status: SveltosClusterStatus = SveltosClusterStatus()

    @property
    def ready(self) -> bool:
        return self.status.ready


class SveltosClusterV1alpha1(SveltosCluster, version="v1alpha1"):
    pass


class Initialization(Model):
    control_plane_initialized: bool = False


class ClusterStatus(Model):
    conditions: list[Condition] = []
    control_plane_ready: bool = False
    initialization: Initialization = Initialization()


class Cluster(Resource, group=CAPI_GROUP, version="v1beta2"):
    status: ClusterStatus = ClusterStatus()

    @property
    def ready(self) -> bool:
        flag = self.status.initialization.control_plane_initialized
        return flag or conditions.is_true(self, "ControlPlaneInitialized")


class ClusterV1beta1(Cluster, version="v1beta1"):
    @property
    def ready(self) -> bool:
        flag = self.status.control_plane_ready
        return flag or conditions.is_true(self, "ControlPlaneInitialized")


AnyCluster = Cluster | SveltosCluster
CAPI_VERSIONS: list[type[AnyCluster]] = [Cluster, ClusterV1beta1]
SVELTOS_VERSIONS: list[type[AnyCluster]] = [SveltosCluster, SveltosClusterV1alpha1]


class ClusterId(NamedTuple):
    """A cluster's identity. It leaves out the version, so that an upgrade moves no pick."""

    kind: str
    key: Request

    @classmethod
    def of(cls, reference: ObjectReference, *, namespace: str = "") -> Self | None:
        """None for a reference to anything else. `namespace` replaces the reference's own.

        As in Sveltos, the API group decides. The kind counts only if there is no `apiVersion`.
        """
        group = (reference.api_version or "").partition("/")[0]
        kind = _KINDS.get(group) if group else reference.kind
        if kind is None or kind not in _KINDS.values():
            return None
        return cls(kind, Request(reference.name or "", namespace or reference.namespace or ""))
