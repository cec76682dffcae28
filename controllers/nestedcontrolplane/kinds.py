"""NestedControlPlane, its three components, and NestedCluster.

Cluster API's contract v1beta2 reads `status.initialization`, which older CRDs lack. Our CRDs give
it a default, so an object that is read without it cannot hold it, and is not patched in every pass.
"""

from typing import Annotated, Any

from ctrlpy import Column, Model, Resource, Schema
from ctrlpy.api.core_v1 import ObjectReference, ResourceRequirements
from ctrlpy.conditions import SeverityCondition

GROUP = "controlplane.cluster.x-k8s.io"

_CATEGORIES = ("capi", "capn")
_CONTRACTS = {"cluster.x-k8s.io/v1beta1": "v1alpha4", "cluster.x-k8s.io/v1beta2": "v1alpha4"}
"""For each of its contracts, Cluster API looks up a kind's version in these labels of the CRD."""
_AGE = Column("Age", path=".metadata.creationTimestamp", type="date")


class ComponentSpec(Model):
    replicas: int | None = None
    """How many Pods to run. Absent or 0 means one."""
    resources: ResourceRequirements = ResourceRequirements()
    """The container's requests and limits."""
    version: str | None = None
    """The image's tag."""
    channel: str | None = None
    """Ignored."""
    patches: list[dict[str, Any]] = []
    """Ignored."""


class ComponentStatus(Model):
    phase: Annotated[str | None, Column("Phase")] = None
    """Ready once all Pods are, else Unready."""
    healthy: bool = False
    """Whether the phase is Ready."""
    errors: list[str] | None = None
    """What keeps the spec from being carried out, or what it waits for."""


class EtcdAddress(Model):
    hostname: str | None = None
    port: int | None = None


class EtcdStatus(ComponentStatus):
    addresses: list[EtcdAddress] = []
    """Where clients reach each member."""


class APIServerStatus(ComponentStatus):
    apiserver_service: ObjectReference | None = None
    """The Service in front of the API servers."""


@_AGE
class NestedEtcd(
    Resource, group=GROUP, version="v1alpha4", short_names=["netcd"], categories=_CATEGORIES
):
    """The etcd of a nested control plane."""

    spec: ComponentSpec = ComponentSpec()
    status: EtcdStatus = EtcdStatus()


@_AGE
class NestedAPIServer(
    Resource, group=GROUP, version="v1alpha4", short_names=["nkas"], categories=_CATEGORIES
):
    """The kube-apiserver of a nested control plane."""

    spec: ComponentSpec = ComponentSpec()
    status: APIServerStatus = APIServerStatus()


@_AGE
class NestedControllerManager(
    Resource, group=GROUP, version="v1alpha4", short_names=["nkcm"], categories=_CATEGORIES
):
    """The kube-controller-manager of a nested control plane."""

    spec: ComponentSpec = ComponentSpec()
    status: ComponentStatus = ComponentStatus()


Component = NestedEtcd | NestedAPIServer | NestedControllerManager
COMPONENT_KINDS: tuple[type[Component], ...] = (
    NestedEtcd,
    NestedAPIServer,
    NestedControllerManager,
)


class ControlPlaneSpec(Model):
    etcd: ObjectReference | None = None
    """A NestedEtcd in this namespace. Only the name is read."""
    apiserver: ObjectReference | None = None
    """A NestedAPIServer in this namespace. Only the name is read."""
    controller_manager: ObjectReference | None = None
    """A NestedControllerManager in this namespace. Only the name is read."""


class ControlPlaneInitialization(Model):
    control_plane_initialized: bool | None = None
    """The same as `status.initialized`."""


class ControlPlaneStatus(Model):
    ready: Annotated[bool, Column("Ready")] = False
    """Follows the condition Ready."""
    initialized: bool = False
    """True from the first time that the API server was ready."""
    initialization: Annotated[ControlPlaneInitialization | None, Schema(default={})] = None
    conditions: list[SeverityCondition] = []


@_AGE
class NestedControlPlane(
    Resource,
    group=GROUP,
    version="v1alpha4",
    short_names=["ncp"],
    categories=_CATEGORIES,
    crd_labels=_CONTRACTS,
):
    """A Cluster's control plane, run as Pods in this namespace."""

    spec: ControlPlaneSpec = ControlPlaneSpec()
    status: ControlPlaneStatus = ControlPlaneStatus()

    def component_name(self, kind: type[Component]) -> str | None:
        references = (self.spec.etcd, self.spec.apiserver, self.spec.controller_manager)
        reference = references[COMPONENT_KINDS.index(kind)]
        return (reference.name or None) if reference else None


class APIEndpoint(Model):
    host: str
    port: int


class InfrastructureSpec(Model):
    control_plane_endpoint: APIEndpoint | None = None
    """Cluster API copies it to a Cluster that has none."""


class InfrastructureInitialization(Model):
    provisioned: bool | None = None
    """The same as `status.ready`."""


class InfrastructureStatus(Model):
    ready: Annotated[bool, Column("Ready")] = False
    """True from the first time that the control plane was ready, or needed this endpoint."""
    initialization: Annotated[InfrastructureInitialization | None, Schema(default={})] = None


@_AGE
class NestedCluster(
    Resource,
    group="infrastructure.cluster.x-k8s.io",
    version="v1alpha4",
    short_names=["nc"],
    categories=_CATEGORIES,
    crd_labels=_CONTRACTS,
):
    """The infrastructure of a Cluster whose control plane is nested. It provisions nothing."""

    spec: InfrastructureSpec = InfrastructureSpec()
    status: InfrastructureStatus = InfrastructureStatus()
