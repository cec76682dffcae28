"""NestedControlPlane and its three components."""

from typing import Annotated, Any

from ctrlpy import Column, Model, Resource
from ctrlpy.api.core_v1 import ObjectReference, ResourceRequirements
from ctrlpy.conditions import SeverityCondition

GROUP = "controlplane.cluster.x-k8s.io"

_CATEGORIES = ("capi", "capn")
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


class ControlPlaneStatus(Model):
    ready: Annotated[bool, Column("Ready")] = False
    """Follows the condition Ready."""
    initialized: bool = False
    """True from the first time that the API server was ready."""
    conditions: list[SeverityCondition] = []


@_AGE
class NestedControlPlane(
    Resource, group=GROUP, version="v1alpha4", short_names=["ncp"], categories=_CATEGORIES
):
    """A Cluster's control plane, run as Pods in this namespace."""

    spec: ControlPlaneSpec = ControlPlaneSpec()
    status: ControlPlaneStatus = ControlPlaneStatus()

    def component_name(self, kind: type[Component]) -> str | None:
        references = (self.spec.etcd, self.spec.apiserver, self.spec.controller_manager)
        reference = references[COMPONENT_KINDS.index(kind)]
        return (reference.name or None) if reference else None
